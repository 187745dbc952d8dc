"""Tries a network as it loads. One that ignores its input or draws random numbers would otherwise train in silence."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

T = TypeVar("T")
ROUNDING = 1e-6
"""Outputs that differ by less than this share of their norm are the same in fp32."""
MAX_NOISE = 0.05
"""How far a repeated output may move, as a share of its distance to another input's. GPUs may sum in any order."""


def check_network(forward: Callable[[T], np.ndarray], first: T, second: T) -> None:
    """Runs two different inputs of one shape, and the first again. Raises ValueError if the outputs are of no use."""
    output, other, repeated = (np.asarray(forward(item), np.float64) for item in (first, second, first))
    if not np.isfinite([output, other, repeated]).all():
        raise ValueError("its output is not finite")
    distance, noise = np.linalg.norm(output - other), np.linalg.norm(output - repeated)
    rounding = ROUNDING * np.linalg.norm(output)
    if distance <= rounding:
        raise ValueError("it gives the same output for different inputs")
    if noise > rounding + MAX_NOISE * distance:
        raise ValueError("it gives another output each time for the same input")


def sample_pictures(shape: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Makes two byte pictures [*shape, 3], where `shape` ends in height and width. Each has 4x4 coloured blocks."""
    *frames, height, width = shape
    colours = np.random.default_rng(0).integers(0, 256, (2, *frames, 4, 4, 3), np.uint8)
    first, second = colours.take(np.arange(height) * 4 // height, axis=-3).take(np.arange(width) * 4 // width, axis=-2)
    return first, second
