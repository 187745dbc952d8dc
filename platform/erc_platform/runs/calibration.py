"""Turns a model's outputs into probabilities or values, and those into labels, with a few numbers fitted on dev.

Classes get a temperature, which changes no label. Multi-label outputs get a temperature, a bias and a threshold, which
all the labels share. Continuous outputs are scaled to the spread of the targets, as concordance rewards, and kept
within their range.

A small dev split cannot show that a model is hardly ever wrong. So probabilities are squeezed between two bounds that
approach 0 and 1 as dev grows, and a continuous target's scale is pulled towards the one that train gives.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from erc_platform.corpora.targets import Targets, is_labelled
from erc_platform.runs.metrics import measure, tallies

SPREAD = 1.0
"""Of a normal prior on the temperature's logarithm; a small dev split would otherwise drive it to an extreme."""
MIN_SPREAD = 1e-3
"""Of a model's standardised outputs. Less is rounding, which must not be scaled up."""
PRIOR_ROWS = 2
"""How many dev rows the scale that train gives a continuous target is worth."""
THRESHOLDS = sorted(np.arange(0.05, 1, 0.05).round(2).tolist(), key=lambda threshold: abs(threshold - 0.5))
"""Of equally good ones, the nearest to a half wins."""


@dataclass(frozen=True)
class Calibration:
    targets: Targets
    fitted: Mapping[str, Any]
    """A run keeps these among its dev metrics."""

    @classmethod
    def fit(cls, targets: Targets, outputs: np.ndarray, dev: np.ndarray, train: np.ndarray, metric: str) -> Calibration:
        """`outputs` are the model's on dev. `dev` and `train` are those splits' encoded labels."""
        outputs, dev = outputs[is_labelled(dev)].astype(np.float64), dev[is_labelled(dev)]
        if targets.task == "classes":
            bounds = _probability_bounds(positives=len(dev), negatives=len(dev), shared_by=len(targets) - 1)
            return cls(targets, {"temperature": _temperature(outputs, dev, bounds), "bounds": bounds})
        if targets.task == "continuous":
            return cls(targets, _scales(outputs, dev, train))
        fitted = {**_temperature_and_bias(outputs, dev), "at_least_one": not (train.sum(axis=1) == 0).any()}

        def earned(each: Calibration) -> float:
            return float(measure(metric, tallies(dev, each.decide(outputs), targets).sum(axis=0), targets))

        best = max((cls(targets, {**fitted, "threshold": threshold}) for threshold in THRESHOLDS), key=earned)
        bounds = _probability_bounds(positives=int((dev == 1).sum()), negatives=int((dev == 0).sum()))
        # The threshold moves with the probabilities, so the bounds change no label.
        threshold = float(_squeeze(best.fitted["threshold"], bounds))
        return cls(targets, {**fitted, "threshold": threshold, "bounds": bounds})

    def values(self, outputs: np.ndarray) -> np.ndarray:
        """[rows, targets]: probabilities, or continuous values."""
        outputs, fitted = outputs.astype(np.float64), self.fitted
        if self.targets.task == "continuous":
            return (outputs * fitted["scale"] + fitted["offset"]).clip(*fitted["range"]).astype(np.float32)
        logits = outputs / fitted["temperature"]
        logs = _log_softmax(logits) if self.targets.task == "classes" else -np.logaddexp(0, -logits - fitted["bias"])
        bounds = fitted.get("bounds", (0, 1))  # Runs from versions up to 0.2.0 have none.
        return _squeeze(np.exp(logs), bounds).astype(np.float32)

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        """The predictions, encoded as labels are."""
        if self.targets.task == "classes":
            return outputs.argmax(axis=1)
        if self.targets.task == "continuous":
            return self.values(outputs)
        chosen = self.values(outputs) >= self.fitted["threshold"]
        chosen[np.arange(len(chosen)), outputs.argmax(axis=1)] |= self.fitted["at_least_one"]
        return chosen.astype(np.float64)

    def columns(self, outputs: np.ndarray) -> dict[str, pa.Array]:
        return prediction_columns(self.targets, self.values(outputs), self.decide(outputs))


def averaged(targets: Targets, values: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One ensemble's values and predictions, from its members' [members, rows, ...].

    With several labels to a row, the members vote on each, since each has its own threshold. If every member gives a
    row some label and none wins the vote, the row gets the likeliest.
    """
    means = values.mean(axis=0)
    if targets.task == "multilabel":
        chosen = predicted.mean(axis=0) >= 0.5
        split_vote = (predicted == 1).any(axis=-1).all(axis=0) & ~chosen.any(axis=-1)
        chosen[split_vote, means[split_vote].argmax(axis=-1)] = True
        return means, chosen.astype(np.float64)
    return means, means.argmax(axis=-1) if targets.task == "classes" else means


def prediction_columns(targets: Targets, values: np.ndarray, predicted: np.ndarray) -> dict[str, pa.Array]:
    """`predicted`, and the `value_columns`."""
    named = zip(value_columns(targets), values.T, strict=True)
    return {"predicted": pa.array(targets.decode(predicted), pa.string()), **{n: pa.array(own) for n, own in named}}


def value_columns(targets: Targets) -> list[str]:
    """The names of the columns with each label's probability, or each continuous target's prediction."""
    return [f"{'predicted' if targets.task == 'continuous' else 'p'}_{name}" for name in targets.names]


def truth_columns(truth: np.ndarray, targets: Targets) -> dict[str, pa.Array]:
    """Continuous labels as numbers, to stand beside their predictions."""
    names = targets.names if targets.task == "continuous" else ()
    return {f"label_{name}": pa.array(truth[:, place], from_pandas=True) for place, name in enumerate(names)}


def _probability_bounds(positives: int, negatives: int, shared_by: int = 1) -> list[float]:
    """Returns the lowest and the highest probability that so many dev examples can support.

    After n right answers in n, the next is wrong with probability 0.5 / (n + 1), under Jeffreys's prior.
    That chance is `shared_by` the other classes, so that a row's probabilities still add up to 1.
    """
    if not shared_by:
        return [0.0, 1.0]
    return [0.5 / (negatives + 1) / shared_by, 1 - 0.5 / (positives + 1)]


def _squeeze(probabilities: np.ndarray, bounds: Sequence[float]) -> np.ndarray:
    """Maps 0 to the lower bound and 1 to the upper one, linearly."""
    lowest, highest = bounds
    return lowest + (highest - lowest) * probabilities


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def _temperature(logits: np.ndarray, truth: np.ndarray, bounds: Sequence[float]) -> float:
    """Returns the most probable temperature, given that the probabilities will be squeezed between these bounds."""
    from scipy.optimize import minimize_scalar

    def loss(logarithm: float) -> float:
        probabilities = np.exp(_log_softmax(logits / np.exp(logarithm))[np.arange(len(truth)), truth])
        likelihood = np.log(_squeeze(probabilities, bounds)).sum()
        return (logarithm / SPREAD) ** 2 / 2 - likelihood

    # The bounds flatten the loss at low temperatures, where a search that starts far off could stall.
    start = min(range(-4, 5), key=loss)
    return float(np.exp(minimize_scalar(loss, bounds=(start - 1, start + 1)).x))


def _temperature_and_bias(logits: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Platt's scaling."""
    from scipy.optimize import minimize

    def loss(point: np.ndarray) -> float:
        scaled = logits / np.exp(point[0]) + point[1]
        return (point @ point) / SPREAD**2 / 2 + (np.logaddexp(0, scaled) - truth * scaled).sum()

    logarithm, bias = minimize(loss, np.zeros(2), bounds=[(-5, 5), (None, None)]).x
    return {"temperature": float(np.exp(logarithm)), "bias": float(bias)}


def _scales(outputs: np.ndarray, dev: np.ndarray, train: np.ndarray) -> dict[str, list]:
    """Returns each target's scale and offset, and the range of the labels.

    A model learns targets that are standardised on train, so train's deviation is the scale that undoes this. The
    scale is a weighted geometric mean of that one and the one that gives the outputs dev's spread.
    """
    scales, offsets = [], []
    for output, truth, learnt in zip(outputs.T, dev.T, train.T, strict=True):
        output, truth, learnt = output[~np.isnan(truth)], truth[~np.isnan(truth)], learnt[~np.isnan(learnt)]
        varies = len(truth) > 2 and truth.std() > 0 and output.std() > MIN_SPREAD
        scale = learnt.std()
        if varies:
            dev_weight = (len(truth) - 1) / (len(truth) - 1 + PRIOR_ROWS)
            scale = (truth.std() / output.std()) ** dev_weight * scale ** (1 - dev_weight)
        scales.append(float(scale))
        offsets.append(float(learnt.mean()))
    known = np.concatenate([train, dev])
    return {
        "scale": scales,
        "offset": offsets,
        "range": [bound(known, axis=0).tolist() for bound in (np.nanmin, np.nanmax)],
    }
