"""Ends a process whose decoder has stopped making progress. Python cannot interrupt a call into FFmpeg."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Thread, get_ident

STALLED = 86
"""The exit status."""

_since: dict[int, float] = {}
_limit = 0.0


@contextmanager
def decoding() -> Iterator[None]:
    """Around one call into a decoder."""
    _since[get_ident()] = time.monotonic()
    try:
        yield
    finally:
        _since.pop(get_ident(), None)


def watch(seconds: float) -> None:
    """From now on, this process exits if a call takes longer. It is for processes that something restarts."""

    global _limit
    watching, _limit = _limit, seconds
    if not watching:
        Thread(target=_patrol, daemon=True).start()


def _patrol() -> None:
    while all(time.monotonic() - start < _limit for start in list(_since.values())):
        time.sleep(min(_limit / 4, 1))
    os._exit(STALLED)
