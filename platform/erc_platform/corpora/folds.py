"""Cross-validation: a corpus split once for each fold, so that every row is tested once."""

from __future__ import annotations

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from erc_platform.corpora.content_keys import CorpusKeys, keys_within_corpus
from erc_platform.corpora.dialogues import Compressed, Dialogue, Utterance
from erc_platform.corpora.manifest import MAX_FOLDS, Manifest
from erc_platform.corpora.overlap import Groups, copy_groups
from erc_platform.corpora.own_columns import SPELLINGS
from erc_platform.corpora.purging import purge
from erc_platform.corpora.spelling import commonest, folded
from erc_platform.corpora.splits import HELD_OUT, SPLIT_NAMES, draw_splits, keeps_apart, speaker_groups
from erc_platform.corpora.tables.grid import plain_name
from erc_platform.errors import UserError
from erc_platform.io.digests import digest

SEED = 0
"""Of the folds and their dev splits. It is not the model's seed, so that all systems are tested on the same rows."""
DEV_ROWS, MOST_DEV = 100, 0.25
"""In a small corpus dev takes more than its usual tenth, to have about so many rows, but at most this share."""


@dataclass(frozen=True)
class Fold:
    name: str
    """Safe as part of a folder's name."""
    manifest: Manifest
    held_out: frozenset[tuple[str, str]]
    """The dialogue and utterance ids of the rows that it tests. Other rows of their dialogues are only context."""


def make_folds(corpus: Manifest, by: int | str) -> list[Fold]:
    """`by` is a number of folds, "speaker", or a column of the corpus. The corpus's own splits are set aside."""
    keys = keys_within_corpus(corpus.dialogues)
    copies = copy_groups(keys, corpus.dialogues)
    if re.fullmatch(r"[+-]?\d+", by := str(by).strip()):
        fold_of, protocol = _drawn(corpus, int(by), copies)
    elif _names_the_speaker(corpus, by):
        fold_of, protocol = _speaker(corpus), "each speaker left out in turn"
    else:
        fold_of, protocol = _column(corpus, by)
    held_out = defaultdict[str, list[Utterance]](list)
    for u in corpus:
        held_out[fold_of(u)].append(u)
    if not 2 <= len(values := sorted(held_out, key=_naturally)) <= MAX_FOLDS:
        raise UserError(
            f"--folds {by} gives {len(values):,} fold{'s' * (len(values) > 1)} of {corpus.source}, and there must be "
            f"2 to {MAX_FOLDS}. Give a number of folds instead, such as --folds 5."
        )
    dialogues = {dialogue[0].dialogue_id: tuple(dialogue) for dialogue in corpus.dialogues}
    apart = all(keeps_apart(_others(dialogues, rows), [rows]) for rows in held_out.values())
    protocol += (
        ", with no tested speaker in train"
        if apart
        else ", with tested speakers in train" * any(u.speaker for u in corpus)
    )
    protocol = "; ".join(filter(None, [corpus.protocol_without_splits(), protocol]))
    folds = [
        _fold(corpus, dialogues, copies, name, held_out[value], apart, protocol)
        for value, name in _folder_names(values).items()
    ]
    return _purged(folds, keys)


def _names_the_speaker(corpus: Manifest, column: str) -> bool:
    """Returns whether this is the speaker column, under its own name or the header that it was read from."""
    if plain_name(column) in ("speaker", "speakers"):
        return True
    is_further_column = any(plain_name(title) == plain_name(column) for u in corpus for title in u.extra or ())
    return plain_name(column) in map(plain_name, SPELLINGS["speaker"]) and not is_further_column


def _purged(folds: Sequence[Fold], keys: CorpusKeys) -> list[Fold]:
    """Takes the labels off the rows that repeat a fold's held-out ones. All the folds get one protocol."""
    manifests = [purge(fold.manifest, keys) for fold in folds]
    plain = [fold.manifest.protocol for fold in folds]
    additions = {manifest.protocol.removeprefix(before) for manifest, before in zip(manifests, plain, strict=True)}
    addition = "".join(sorted(additions))
    return [
        replace(fold, manifest=replace(manifest, protocol=before + addition))
        for fold, manifest, before in zip(folds, manifests, plain, strict=True)
    ]


def _others(dialogues: Mapping[str, Dialogue], tested: Sequence[Utterance]) -> list[Dialogue]:
    """The dialogues that have none of these rows."""
    ids = {u.dialogue_id for u in tested}
    return [dialogue for name, dialogue in dialogues.items() if name not in ids]


def _fold(
    corpus: Manifest,
    dialogues: Mapping[str, Dialogue],
    copies: Groups,
    name: str,
    tested: Sequence[Utterance],
    apart: bool,
    protocol: str,
) -> Fold:
    rest = [dialogue for dialogue in _others(dialogues, tested) if any(u.label for u in dialogue)]
    if len(rest) < 2:
        raise UserError(
            f"--folds: without fold {name}, {corpus.source} has {len(rest)} labelled dialogues left, and train and dev "
            "need one each. A dialogue is never split between train and test. Give a number of folds instead."
        )
    ids = {dialogue[0].dialogue_id for dialogue in rest}
    remaining = (tuple(name for name in group if name in ids) for group in copies)
    copies = [group for group in remaining if group]
    groups = speaker_groups(rest, copies) if apart else []
    if apart and len(groups) < 2:
        groups = speaker_groups(rest)
    share = min(max(DEV_ROWS / sum(map(len, rest)), HELD_OUT), MOST_DEV)
    # A draw of its own, or the same few speakers would be every fold's dev.
    splits, _ = draw_splits(rest, {"dev": share}, [SEED, name], groups if groups[1:] else copies, corpus.targets)
    splits |= {u.dialogue_id: "test" for u in tested}
    held_out = frozenset((u.dialogue_id, u.utterance_id) for u in tested)

    def moved(u: Utterance) -> Utterance:
        split = splits.get(u.dialogue_id, "train")
        if split == "test" and (u.dialogue_id, u.utterance_id) not in held_out:  # It is only context.
            return replace(u, split=split, label=None)
        return u if u.split == split else replace(u, split=split)

    protocol += f"; each fold's dev drawn from its train part by {'speaker' if groups[1:] else 'dialogue'}"
    own = tuple(Compressed(map(moved, dialogue)) for dialogue in dialogues.values())
    return Fold(name, replace(corpus, dialogues=own, protocol=protocol), held_out)


def _drawn(corpus: Manifest, count: int, copies: Groups) -> tuple[Callable[[Utterance], str], str]:
    """By speaker if no group of speakers who talk to each other is much larger than a fold, and else by dialogue."""
    if not 2 <= count <= MAX_FOLDS:
        raise UserError(f"--folds is {count}, and must be 2 to {MAX_FOLDS}.")
    labels = {
        d[0].dialogue_id: Counter(name for u in d for name in corpus.targets.names_in(u.label))
        for d in corpus.dialogues
    }
    rows = {dialogue[0].dialogue_id: sum(bool(u.label) for u in dialogue) for dialogue in corpus.dialogues}

    def size(group: Sequence[str]) -> int:
        return sum(rows[name] for name in group)

    def can_fill_the_folds(groups: Groups) -> bool:
        sizes = list(map(size, groups))
        return sum(map(bool, sizes)) >= count and max(sizes) <= 2 * sum(rows.values()) / count

    # If copies link too many speakers, the speakers stay apart, and the copies in train lose their labels.
    by_speaker = (speaker_groups(corpus.dialogues, links) for links in (copies, ()))
    groups, unit = next(filter(can_fill_the_folds, by_speaker), ()), "speaker"
    if not groups:
        groups, unit = copies, "dialogue"
    if (labelled := sum(map(bool, map(size, groups)))) < count:
        raise UserError(f"--folds is {count}, and {corpus.source} has {labelled} distinct labelled dialogues.")
    # The largest go first, each to the smallest fold. Those of one size are dealt out label by label.
    order = sorted(groups, key=lambda group: (-size(group), sorted(labels[group[0]]), digest([SEED, group[0]])))
    sizes, folds = [(0, number) for number in range(1, count + 1)], dict[str, str]()
    for group in order:
        _, number = heapq.heapreplace(sizes, (sizes[0][0] + size(group), sizes[0][1]))
        folds |= dict.fromkeys(group, str(number))
    return lambda u: folds[u.dialogue_id], f"{count} folds drawn by {unit}"


def _speaker(corpus: Manifest) -> Callable[[Utterance], str]:
    if nameless := [u for u in corpus if not u.speaker]:
        raise UserError(
            f"--folds speaker: {len(nameless):,} rows of {corpus.source} name no speaker, such as one of "
            f"{nameless[0].dialogue_id}. Name them, or give a number of folds."
        )
    return lambda u: u.speaker


def _column(corpus: Manifest, column: str) -> tuple[Callable[[Utterance], str], str]:
    titles = {plain_name(title): title for u in corpus for title in u.extra or ()}
    if not (title := titles.get(plain_name(column))):
        raise UserError(
            f"--folds {column}: {corpus.source} has no further column of that name with 2 to {MAX_FOLDS} values. "
            f"Give {', '.join(['a number', *titles.values()])} or speaker."
        )
    names = commonest((u.extra or {}).get(title, "") for u in corpus)
    names |= {key: key for key in names if key.isdecimal()}  # Not 1.0
    if names.keys() <= SPLIT_NAMES.keys():
        raise UserError(f"--folds {column}: that column holds splits, not folds. Give --column split={title} instead.")
    folds = {}
    for dialogue in corpus.dialogues:
        name, (fold, *others) = (
            dialogue[0].dialogue_id,
            {names[folded((u.extra or {}).get(title, ""))] for u in dialogue},
        )
        if others or not fold:
            fault = f"is in several folds, such as {fold!r} and {others[0]!r}" if others else "has no fold"
            raise UserError(f"--folds {column}: {name} of {corpus.source} {fault}. Give all its rows the same {title}.")
        folds[name] = fold
    return lambda u: folds[u.dialogue_id], f"{len(names)} folds by {title}"


def _naturally(value: str) -> list[tuple[int, int | str]]:
    """2 before 10."""
    return [(0, int(p)) if p.isdecimal() else (1, p) for p in re.split(r"(\d+)", value)] + [(1, value)]


def _folder_names(values: Sequence[str]) -> Mapping[str, str]:
    """Those that would share a folder, even on a file system that ignores case, get a hash."""
    names = {value: re.sub(r"[^\w-]+", "-", value)[:40].strip("-") for value in values}
    uses = Counter(name.casefold() for name in names.values())
    return {v: name if name and uses[name.casefold()] == 1 else f"{name}-{digest(v)[:6]}" for v, name in names.items()}
