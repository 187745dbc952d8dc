"""Scores of predictions, as fractions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np


def score(truth: np.ndarray, predicted: np.ndarray, labels: Sequence[str]) -> dict[str, Any]:
    """Both arrays hold label numbers; rows whose truth is negative are unlabelled, and are left out."""
    from sklearn.metrics import accuracy_score, f1_score

    truth, predicted = truth[truth >= 0], predicted[truth >= 0]
    if not len(truth):
        return {"rows": 0}
    per_class = f1_score(truth, predicted, labels=range(len(labels)), average=None, zero_division=0)
    return {
        **{
            f"{average}_f1": float(f1_score(truth, predicted, average=average, zero_division=0))
            for average in ("weighted", "macro", "micro")
        },
        "accuracy": float(accuracy_score(truth, predicted)),
        "f1": dict(zip(labels, per_class.tolist(), strict=True)),
        "rows": len(truth),
    }
