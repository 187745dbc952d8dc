"""Opens recordings, and keeps the last few open for their next segments."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from statistics import median_low
from threading import Lock
from typing import Any, NamedTuple

from erc_platform.io.media.recording import Recording, rule_out_the_machine
from erc_platform.io.media.segment import Absent, Segment, Unreadable

KEPT_OPEN = 4

_idle: list[Recording] = []
_idle_lock = Lock()


@contextmanager
def opened(segment: Segment, formats: str | None = None) -> Iterator[Recording]:
    """A file that has times in it stays open for its next segment: opening takes longer the longer it is."""
    import av

    keep, recording = segment.start is not None and bool(segment.digest), None
    if keep:
        with _idle_lock:
            if recording := next((r for r in _idle if (r.path, r.digest) == (segment.path, segment.digest)), None):
                _idle.remove(recording)
    try:
        yield (recording := recording or Recording(segment.path, segment.digest, formats))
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


class Layout(NamedTuple):
    seconds: float
    channels: int
    """It is 0 if there is no sound."""
    has_video: bool


def layout(path: str, formats: str | None) -> Layout:
    with opened(Segment(path, ""), formats) as recording:
        channels, has_video = 0, False
        with suppress(Absent):
            channels = recording.track("audio").channels
        with suppress(Absent, Unreadable):
            has_video = bool(recording.track("video"))
        return Layout(recording.length, channels, has_video)


def duration(path: str) -> float:
    with opened(Segment(path, "")) as recording:
        return recording.length


def require_track(path: str, medium: Any, starts: Sequence[float]) -> None:
    with opened(Segment(path, "")) as recording:
        recording.track(medium)
        if (middle := median_low(starts)) and middle >= recording.length:
            raise Absent(f"a row starts at {middle:g} s, and the file lasts {recording.length:.1f} s")
