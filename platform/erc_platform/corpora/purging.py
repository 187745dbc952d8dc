"""Removes the leaks that are left once a corpus has its splits, by taking the labels off the repeated rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from erc_platform.corpora.content_keys import CorpusKeys, RowKeys
from erc_platform.corpora.dialogues import Compressed, Dialogue, id_of, split_of
from erc_platform.corpora.manifest import Manifest
from erc_platform.corpora.overlap import Repeats, Seen, row_count, stock_phrases

PURGED = "without the labels of rows that repeat dev or test"
TOO_HIGH = "with rows that repeat in dev or test"


def purge(manifest: Manifest, keys: CorpusKeys) -> Manifest:
    """Makes the rows that would leak unlabelled context, and says so in the remarks and the protocol.

    Only the dialogues that have `keys` are compared. If too little would be left to train on, the rows keep their
    labels, and a remark says that the scores mean nothing.
    """
    leaking = _leaking_rows(manifest.dialogues, keys)
    if not leaking:
        return manifest
    dialogues = tuple(without_labels(dialogue, leaking.get(id_of(dialogue), set())) for dialogue in manifest.dialogues)
    result = replace(manifest, dialogues=dialogues)
    if not _is_trainable(result):
        remark = f"{_describe(leaking)} Too few rows differ to leave them out, so dev and test scores mean nothing."
        return _with_notes(manifest, remark, TOO_HIGH)
    remark = f"{_describe(leaking)} Their labels are left out, so that the scores are not too high."
    return _with_notes(result, remark, PURGED)


def note_leaks(manifest: Manifest, keys: CorpusKeys) -> Manifest:
    """Says if the splits that came with a corpus share rows. They are kept, so that results compare with others'."""
    leaking = _leaking_rows(manifest.dialogues, keys)
    if not leaking:
        return manifest
    remark = f"{_describe(leaking)} The given splits are kept, so the scores may be too high."
    return _with_notes(manifest, remark, TOO_HIGH)


def _describe(leaking: Repeats) -> str:
    return f"{row_count(leaking):,} train or dev rows repeat a held-out row, as in {next(iter(leaking))}."


def _with_notes(manifest: Manifest, remark: str, protocol: str) -> Manifest:
    protocol = ", ".join(filter(None, [manifest.protocol, protocol]))
    return replace(manifest, remarks=(*manifest.remarks, remark), protocol=protocol)


def _leaking_rows(dialogues: Sequence[Dialogue], keys: CorpusKeys) -> Repeats:
    """Finds the labelled rows of train that repeat dev or test, and those of dev that repeat test."""
    by_split: dict[str, dict[str, list[RowKeys]]] = {"train": {}, "dev": {}, "test": {}}
    stock = stock_phrases(keys)
    for dialogue in dialogues:
        if id_of(dialogue) not in keys:
            continue
        # Actors who perform one script make new recordings, as IEMOCAP's sessions do.
        rows = [RowKeys("", 0, row.media) if row.media or row.line in stock else row for row in keys[id_of(dialogue)]]
        by_split[split_of(dialogue)][id_of(dialogue)] = rows
    train, dev, test = by_split.values()
    repeats = Seen.of(dev | test).repeats(train) | Seen.of(test).repeats(dev)

    leaking = {}
    for dialogue in dialogues:
        if labelled := {position for position in repeats.get(id_of(dialogue), ()) if dialogue[position].label}:
            leaking[id_of(dialogue)] = labelled
    return leaking


def _is_trainable(manifest: Manifest) -> bool:
    train, dev = (
        {name for row in manifest.split(split) for name in manifest.targets.names_in(row.label)}
        for split in ("train", "dev")
    )
    return bool(dev) and len(train) >= (2 if manifest.task == "classes" else 1)


def without_labels(dialogue: Dialogue, positions: set[int]) -> Dialogue:
    if not positions:
        return dialogue
    return Compressed(replace(row, label=None) if n in positions else row for n, row in enumerate(dialogue))
