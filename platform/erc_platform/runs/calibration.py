"""Temperature scaling: one number, fitted on dev, that matches confidence to accuracy. It changes no label."""

from __future__ import annotations

import numpy as np

SPREAD = 1.0
"""Of a normal prior on the temperature's logarithm; a small dev split would otherwise drive it to an extreme."""


def _log_scaled(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    logits = np.log(probabilities.astype(np.float64).clip(np.finfo(np.float32).tiny)) / temperature
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def calibrated(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    """[rows, classes]"""
    return np.exp(_log_scaled(probabilities, temperature)).astype(np.float32)


def fit_temperature(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """The one under which the labelled rows are most likely; `truth` is negative for the others."""
    from scipy.optimize import minimize_scalar

    (rows,) = np.nonzero(truth >= 0)

    def loss(logarithm: float) -> float:
        return (logarithm / SPREAD) ** 2 / 2 - _log_scaled(probabilities, np.exp(logarithm))[rows, truth[rows]].sum()

    return float(np.exp(minimize_scalar(loss, bounds=(-5, 5)).x))
