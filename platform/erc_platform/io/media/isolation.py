"""Tries each file in a helper process first, so that one that crashes or hangs the decoder is merely unreadable.

A Ray actor needs none of this until one has died, since Ray replaces it. A command's own process always does.
"""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple
from itertools import islice
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from erc_platform.errors import UserError
from erc_platform.io import watchdog
from erc_platform.io.locations import listing
from erc_platform.io.media import acoustic_hash as hashing
from erc_platform.io.media import frames, opening, sound
from erc_platform.io.media.kept_sound import kept_or
from erc_platform.io.media.recording import require_bytes
from erc_platform.io.media.segment import Absent, Harmful, Segment, Unreadable

STALL_SECONDS = 60.0
CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)
ERRORS: dict[str, type[Exception]] = {error.__name__: error for error in (Absent, Unreadable, UserError)}

_limits: list[float] = []
"""Of the `isolating` blocks that are open, in any thread."""
_idle: list[tuple[object, subprocess.Popen]] = []
"""Helpers, with the process, the folder and the settings that they started in. Each ends when this process does."""
_lock = Lock()
_blocks = 0


@contextmanager
def isolating(stall_seconds: float | None = None) -> Iterator[None]:
    global _blocks
    limit = stall_seconds or STALL_SECONDS
    _blocks += not _limits
    _limits.append(limit)
    try:
        yield
    finally:
        _limits.remove(limit)


def duration(path: str) -> float:
    """Seconds."""
    return _guarded(opening.duration, path)


def require_track(path: str, medium: str, starts: Sequence[float]) -> None:
    """Raises `Absent` or `Unreadable` if the file lacks that "audio" or "video" track, or ends before most starts."""
    _guarded(opening.require_track, path, medium, starts)


def layout(path: str, formats: str | None = None) -> opening.Layout:
    """With `formats`, a file that needs any other of FFmpeg's demuxers is unreadable."""
    return opening.Layout(*_guarded(opening.layout, path, formats))


def acoustic_hash(path: str, start: float | None, end: float | None) -> str:
    """Returns a hash of how the clip sounds, or "" for a long recording."""
    return _guarded(hashing.acoustic_hash, path, start, end)


def read_audio(segment: Segment, max_seconds: float, channel: int | None = None) -> np.ndarray:
    """Mono float32 samples at 16 kHz, as `ffmpeg -ac 1 -ar 16000` gives them unless that cancels the sound.

    A gap in the track is silence. The samples stop where the track ends. With a `channel`, they are that one's alone.
    """

    def decode() -> np.ndarray:
        rehearse(segment, ["audio"], max_seconds)
        return sound.read_audio(segment, max_seconds, channel)

    return kept_or(decode, segment, max_seconds) if channel is None else decode()


def read_video(
    segment: Segment, max_seconds: float, most_frames: int | None = None
) -> Generator[frames.Frame, None, None]:
    """The frame that is on the screen when the segment starts, and each that appears before it ends."""
    rehearse(segment, ["video"], max_seconds, most_frames)
    yield from islice(frames.read_video(segment, max_seconds), most_frames)


def rehearse(segment: Segment, tracks: Sequence[str], max_seconds: float, most_frames: int | None = None) -> None:
    """Within `isolating`, it raises `Harmful` if decoding these would crash or hang this process."""
    if _limits:
        _guarded(_decode, segment.path, astuple(segment)[1:], tracks, max_seconds, most_frames)


def _decode(path: str, fields: list, tracks: Sequence[str], max_seconds: float, most_frames: int | None) -> None:
    segment = Segment(path, *fields)
    with suppress(Absent, Unreadable):
        for frame in islice(frames.read_video(segment, max_seconds), most_frames) if "video" in tracks else ():
            frame.picture()
    with suppress(Absent, Unreadable):
        if "audio" in tracks:
            sound.read_audio(segment, max_seconds)


CALLS: dict[str, Callable[..., Any]] = {
    call.__name__: call
    for call in (opening.duration, opening.require_track, opening.layout, hashing.acoustic_hash, _decode)
}


def _guarded(call: Callable[..., Any], path: str, *arguments: Any) -> Any:
    """A kill from outside, as for lack of memory, is not the file's fault."""
    if not (limits := list(_limits)):
        return call(path, *arguments)
    with _helper() as helper:
        assert helper.stdin and helper.stdout
        with suppress(BrokenPipeError):
            print(json.dumps([_blocks, limits[-1], call.__name__, path, *arguments]), file=helper.stdin, flush=True)
        if not (answer := helper.stdout.readline()):
            status = helper.wait()
            require_bytes(path)
            if status == watchdog.STALLED or -status in CRASHES:
                raise Harmful(f"it {'hangs' if status == watchdog.STALLED else 'crashes'} the decoder")
            raise UserError(f"Decoding {path} ended with status {status}: it may have run out of memory. Check it.")
    error, value = json.loads(answer)
    if error:
        raise ERRORS.get(error, RuntimeError)(value)
    return value


@contextmanager
def _helper() -> Iterator[subprocess.Popen]:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    settings = {name: value for name, value in environment.items() if name.startswith(("AWS_", "HOME", "PYTHON"))}
    surroundings, helper = (os.getpid(), Path.cwd(), settings), None
    with _lock:
        while _idle and not helper:
            own, helper = _idle.pop()
            if own != surroundings or helper.poll() is not None:
                _end(helper)
                helper = None
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    command = [sys.executable, "-P", "-c", f"import {__name__} as helper; helper.serve()"]
    helper = helper or subprocess.Popen(command, env=environment, text=True, **pipes)
    try:
        yield helper
    except BaseException:
        _end(helper)
        raise
    _idle.append((surroundings, helper))


def _end(helper: subprocess.Popen) -> None:
    with suppress(BrokenPipeError), helper:
        helper.kill()


def serve() -> None:
    """The helper's whole life."""
    latest = None
    for line in sys.stdin:
        block, stall_seconds, name, *arguments = json.loads(line)
        if block != latest:  # A bucket may have changed between two calls of the API.
            latest = block
            listing.cache_clear()
        watchdog.watch(stall_seconds)
        try:
            answer = [None, CALLS[name](*arguments)]
        except Exception as error:
            answer = [type(error).__name__, str(error)]
        print(json.dumps(answer), flush=True)
