"""A part of a media file, and the two reasons why it may give nothing."""

from __future__ import annotations

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Segment:
    """A media file, or the part of it between two times, in seconds from the start of its earliest track."""

    path: str
    digest: str
    start: float | None = None
    end: float | None = None
    region: tuple[float, ...] | None = None
    """Left, top, right and bottom of the picture's useful part, as fractions."""

    def bounds(self, max_seconds: float) -> tuple[float, float]:
        """The start and end of its first `max_seconds`."""
        start = self.start or 0.0
        return start, min(start + max_seconds, math.inf if self.end is None else self.end)


class Absent(Exception):
    """There is nothing to read: no file, no such stream, no face."""


class Unreadable(Exception):
    """The file is there, and its bytes do not decode."""


class Harmful(Unreadable):
    """Decoding it crashes or hangs the process."""
