"""Intervals and a paired test, from the scores that are left when each unit is deleted in turn.

This is the cluster jackknife with Student's t. Unlike a percentile bootstrap, it keeps its level with a few units.
`python -m benchmarks.intervals` measures that.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Variance:
    """An estimate of a score's variance, with its degrees of freedom."""

    value: float
    degrees: float

    def critical_value(self) -> float:
        """Returns the quantile of Student's t for the interval."""
        from scipy.special import stdtrit

        return float(stdtrit(self.degrees, (1 + CONFIDENCE) / 2))

    def margin(self) -> float:
        """Returns half the width of the interval."""
        return self.critical_value() * self.value**0.5

    def p_value(self, difference: float) -> float:
        """Returns the two-sided p of a difference that has this variance."""
        from scipy.special import stdtr

        return float(2 * stdtr(self.degrees, -abs(difference) / np.sqrt(self.value)))


@dataclass(frozen=True)
class Replicates:
    """A system's scores, with all its rows and without each unit."""

    scores: np.ndarray
    """[seeds]."""
    changes: np.ndarray
    """[seeds, units]: how deleting that unit changes the score."""
    sizes: np.ndarray
    """[units]: their numbers of rows."""


def estimate_variance(system: Replicates, reference: Replicates | None = None) -> Variance:
    """Returns the variance of a system's mean over seeds, or of its gain over a reference, on new units and seeds."""
    systems, changes = [system], system.changes.mean(axis=0)
    if reference is not None:
        systems.append(reference)
        changes = changes - reference.changes.mean(axis=0)
    total = float(_jackknife_variance(changes))
    unit_degrees = max(_effective_count(system.sizes) - 1, 1)
    uncertainty = total**2 / unit_degrees

    # One system's seed 0 has nothing to do with the other's, so their variances add.
    for replicates in systems:
        seeds = len(replicates.scores)
        if seeds == 1:
            continue
        over_seeds = float(replicates.scores.var(ddof=1)) / seeds
        # Where seeds disagree on a unit, that shows both over units and over seeds, and must count once.
        disagreements = replicates.changes - replicates.changes.mean(axis=0)
        counted_twice = float(_jackknife_variance(disagreements).sum()) / (seeds * (seeds - 1))
        if over_seeds > counted_twice:
            total += over_seeds - counted_twice
            uncertainty += over_seeds**2 / (seeds - 1)
    degrees = total**2 / uncertainty if uncertainty else unit_degrees  # The Welch-Satterthwaite equation.
    return Variance(total, float(np.clip(degrees, 1, unit_degrees)))


def widest(variances: Sequence[Variance]) -> Variance:
    """Returns the one that gives the widest interval."""
    return max(variances, key=Variance.margin)


def _jackknife_variance(changes: np.ndarray) -> np.ndarray:
    """Returns the variance [...] of a score, from its changes [..., units]."""
    units = changes.shape[-1]
    return (units - 1) / units * np.square(changes).sum(axis=-1)


def _effective_count(sizes: np.ndarray) -> float:
    """Returns Kish's effective number of units, which is smaller than their number if a few have most of the rows."""
    return float(sizes.sum() ** 2 / np.square(sizes).sum())


def wilson_interval(share: float, variance: Variance, rows: int) -> tuple[float, float]:
    """Returns Wilson's interval of a score from 0 to 1, for as many independent rows as would give this variance.

    It stays within that range, and reaches further towards the middle than towards the nearer end.
    """
    spread = max(share * (1 - share), 0)
    effective_rows = spread / variance.value if spread > 0 and variance.value > 0 else rows
    pull = variance.critical_value() ** 2 / effective_rows
    centre = (share + pull / 2) / (1 + pull)
    margin = np.sqrt(pull * spread + pull**2 / 4) / (1 + pull)
    return max(float(centre - margin), 0.0), min(float(centre + margin), 1.0)
