"""Splits for a corpus that has none, or lacks one."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from erc_platform.corpora.dialogues import Dialogue, Utterance, id_of
from erc_platform.corpora.overlap import Groups, connected_groups
from erc_platform.corpora.targets import Targets
from erc_platform.io.digests import digest

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "development", "val", "valid", "validation"), "dev"),
    **dict.fromkeys(("test", "testing"), "test"),
}
HELD_OUT = 0.1
CLASSES = Targets(())
DRAWS = 20
"""A draw that cannot be mended to give each split its labels is followed by others, up to this many."""


@dataclass(frozen=True)
class Group:
    """Dialogues that stay in one split."""

    ids: tuple[str, ...]
    labels: frozenset[str] = frozenset()


def draw_splits(
    dialogues: Sequence[Dialogue],
    shares: Mapping[str, float],
    seed: object,
    together: Groups,
    targets: Targets = CLASSES,
) -> tuple[dict[str, str], list[str]]:
    """Returns each dialogue's split, and remarks. Each split has every label if it can.

    Each group in `together` stays in one split, unless there are too few groups to fill the splits.
    """
    labels = {d[0].dialogue_id: frozenset().union(*(targets.names_in(u.label) for u in d)) for d in dialogues}
    sets = together if len(together) > len(shares) else [(name,) for name in labels]
    remarks = []
    groups = [Group(ids, frozenset().union(*(labels[name] for name in ids))) for ids in sets]
    holders = Counter(label for group in groups for label in group.labels)
    reachable = len(holders), sum(min(count - 1, len(shares)) for count in holders.values())

    best = None
    for attempt in range(DRAWS):
        drawn = _Assignment(_drawn(groups, shares, [seed, attempt] if attempt else seed))
        drawn.mend(sorted(holders, key=lambda label: (holders[label], label)))
        best = drawn if best is None or drawn.coverage > best.coverage else best
        if best.coverage == reachable:
            break
    assert best is not None
    for split, counts in best.counts.items():
        if lacking := sorted(label for label in holders if not counts[label]):
            remarks.append(f"Too few dialogues have {', '.join(map(repr, lacking))} for the {split} split to get one.")
    return {name: split for split, own in best.splits.items() for group in own for name in group.ids}, remarks


def draw_by_id(dialogue_ids: Iterable[str], shares: Mapping[str, float], seed: int) -> dict[str, str]:
    """For a corpus whose dialogues are known to differ, and to share their labels."""
    drawn = _drawn([Group((name,)) for name in set(dialogue_ids)], shares, seed)
    return {group.ids[0]: split for split, groups in drawn.items() for group in groups}


def with_splits(dialogues: Iterable[Dialogue], splits: Mapping[str, str]) -> Iterator[Utterance]:
    """Their utterances, moved to these splits."""
    return (replace(u, split=splits.get(u.dialogue_id, u.split)) for dialogue in dialogues for u in dialogue)


def speaker_groups(dialogues: Sequence[Dialogue], copies: Groups = ()) -> Groups:
    """Groups the dialogues that are linked by a speaker, or as `copies`. Rows with no speaker count as one person's."""
    by_speaker = defaultdict(list)
    for dialogue in dialogues:
        for speaker in {u.speaker for u in dialogue}:
            by_speaker[speaker].append(id_of(dialogue))
    return connected_groups(map(id_of, dialogues), [*by_speaker.values(), *copies])


def remarks_on_copies(copies: Groups, splits: Mapping[str, str]) -> list[str]:
    """Says how many dialogues are copies, and whether the draw kept them with their originals."""
    repeated = [group for group in copies if len(group) > 1]
    if not repeated:
        return []
    count = sum(len(group) - 1 for group in repeated)
    remark = f"{count:,} of the dialogues repeat another, as {repeated[0][1]} repeats {repeated[0][0]}."
    if all(len({splits[name] for name in group}) == 1 for group in repeated):
        remark += " Each stays in one split with its twins."
    return [remark]


def keeps_apart(train: Iterable[Dialogue], test: Iterable[Dialogue]) -> bool:
    """Whether both have speakers, and none in common."""
    first, second = ({u.speaker for dialogue in part for u in dialogue} for part in (train, test))
    return bool(first and second) and "" not in first | second and not first & second


def _drawn(groups: Sequence[Group], shares: Mapping[str, float], seed: object) -> dict[str, list[Group]]:
    """At least one group for each of `shares` if there are enough, and train has the rest.

    They are ranked by a hash, so the draw depends on neither their order nor a library's generator.
    """
    ranked = sorted(groups, key=lambda group: digest([seed, group.ids[0]]))
    total, rest, held_out = sum(len(group.ids) for group in groups), ranked[1:], {}
    for split, share in shares.items():
        room, taken = max(round(share * total), 1), list[Group]()
        for group in rest:
            if len(group.ids) <= room:
                taken.append(group)
                room -= len(group.ids)
        held_out[split] = taken or sorted(rest, key=lambda group: len(group.ids))[:1]
        gone = set(held_out[split])
        rest = [group for group in rest if group not in gone]
    return {"train": ranked[:1] + rest, **held_out}


class _Assignment:
    def __init__(self, splits: dict[str, list[Group]]) -> None:
        self.splits = splits
        self.counts = {split: Counter(label for g in groups for label in g.labels) for split, groups in splits.items()}

    @property
    def coverage(self) -> tuple[int, int]:
        """The labels that train has, which matter most, and those that the other splits have."""
        train, *others = (len(+counts) for counts in self.counts.values())
        return train, sum(others)

    def mend(self, labels: Sequence[str]) -> None:
        """Fetches missing labels for as long as that adds to the coverage."""
        while any(
            self._fetch(label, split) for split in self.splits for label in labels if not self.counts[split][label]
        ):
            pass

    def _fetch(self, label: str, split: str) -> bool:
        """In exchange for another group if possible, which keeps the splits' sizes."""
        before = self.coverage
        returned: list[list[Group]] = [*([group] for group in _unlike(self.splits[split])), []]
        for source, groups in self.splits.items():
            for group in _unlike(group for group in groups if label in group.labels):
                for back in returned if len(groups) > 1 else returned[:-1]:
                    moves = [(group, source, split), *((other, split, source) for other in back)]
                    self._count(moves)
                    if self.coverage > before:
                        for moved, old, new in moves:
                            self.splits[old].remove(moved)
                            self.splits[new].append(moved)
                        return True
                    self._count([(moved, new, old) for moved, old, new in moves])
        return False

    def _count(self, moves: Iterable[tuple[Group, str, str]]) -> None:
        for group, old, new in moves:
            self.counts[old].subtract(group.labels)
            self.counts[new].update(group.labels)


def _unlike(groups: Iterable[Group]) -> list[Group]:
    """The first with each set of labels."""
    firsts: dict[frozenset[str], Group] = {}
    for group in groups:
        firsts.setdefault(group.labels, group)
    return list(firsts.values())
