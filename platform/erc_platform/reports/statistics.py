"""A system's scores, with their uncertainty over the units that its protocol holds out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from erc_platform.corpora.targets import Targets, is_labelled
from erc_platform.errors import UserError
from erc_platform.reports.jackknife import Replicates, estimate_variance, widest, wilson_interval
from erc_platform.reports.units import Units, dialogue_units, held_out_units
from erc_platform.runs.calibration import averaged, value_columns
from erc_platform.runs.metrics import measure, score, tallies
from erc_platform.runs.run import Run

ROW_COLUMNS = ["dialogue_id", "utterance_id", "speaker", "text"]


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
    units: Units | None = None
    """What the protocol holds out, or None if the run does not tell."""

    @classmethod
    def of(cls, seeds: Sequence[Sequence[Run]], split: str) -> Outcomes:
        """Each seed has one run, or one for each fold."""
        first, *_ = each = [cls._read(runs, split) for runs in seeds]
        if other := next((runs[0] for runs, o in zip(seeds, each, strict=True) if not o.pairs_with(first)), None):
            raise UserError(
                f"{seeds[0][0].folder} and {other.folder} have different {split} rows. Name each by itself."
            )
        values, predicted = np.concatenate([o.values for o in each]), np.concatenate([o.predicted for o in each])
        return cls(first.targets, first.rows, values, predicted, first.units)

    @classmethod
    def _read(cls, runs: Sequence[Run], split: str) -> Outcomes:
        if not any(run.metrics.get(split, {}).get("rows") for run in runs):
            raise UserError(f"{runs[0].output} has no labelled {split} row. Report on dev, with --split dev.")
        targets, wanted = runs[0].targets, [("split", "=", split)]
        rows, values, predicted = list[dict[str, Any]](), [], []
        for run in runs:
            try:
                said = pq.read_table(run.folder / "utterances.parquet", columns=ROW_COLUMNS, filters=wanted)
                table = pq.read_table(run.folder / "predictions.parquet", filters=wanted)
                own = said.append_column("label", table["label"]).to_pylist()
                values.append(np.stack([table[name].to_numpy() for name in value_columns(targets)], axis=-1))
                predicted.append(targets.encode(table["predicted"].to_pylist()))
            except (ValueError, KeyError, OSError) as error:
                message = f"{run.output} has a damaged Parquet file. Copy the run again, or retrain it."
                raise UserError(message) from error
            rows += [row | {"fold": run.fold} for row in own] if runs[1:] else own
        units = held_out_units(runs, split, rows)
        return cls(targets, rows, np.concatenate(values)[None], np.concatenate(predicted)[None], units)

    def pairs_with(self, other: Outcomes) -> bool:
        keys = [[(row["dialogue_id"], row["utterance_id"], row["label"]) for row in o.rows] for o in (self, other)]
        return keys[0] == keys[1]

    @property
    def lowest_score(self) -> int:
        """Every metric is at most 1, and only a correlation can be negative."""
        return -1 if self.targets.task == "continuous" else 0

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

    def replicates(self, metric: str, units: Units) -> list[Replicates]:
        """Scores each seed without each unit in turn, and then likewise without each dialogue and each row.

        A few units may agree by chance, so an interval is never narrower than dialogues or rows would make it.
        """
        labelled = is_labelled(self.truth)
        groupings = [units.numbers]
        for numbers in (dialogue_units(self.rows).numbers, np.arange(labelled.sum())):
            if numbers.any() and not np.array_equal(numbers, groupings[-1]):  # A lone dialogue cannot be deleted.
                groupings.append(numbers)
        scores = []
        changes: list[list[np.ndarray]] = [[] for _ in groupings]
        for predicted in self.predicted:
            by_row = tallies(self.truth[labelled], predicted[labelled], self.targets)
            total = by_row.sum(axis=0)
            scores.append(measure(metric, total, self.targets))
            for numbers, by_seed in zip(groupings, changes, strict=True):
                by_unit = np.zeros((numbers.max() + 1, *total.shape))
                np.add.at(by_unit, numbers, by_row)
                by_seed.append(measure(metric, total - by_unit, self.targets) - scores[-1])
        return [
            Replicates(np.array(scores), np.stack(by_seed), np.bincount(numbers))
            for numbers, by_seed in zip(groupings, changes, strict=True)
        ]

    def interval(self, metric: str) -> tuple[float, float] | None:
        """Returns the 95% interval of the mean over seeds, or None if there are no units to resample."""
        if self.units is None or len(self.units) < 2:
            return None
        groupings = self.replicates(metric, self.units)
        variance = widest([estimate_variance(replicates) for replicates in groupings])
        lowest = self.lowest_score
        width = 1 - lowest
        share = (float(groupings[0].scores.mean()) - lowest) / width
        low, high = wilson_interval(share, replace(variance, value=variance.value / width**2), len(self.units.numbers))
        return lowest + width * low, lowest + width * high


@dataclass(frozen=True)
class Difference:
    """In one metric, between two systems on the same rows."""

    mean: float
    low: float
    high: float
    p: float
    """Two-sided."""
    units: Units
    """What was resampled."""

    @classmethod
    def between(cls, system: Outcomes, reference: Outcomes, metric: str) -> Difference | None:
        """Tests the system's gain over the reference. Returns None if there are no units to resample.

        If the two were trained under different protocols, the one with the fewer units counts.
        """
        known = [outcomes.units for outcomes in (system, reference) if outcomes.units is not None]
        units = min(known, key=len, default=None)
        if units is None or len(units) < 2:
            return None
        first, second = system.replicates(metric, units), reference.replicates(metric, units)
        gain = float(first[0].scores.mean() - second[0].scores.mean())
        variance = widest([estimate_variance(*pair) for pair in zip(first, second, strict=True)])
        # Where every row shows the same gain there is no variance, yet a further row might differ.
        variance = replace(variance, value=max(variance.value, (gain / len(units.numbers)) ** 2))
        if not variance.value:
            return cls(0, 0, 0, 1, units)
        limit = 1 - system.lowest_score
        low, high = max(gain - variance.margin(), -limit), min(gain + variance.margin(), limit)
        return cls(gain, low, high, variance.p_value(gain), units)
