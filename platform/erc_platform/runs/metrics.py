"""Scores of predictions, as fractions. Each is a function of sums over rows, so that resampling it is cheap.

Labels come as `Targets.encode` gives them. Rows with no label are left out. A labelled row with no prediction stays in,
and earns nothing.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from erc_platform.corpora.targets import Targets, is_labelled
from erc_platform.results import Table

DEFAULT = "weighted_f1"
UNPREDICTED = "rows_without_prediction"
"""The key under which scores count their labelled rows that have no prediction, if there are any."""
TITLES = {
    "weighted_f1": "weighted F1",
    "macro_f1": "macro F1",
    "micro_f1": "micro F1",
    "micro_f1_without_neutral": "micro F1 without neutral",
    "accuracy": "accuracy",
    "uar": "UAR",
    "ccc": "CCC",
    "pearson": "Pearson's r",
}
MAIN = {
    "classes": ("weighted_f1", "macro_f1", "accuracy", "uar"),
    "multilabel": ("weighted_f1", "macro_f1", "micro_f1", "accuracy"),
    "continuous": ("ccc", "pearson"),
}
"""By task, those that a table shows."""


def heading(metric: str) -> str:
    return TITLES[metric][0].upper() + TITLES[metric][1:]


def main_metrics(task: str, chosen: str) -> list[str]:
    """The one that chose the epoch comes first."""
    return list(dict.fromkeys([chosen, *MAIN[task]]))


def metrics_of(targets: Targets) -> list[str]:
    """All that these can be scored by."""
    if targets.task != "classes":
        return list(MAIN[targets.task])
    return [*MAIN["classes"], "micro_f1", *["micro_f1_without_neutral"] * (not _not_neutral(targets).all())]


def tallies(truth: np.ndarray, predicted: np.ndarray, targets: Targets) -> np.ndarray:
    """[rows, kinds, targets]: what each row adds to the sums that `measure` reads."""
    if targets.task == "continuous":
        return _continuous_tallies(truth, predicted.astype(np.float64))
    known = is_labelled(truth)[:, None]
    has_prediction = is_labelled(predicted)[:, None]
    if targets.task == "classes":
        truth, predicted = (numbers[:, None] == np.arange(len(targets)) for numbers in (truth, predicted))
    true, found = (truth == 1) & known, (predicted == 1) & known
    exact = (true == found).all(axis=1, keepdims=True) & known & has_prediction
    return np.stack(np.broadcast_arrays(known, true, found, true & found, exact), axis=1).astype(np.float64)


def _continuous_tallies(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """A missing prediction counts as the mean of the others, which adds nothing to their covariance with the truth.

    Its absolute error is at least their mean error, so that a label near that mean is no lucky hit.
    """
    known = ~np.isnan(truth)
    is_missing = known & np.isnan(predicted)
    is_scored = known & ~is_missing

    def mean_of_scored(values: np.ndarray) -> np.ndarray:
        return _ratio(np.where(is_scored, values, 0).sum(axis=0), is_scored.sum(axis=0))

    true = np.where(known, truth, 0)
    found = np.where(is_missing, mean_of_scored(predicted), np.where(known, predicted, 0))
    error = abs(true - found)
    error = np.where(is_missing, np.maximum(error, mean_of_scored(error)), error)
    return np.stack([known, true, found, true**2, found**2, true * found, error], axis=1)


def measure(metric: str, sums: np.ndarray, targets: Targets) -> np.ndarray:
    """[...], of summed tallies [..., kinds, targets]."""
    rows, true, found, hits, exact = np.moveaxis(sums, -2, 0)[:5]
    if targets.task == "continuous":
        return _weighted_mean(by_target(metric, sums), rows > 0)
    if metric == "accuracy":
        return _ratio(exact[..., 0], rows[..., 0])
    if metric.startswith("micro_f1"):
        counted = _not_neutral(targets) | (metric == "micro_f1")
        return _ratio((2 * hits * counted).sum(axis=-1), ((true + found) * counted).sum(axis=-1))
    weights = {"weighted_f1": true, "macro_f1": true + found > 0, "uar": true > 0}[metric]
    return _weighted_mean(by_target("recall" if metric == "uar" else "f1", sums), weights)


def by_target(name: str, sums: np.ndarray) -> np.ndarray:
    """[..., targets]: "f1" or "recall" of labels, and "ccc", "pearson" or "mae" of continuous targets."""
    rows, *parts = np.moveaxis(sums, -2, 0)
    if name in ("f1", "recall"):
        true, found, hits, _ = parts
        return _ratio(2 * hits, true + found) if name == "f1" else _ratio(hits, true)
    true, found, true_square, found_square, product, error = (_ratio(part, rows) for part in parts)
    variances = (true_square - true**2).clip(0), (found_square - found**2).clip(0)
    if name == "ccc":  # Lin (1989)
        return _ratio(2 * (product - true * found), sum(variances) + (true - found) ** 2)
    return error if name == "mae" else _ratio(product - true * found, np.sqrt(variances[0] * variances[1])).clip(-1, 1)


def score(truth: np.ndarray, predicted: np.ndarray, targets: Targets) -> dict[str, Any]:
    """Every metric, and each label's or target's own scores."""
    if not (rows := int(is_labelled(truth).sum())):
        return {"rows": 0}
    sums = tallies(truth, predicted, targets).sum(axis=0)
    keys = {"f1": "f1", "recall": "recall"}
    if targets.task == "continuous":
        keys = {name: f"{name}_by_target" for name in ("ccc", "pearson", "mae")}
    scores = {
        **{metric: float(measure(metric, sums, targets)) for metric in metrics_of(targets)},
        **{key: dict(zip(targets.names, by_target(n, sums).tolist(), strict=True)) for n, key in keys.items()},
        "rows": rows,
    }
    unpredicted = int((is_labelled(truth) & ~is_labelled(predicted)).sum())
    if unpredicted:
        scores[UNPREDICTED] = unpredicted
    return scores


def over_folds(scores: Sequence[Mapping[str, Any]], targets: Targets) -> dict[str, dict[str, float]]:
    """The mean and the standard deviation of each metric, over the folds that have a labelled row."""
    values = {metric: [each[metric] for each in scores if each["rows"]] for metric in metrics_of(targets)}
    return {
        "mean": {metric: float(np.mean(own)) for metric, own in values.items() if own},
        "deviation": {metric: float(np.std(own, ddof=1)) for metric, own in values.items() if own[1:]},
    }


def percent(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:.2f}"


def scores_table(title: str, by_split: Mapping[str, Mapping[str, Any]], targets: Targets, chosen: str) -> Table:
    shown = main_metrics(targets.task, chosen)
    rows = [
        [split, f"{own['rows']:,}", *(percent(own.get(m)) for m in shown)]
        for split, own in by_split.items()
        if own["rows"]
    ]
    title = f"{title}, in percent"
    unpredicted = sum(scores.get(UNPREDICTED, 0) for scores in by_split.values())
    if unpredicted:
        title += f", with no credit for the rows that have no prediction ({unpredicted:,})"
    return Table(title, ["Split", "Rows", *map(heading, shown)], rows)


def epoch_metric(epoch: Mapping[str, Any]) -> str:
    """An entry of a training history has one key `dev_<metric>`."""
    return next(key.removeprefix("dev_") for key in epoch if key.startswith("dev_"))


def dev_score(epoch: Mapping[str, Any]) -> float:
    return epoch[f"dev_{epoch_metric(epoch)}"]


def _not_neutral(targets: Targets) -> np.ndarray:
    return np.array([name.casefold() != "neutral" for name in targets.names])


def _weighted_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return _ratio((values * weights).sum(axis=-1), weights.sum(axis=-1))


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """0 where there is nothing to divide by."""
    return np.where(whole > 0, part / np.where(whole > 0, whole, 1), 0)
