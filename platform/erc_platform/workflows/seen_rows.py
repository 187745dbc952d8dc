"""Finds the rows of a corpus that a run learnt from, which `erc evaluate` must not score."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from erc_platform.corpora.content_keys import EVERYTHING, CorpusKeys, RowKeys, all_keys, content_keys, line_key
from erc_platform.corpora.dialogues import Dialogue, Utterance, id_of
from erc_platform.corpora.manifest import MEDIA, Manifest
from erc_platform.corpora.overlap import Repeats, Seen, row_count
from erc_platform.corpora.seen_records import SeenRecord, repeats_of_weights
from erc_platform.io.digests import digest
from erc_platform.pretrained.weights import Weights
from erc_platform.runs.run import Run

if TYPE_CHECKING:
    import pandas as pd

SAME_LABELS = 0.9
"""Rows with the ids of a run's dev rows are those rows, if this share of them also has the same label."""


def compared_modalities(read: Sequence[str]) -> Sequence[str]:
    """Returns what makes two rows the same for a run. Precomputed vectors may stand for any part of a row."""
    return read or EVERYTHING


def seen_rows(run: Run, corpus: Manifest, chosen: Manifest, read: Sequence[str]) -> Repeats:
    """Finds the `chosen` rows of a corpus that repeat the run's train or dev split, or its encoders' train split.

    The run's own test dialogues do not count, even those that its corpus also has in train.
    """
    if "seen" in run.record:
        found, tested = _by_record(run.record["seen"], content_keys(chosen.dialogues, compared_modalities(read)))
    else:
        found, tested = _without_record(run, corpus, read)

    seen = defaultdict[str, set[int]](set, found)
    for weights in _finetuned_weights(run):
        for name, positions in repeats_of_weights(weights, "train", chosen.dialogues).items():
            seen[name] |= positions
    return {name: seen[name] for name in map(id_of, chosen.dialogues) if name in seen and name not in tested}


def _finetuned_weights(run: Run) -> Iterator[Weights]:
    for name, feature in run.record["features"].items():
        if any("finetuned" in model for model in feature["models"].values()):
            for model in run.pretrained(name).values():
                weights = Weights.at(model.path)
                if weights and weights.kind == "finetuned":
                    yield weights


def _by_record(record: SeenRecord, keys: CorpusKeys) -> tuple[Repeats, set[str]]:
    """Returns the rows that repeat train or dev, and the ids of the run's own test dialogues."""
    learnt, test = Seen.stored({**record["train"], **record["dev"]}), Seen.stored(record["test"])
    found = learnt.repeats(keys)
    whole_test_dialogues = set(record["test"].values())
    tested = set()
    for name in found:
        rows = keys[name]
        is_unchanged = " ".join(map(test.as_stored, all_keys(rows))) in whole_test_dialogues
        if is_unchanged or (any(test.originals(name, rows)) and not any(learnt.originals(name, rows))):
            tested.add(name)
    return found, tested


def _without_record(run: Run, corpus: Manifest, read: Sequence[str]) -> tuple[Repeats, set[str]]:
    """Does the same for a run or an export from version 0.2.0 or earlier, which knows less of its train split.

    A run from 0.2.0 has a hash of each whole dialogue. If those do not account for its train split, and yet the corpus
    has its dev split, this is an edited copy of its corpus, and only its test dialogues are certain to be unseen.
    """
    stored = {split: set(hashes.split()) for split, hashes in run.record.get("contents", {}).items()}
    seen, tested, has_whole_train = set[str](), set[str](), False
    if stored and read:
        dialogues = corpus.with_digests([medium for medium in MEDIA if medium in read]).dialogues
        hashes = {id_of(dialogue): _dialogue_hash(dialogue, read) for dialogue in dialogues}
        learnt = stored["train"] | stored["dev"]
        seen = {name for name, value in hashes.items() if value in learnt}
        tested = {name for name, value in hashes.items() if value in stored["test"]}
        has_whole_train = learnt <= set(hashes.values())

    if not has_whole_train:
        predictions = run.predictions()
        dev, test = (predictions[predictions.split == split] for split in ("dev", "test"))
        if _has_ids_and_labels(corpus, dev):
            seen = set(map(id_of, corpus.dialogues))
            tested |= set(test.dialogue_id)
        elif "text" in read:
            keys = content_keys(corpus.dialogues, ["text"])
            if row_count(Seen.of(keys).repeats(_text_keys(dev))) > len(dev) / 2:
                seen = set(keys)
                test_index = Seen.of(_text_keys(test))
                tested |= {name for name, rows in keys.items() if any(test_index.originals(name, rows))}
    return {id_of(d): set(range(len(d))) for d in corpus.dialogues if id_of(d) in seen}, tested


def _has_ids_and_labels(corpus: Manifest, dev: pd.DataFrame) -> bool:
    labels = {(row.dialogue_id, row.utterance_id): row.label for row in corpus}
    labelled = dev.dropna(subset="label")
    ids = zip(labelled.dialogue_id, labelled.utterance_id, strict=True)
    agreements = [labels[key] == label for key, label in zip(ids, labelled.label, strict=True) if key in labels]
    return len(agreements) > len(labelled) / 3 and sum(agreements) >= SAME_LABELS * len(agreements)


def _text_keys(predictions: pd.DataFrame) -> CorpusKeys:
    keys = defaultdict(list)
    for name, text in zip(predictions.dialogue_id, predictions.text, strict=True):
        keys[name].append(RowKeys(*line_key(text), media=()))
    return keys


def _dialogue_hash(dialogue: Dialogue, modalities: Sequence[str]) -> str:
    """Returns the hash that version 0.2.0 stored in a run's `contents`."""

    def content(row: Utterance, modality: str) -> object:
        return row.text.casefold().split() if modality == "text" else [getattr(row, f"{modality}_digest"), row.start]

    return digest([[content(row, modality) for modality in modalities] for row in dialogue])[:12]
