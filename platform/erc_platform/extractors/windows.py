"""Long text and sound are read whole, in windows. Only past a limit is anything cut, and the row then says so."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from erc_platform.io.media import SAMPLE_RATE, Absent, Segment, read_audio

MAX_WINDOWS = 20
SILENCE = "silence"
"""The reason of a row whose sound is masked because there is nothing to hear."""
SILENT_RANGE = 32 / 2**15
"""From the lowest sample to the highest. A peak of -66 dBFS allows for dither, and for telephone codecs' silence."""
S = TypeVar("S", bound=Any)


def in_windows(items: S, size: int, most: int) -> tuple[list[S], bool]:
    """The fewest slices of about equal length that hold up to `size` items each, and whether any were left over."""
    length = min(len(items), size * most)
    count = max(math.ceil(length / size), 1)
    edges = [length * place // count for place in range(count + 1)]
    return [items[start:end] for start, end in pairwise(edges)], len(items) > length


def cut_at(limit: float, unit: str) -> str:
    """The reason of a row that is `ok` and incomplete."""
    return f"cut at {limit:g} {unit}"


def is_silent(samples: np.ndarray) -> bool:
    """Tells whether the samples are digital silence, around zero or any other constant."""
    return bool(np.ptp(samples) <= SILENT_RANGE)


def sound_windows(segment: Segment, seconds: float, most: int) -> tuple[list[np.ndarray], str | None]:
    """Reads the sound as windows, with the reason if it was cut. Raises `Absent` for digital silence."""
    size = max(round(seconds * SAMPLE_RATE), 1)
    samples = read_audio(segment, (size * most + 1) / SAMPLE_RATE)
    if is_silent(samples):
        raise Absent(SILENCE)
    windows, cut = in_windows(samples, size, most)
    return windows, cut_at(seconds * most, "s") if cut else None


def spread(length: int, most: int) -> np.ndarray:
    """Up to `most` places among `length`, evenly from the first to the last."""
    return np.linspace(0, length - 1, min(most, length)).round().astype(int)
