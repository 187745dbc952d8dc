"""Scores with their uncertainty. Utterances of one dialogue are not independent, so dialogues are what is resampled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from erc_platform.corpora.targets import Targets, is_labelled
from erc_platform.errors import UserError
from erc_platform.runs.calibration import averaged, value_columns
from erc_platform.runs.metrics import measure, score, tallies
from erc_platform.runs.run import Run

RESAMPLES = 2000
MIN_DIALOGUES = 20
"""Resampling fewer gives intervals that are too narrow: two dialogues that agree would prove anything."""
PERCENTILES = (2.5, 97.5)


@lru_cache(4)
def draws(items: int, stream: int) -> np.ndarray:
    """[RESAMPLES, items]: how often each is drawn. The same arguments give the same draws, which pairs systems."""
    return np.random.default_rng([stream, items]).multinomial(items, np.full(items, 1 / items), RESAMPLES)


@dataclass(frozen=True)
class Outcomes:
    """One system's predictions for one split."""

    targets: Targets
    rows: list[dict[str, Any]]
    """dialogue_id, utterance_id, speaker, text, label, and the fold if there are any."""
    values: np.ndarray
    """[seeds, rows, targets]: probabilities, or continuous values."""
    predicted: np.ndarray
    """[seeds, rows, ...], encoded as labels are."""

    @classmethod
    def of(cls, seeds: Sequence[Sequence[Run]], split: str) -> Outcomes:
        """Each seed has one run, or one for each fold."""
        first, *_ = each = [cls._read(runs, split) for runs in seeds]
        if other := next((runs[0] for runs, o in zip(seeds, each, strict=True) if not o.pairs_with(first)), None):
            raise UserError(
                f"{seeds[0][0].folder} and {other.folder} have different {split} rows. Name each by itself."
            )
        values, predicted = np.concatenate([o.values for o in each]), np.concatenate([o.predicted for o in each])
        return cls(first.targets, first.rows, values, predicted)

    @classmethod
    def _read(cls, runs: Sequence[Run], split: str) -> Outcomes:
        if not any(run.metrics.get(split, {}).get("rows") for run in runs):
            raise UserError(f"{runs[0].output} has no labelled {split} row. Report on dev, with --split dev.")
        targets, wanted = runs[0].targets, [("split", "=", split)]
        rows, values, predicted = list[dict[str, Any]](), [], []
        for run in runs:
            try:
                said = pq.read_table(run.folder / "utterances.parquet", filters=wanted).drop_columns("split")
                table = pq.read_table(run.folder / "predictions.parquet", filters=wanted)
                own = said.append_column("label", table["label"]).to_pylist()
                values.append(np.stack([table[name].to_numpy() for name in value_columns(targets)], axis=-1))
                predicted.append(targets.encode(table["predicted"].to_pylist()))
            except (ValueError, KeyError, OSError) as error:
                message = f"{run.output} has a damaged Parquet file. Copy the run again, or retrain it."
                raise UserError(message) from error
            rows += [row | {"fold": run.fold} for row in own] if runs[1:] else own
        return cls(targets, rows, np.concatenate(values)[None], np.concatenate(predicted)[None])

    def pairs_with(self, other: Outcomes) -> bool:
        keys = [[(row["dialogue_id"], row["utterance_id"], row["label"]) for row in o.rows] for o in (self, other)]
        return keys[0] == keys[1]

    @property
    def can_resample(self) -> bool:
        return len({row["dialogue_id"] for row in self.rows if row["label"]}) >= MIN_DIALOGUES

    @cached_property
    def truth(self) -> np.ndarray:
        return self.targets.encode(row["label"] for row in self.rows)

    @cached_property
    def folds(self) -> dict[str, np.ndarray]:
        """By name, which rows it has. It is empty without cross-validation."""
        names = np.array([row.get("fold", "") for row in self.rows])
        return {name: names == name for name in dict.fromkeys(names.tolist()) if name}

    def scores(self, where: np.ndarray | slice = slice(None)) -> list[dict[str, Any]]:
        """For each seed."""
        return [score(self.truth[where], predicted[where], self.targets) for predicted in self.predicted]

    def ensemble(self) -> Outcomes:
        """The seeds as one system. Folds are not averaged, since each has learnt the rows that the others hold out."""
        values, predicted = averaged(self.targets, self.values, self.predicted)
        return replace(self, values=values[None], predicted=predicted[None])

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
        counts, labelled = np.zeros((len(self.targets),) * 2, int), self.truth >= 0
        np.add.at(counts, (self.truth[labelled], self.predicted[:, labelled]), 1)
        return counts

    def resampled(self, metric: str, stream: int = 1) -> np.ndarray:
        """[RESAMPLES]: the mean score over a resample of the seeds, on a resample of the dialogues."""
        labelled = is_labelled(self.truth)
        names, dialogue = np.unique(np.array([row["dialogue_id"] for row in self.rows])[labelled], return_inverse=True)
        picks, by_seed = draws(len(names), 0), []
        for predicted in self.predicted:
            by_row = tallies(self.truth[labelled], predicted[labelled], self.targets)
            np.add.at(sums := np.zeros((len(names), *by_row.shape[1:])), dialogue, by_row)
            by_seed.append(measure(metric, np.tensordot(picks, sums, axes=1), self.targets))
        return np.average(np.stack(by_seed, axis=1), axis=1, weights=draws(len(by_seed), stream))

    def interval(self, metric: str) -> tuple[float, float]:
        low, high = np.percentile(self.resampled(metric), PERCENTILES)
        return float(low), float(high)


@dataclass(frozen=True)
class Difference:
    """In one metric, between two systems on the same resamples of the dialogues."""

    mean: float
    low: float
    high: float
    p: float
    """Two-sided."""

    @classmethod
    def between(cls, system: Outcomes, reference: Outcomes, metric: str) -> Difference:
        own, other = (np.mean([scores[metric] for scores in o.scores()]) for o in (system, reference))
        # One system's seed 0 has nothing to do with the other's, so the seeds are drawn apart.
        differences = (system.resampled(metric, 1) - reference.resampled(metric, 2)).round(12)
        tail = min((differences <= 0).sum(), (differences >= 0).sum())
        low, high = np.percentile(differences, PERCENTILES)
        return cls(float(own - other), float(low), float(high), min(2 * float(tail + 1) / (RESAMPLES + 1), 1))
