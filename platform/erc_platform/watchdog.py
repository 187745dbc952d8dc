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
_watching: list[float] = []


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

    def patrol() -> None:
        while all(time.monotonic() - start < _watching[-1] for start in list(_since.values())):
            time.sleep(min(_watching[-1] / 4, 1))
        os._exit(STALLED)

    _watching.append(seconds)
    if len(_watching) == 1:
        Thread(target=patrol, daemon=True).start()
