"""Times as tables and subtitles write them."""

from __future__ import annotations

import re

TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d+)(?:[.,](\d+))?([eE][+-]?\d\d?)?")


def seconds(time: str) -> float | None:
    """Of `83.5`, `1:23,5` or `0:01:23.500`; None for anything else."""
    if not (match := TIME.fullmatch(time)):
        return None
    hours, minutes, whole, fraction, _ = match.groups("0")
    return float(f"{(int(hours) * 60 + int(minutes)) * 60 + int(whole)}.{fraction}{match[5] or ''}")
