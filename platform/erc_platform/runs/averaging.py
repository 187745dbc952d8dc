"""Joins the predictions of several seeds or folds into those of one ensemble."""

from __future__ import annotations

import numpy as np

from erc_platform.corpora.targets import Targets


def averaged(targets: Targets, values: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the ensemble's values and predictions, from its members' [members, rows, ...]."""
    means = values.mean(axis=0)
    if targets.task == "classes":
        return means, means.argmax(axis=-1)
    if targets.task == "continuous":
        return means, means
    # The members vote on each label, since each has its own threshold.
    chosen = predicted.mean(axis=0) >= 0.5
    # If all of them give a row some label, it has the likeliest, even if they disagree on which.
    all_give_a_label = predicted.any(axis=-1).all(axis=0)
    chosen[np.arange(len(chosen)), means.argmax(axis=-1)] |= all_give_a_label
    return means, chosen.astype(np.float64)
