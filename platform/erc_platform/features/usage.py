"""The time and the memory that extracting a feature takes."""

from __future__ import annotations

import resource
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter, process_time
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Usage:
    rows: int = 0
    seconds: float = 0
    """Summed over the actors, with the fetching and loading of models."""
    cpu_seconds: float = 0
    """The same time as all their threads spent it on a CPU."""
    peak_bytes: int = 0
    """The most main memory that one actor held, with the features before it in its group."""

    @classmethod
    def of(cls, work: Callable[[], T], rows: int) -> tuple[T, Usage]:
        with suppress(OSError):  # Linux alone can reset the peak. Elsewhere it is the highest since the actor began.
            Path("/proc/self/clear_refs").write_text("5")
        began, cpu_began, result = perf_counter(), process_time(), work()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return result, cls(rows, perf_counter() - began, process_time() - cpu_began, peak)

    def __add__(self, other: Usage) -> Usage:
        sums = self.rows + other.rows, self.seconds + other.seconds, self.cpu_seconds + other.cpu_seconds
        return Usage(*sums, max(self.peak_bytes, other.peak_bytes))

    def __str__(self) -> str:
        return (
            f"{self.rows} rows in {self.seconds:.0f} actor-seconds, with a peak of {self.peak_bytes / 1e9:.1f} GB "
            f"and {self.cpu_seconds / self.rows:.3f} CPU-seconds a row"
        )
