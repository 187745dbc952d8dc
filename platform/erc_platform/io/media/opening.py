"""Opens recordings, and keeps the last few open for their next segments."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from statistics import median_low
from threading import Lock
from typing import Any

from erc_platform.io.media.recording import Recording, rule_out_the_machine
from erc_platform.io.media.segment import Absent, Segment, Unreadable

KEPT_OPEN = 4

_idle: list[Recording] = []
_idle_lock = Lock()


@contextmanager
def opened(segment: Segment) -> Iterator[Recording]:
    """A file that has times in it stays open for its next segment: opening takes longer the longer it is."""
    import av

    keep, recording = segment.start is not None and bool(segment.digest), None
    if keep:
        with _idle_lock:
            if recording := next((r for r in _idle if (r.path, r.digest) == (segment.path, segment.digest)), None):
                _idle.remove(recording)
    try:
        yield (recording := recording or Recording(segment.path, segment.digest))
    except BaseException as error:
        keep = keep and isinstance(error, Absent | GeneratorExit)
        if isinstance(error, av.FFmpegError):
            rule_out_the_machine(segment.path, error)
            raise Unreadable(error.strerror) from error
        raise
    finally:
        if recording and keep:
            with _idle_lock:
                _idle.append(recording)
                recording = _idle.pop(0) if len(_idle) > KEPT_OPEN else None
        if recording:
            recording.close()


def duration(path: str) -> float:
    """Seconds."""
    with opened(Segment(path, "")) as recording:
        return recording.length


def require_track(path: str, medium: Any, starts: Sequence[float]) -> None:
    """Raises `Absent` or `Unreadable` if the file lacks that "audio" or "video" track, or ends before most starts."""
    with opened(Segment(path, "")) as recording:
        recording.track(medium)
        if (middle := median_low(starts)) and middle >= recording.length:
            raise Absent(f"a row starts at {middle:g} s, and the file lasts {recording.length:.1f} s")
