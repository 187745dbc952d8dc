"""Splits for a corpus that has none, or lacks one."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from erc_platform.corpora.dialogues import Dialogue, Utterance
from erc_platform.corpora.spelling import visible
from erc_platform.corpora.targets import Targets
from erc_platform.io.digests import digest
from erc_platform.pretrained.weights import DISTINCTIVE_WORDS

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "development", "val", "valid", "validation"), "dev"),
    **dict.fromkeys(("test", "testing"), "test"),
}
HELD_OUT = 0.1
CLASSES = Targets(())
DRAWS = 20
"""A draw that cannot be mended to give each split its labels is followed by others, up to this many."""
FEWEST_SCRIPTS = 10
"""A corpus of recordings with fewer distinct texts acts out fixed lines, and its dialogues are no duplicates."""


@dataclass(frozen=True)
class Group:
    """Dialogues that stay in one split."""

    ids: tuple[str, ...]
    labels: frozenset[str] = frozenset()


def draw_splits(
    dialogues: Sequence[Dialogue],
    shares: Mapping[str, float],
    seed: object,
    targets: Targets = CLASSES,
    together: Sequence[tuple[str, ...]] | None = None,
) -> tuple[dict[str, str], list[str]]:
    """Each dialogue's split, and remarks. Each split has every label if it can.

    The dialogues that stay `together` are by default the duplicates.
    """
    labels = {d[0].dialogue_id: frozenset().union(*(targets.names_in(u.label) for u in d)) for d in dialogues}
    sets = together or duplicates(dialogues)
    remarks = []
    if not together and (repeats := [ids for ids in sets if ids[1:]]):
        remedy = "Each stays in one split with its twins."
        if len(sets) <= len(shares):
            sets = [(name,) for name in labels]
            remedy = "Too few differ to keep twins in one split, so dev and test scores mean nothing."
        count = sum(len(ids) - 1 for ids in repeats)
        remarks.append(f"{count} of the dialogues repeat another, as {repeats[0][1]} repeats {repeats[0][0]}. {remedy}")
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


def speaker_groups(dialogues: Sequence[Dialogue]) -> list[tuple[str, ...]]:
    """The ids of the dialogues that are linked by their speakers. Rows with no speaker count as one person's."""
    leaders: dict[str, str] = {}

    def leader(speaker: str) -> str:
        while (above := leaders.setdefault(speaker, speaker)) != speaker:
            leaders[speaker] = speaker = leaders[above]
        return speaker

    casts = {dialogue[0].dialogue_id: [u.speaker for u in dialogue] for dialogue in dialogues}
    for first, *others in casts.values():
        for other in others:
            leaders[leader(other)] = leader(first)
    groups = defaultdict(list)
    for name, (first, *_) in casts.items():
        groups[leader(first)].append(name)
    return [tuple(sorted(ids)) for ids in groups.values()]


def keeps_apart(train: Iterable[Dialogue], test: Iterable[Dialogue]) -> bool:
    """Whether both have speakers, and none in common."""
    first, second = ({u.speaker for dialogue in part for u in dialogue} for part in (train, test))
    return bool(first and second) and "" not in first | second and not first & second


def duplicates(dialogues: Sequence[Dialogue]) -> list[tuple[str, ...]]:
    """The ids of dialogues with the same words. A single or short recorded line must have the same media too."""
    by_words: dict[Hashable, list[str]] = defaultdict(list)
    by_media: dict[Hashable, list[str]] = defaultdict(list)
    for dialogue in dialogues:
        name = dialogue[0].dialogue_id
        lines = [re.findall(r"\w+", visible(u.text).casefold()) or u.text.split() for u in dialogue]
        media = [[u.audio_path, u.start, u.end] for u in dialogue if u.audio_path]
        distinctive = len(lines) > 1 and sum(map(len, lines)) >= DISTINCTIVE_WORDS
        by_media[whole := digest([lines, media])].append(name)
        by_words[digest(lines) if distinctive else whole].append(name)
    return [tuple(sorted(ids)) for ids in (by_words if len(by_words) >= FEWEST_SCRIPTS else by_media).values()]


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
