"""Keeps decoded sound for a while, so that several features of one clip decode it once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from erc_platform.io.media.segment import Segment
from erc_platform.io.media.sound import SAMPLE_RATE

MOST_BYTES = 2**28
"""Over an hour of sound. What comes after that is decoded again by each feature."""


@dataclass
class _Kept:
    sounds: dict[Segment, tuple[float, np.ndarray]] = field(default_factory=dict)
    """With the limit in seconds that each was read under."""
    size: int = 0


_open: list[_Kept] = []


@contextmanager
def keeping_sound() -> Iterator[None]:
    """For all threads, until the block ends."""
    _open.append(_Kept())
    try:
        yield
    finally:
        _open.pop()


def kept_or(decode: Callable[[], np.ndarray], segment: Segment, max_seconds: float) -> np.ndarray:
    if not _open:
        return decode()
    kept, key = _open[-1], replace(segment, region=None)
    if key in kept.sounds:
        limit, samples = kept.sounds[key]
        # A sound that ends well before both limits is the same under either.
        if limit == max_seconds or len(samples) / SAMPLE_RATE + 1 < min(limit, max_seconds):
            return samples.copy()
    samples = decode()
    if kept.size + samples.nbytes <= MOST_BYTES:
        kept.sounds[key], kept.size = (max_seconds, samples.copy()), kept.size + samples.nbytes
    return samples
