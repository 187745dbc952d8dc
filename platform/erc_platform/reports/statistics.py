"""Scores with their uncertainty. Utterances of one dialogue are not independent, so dialogues are what is resampled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from erc_platform.errors import UserError
from erc_platform.runs.metrics import score
from erc_platform.runs.run import Run

RESAMPLES = 2000
MIN_DIALOGUES = 20
"""Resampling fewer gives intervals that are too narrow: two dialogues that agree would prove anything."""
PERCENTILES = (2.5, 97.5)


def weighted_f1(counts: np.ndarray) -> np.ndarray:
    """Of counts [..., 3, classes]: each class's hits, true rows and predicted rows."""
    hits, true, predicted = np.moveaxis(counts, -2, 0)
    return (true * 2 * hits / np.maximum(true + predicted, 1)).sum(axis=-1) / true.sum(axis=-1)


def draws(items: int, stream: int) -> np.ndarray:
    """[RESAMPLES, items]: how often each is drawn. The same arguments give the same draws, which pairs systems."""
    return np.random.default_rng([stream, items]).multinomial(items, np.full(items, 1 / items), RESAMPLES)


@dataclass(frozen=True)
class Outcomes:
    """One system's predictions for one split."""

    labels: Sequence[str]
    rows: list[dict[str, Any]]
    """dialogue_id, utterance_id, speaker, text and label."""
    probabilities: np.ndarray
    """[seeds, rows, classes]"""

    @classmethod
    def of(cls, runs: Sequence[Run], split: str) -> Outcomes:
        each = [cls._read(run, split) for run in runs]
        if other := next((run for run, o in zip(runs, each, strict=True) if not o.pairs_with(each[0])), None):
            raise UserError(f"{runs[0].folder} and {other.folder} have different {split} rows. Name each by itself.")
        return cls(each[0].labels, each[0].rows, np.concatenate([outcomes.probabilities for outcomes in each]))

    @classmethod
    def _read(cls, run: Run, split: str) -> Outcomes:
        if not run.metrics.get(split, {}).get("rows"):
            raise UserError(f"{run.output} has no labelled {split} row. Report on dev, with --split dev.")
        labels, wanted = run.record["labels"], [("split", "=", split)]
        try:
            said = pq.read_table(run.folder / "utterances.parquet", filters=wanted).drop_columns("split")
            predictions = pq.read_table(run.folder / "predictions.parquet", filters=wanted)
            rows = said.append_column("label", predictions["label"]).to_pylist()
            shares = np.stack([predictions[f"p_{label}"].to_numpy() for label in labels], axis=-1)
        except (ValueError, KeyError, OSError) as error:
            raise UserError(f"{run.output} has a damaged Parquet file. Copy the run again, or retrain it.") from error
        return cls(labels, rows, shares[None])

    def pairs_with(self, other: Outcomes) -> bool:
        keys = [[(row["dialogue_id"], row["utterance_id"], row["label"]) for row in o.rows] for o in (self, other)]
        return keys[0] == keys[1]

    @property
    def can_resample(self) -> bool:
        return len({row["dialogue_id"] for row in self.rows if row["label"]}) >= MIN_DIALOGUES

    @cached_property
    def truth(self) -> np.ndarray:
        return np.array([self.labels.index(row["label"]) if row["label"] else -1 for row in self.rows])

    @cached_property
    def predicted(self) -> np.ndarray:
        """[seeds, rows]"""
        return self.probabilities.argmax(axis=-1)

    def scores(self, where: np.ndarray | bool = True) -> list[dict[str, Any]]:
        """For each seed."""
        return [score(np.where(where, self.truth, -1), predicted, self.labels) for predicted in self.predicted]

    def ensemble(self) -> dict[str, Any]:
        """Of the seeds' mean probabilities."""
        return score(self.truth, self.probabilities.mean(axis=0).argmax(axis=-1), self.labels)

    @cached_property
    def shifts(self) -> np.ndarray:
        """1 where the label differs from that of the speaker's previous utterance, 0 where not, -1 if unknown."""
        previous: dict[tuple[str, str], str | None] = {}
        result = []
        for row in self.rows:
            before = previous.get(speaker := (row["dialogue_id"], row["speaker"]))
            result.append(int(before != row["label"]) if before and row["label"] else -1)
            previous[speaker] = row["label"]
        return np.array(result)

    def confusion(self) -> np.ndarray:
        """[true, predicted], summed over seeds."""
        counts, labelled = np.zeros((len(self.labels),) * 2, int), self.truth >= 0
        np.add.at(counts, (self.truth[labelled], self.predicted[:, labelled]), 1)
        return counts

    def resampled(self, stream: int = 1) -> np.ndarray:
        """[RESAMPLES]: the mean weighted F1 over a resample of the seeds, on a resample of the dialogues."""
        labelled = self.truth >= 0
        names, dialogue = np.unique(np.array([row["dialogue_id"] for row in self.rows])[labelled], return_inverse=True)
        classes = np.eye(len(self.labels))
        true, picks, by_seed = classes[self.truth[labelled]], draws(len(names), 0), []
        for predicted in classes[self.predicted[:, labelled]]:
            counts = np.zeros((len(names), 3, len(self.labels)))
            np.add.at(counts, dialogue, np.stack([true * predicted, true, predicted], axis=1))
            by_seed.append(weighted_f1(np.tensordot(picks, counts, axes=1)))
        return np.average(np.stack(by_seed, axis=1), axis=1, weights=draws(len(by_seed), stream))

    def interval(self) -> tuple[float, float]:
        low, high = np.percentile(self.resampled(), PERCENTILES)
        return float(low), float(high)


@dataclass(frozen=True)
class Difference:
    """In weighted F1, between two systems on the same resamples of the dialogues."""

    mean: float
    low: float
    high: float
    p: float
    """Two-sided."""

    @classmethod
    def between(cls, system: Outcomes, reference: Outcomes) -> Difference:
        own, other = (np.mean([scores["weighted_f1"] for scores in o.scores()]) for o in (system, reference))
        # One system's seed 0 has nothing to do with the other's, so the seeds are drawn apart.
        differences = (system.resampled(1) - reference.resampled(2)).round(12)
        tail = min((differences <= 0).sum(), (differences >= 0).sum())
        low, high = np.percentile(differences, PERCENTILES)
        return cls(float(own - other), float(low), float(high), min(2 * float(tail + 1) / (RESAMPLES + 1), 1))
