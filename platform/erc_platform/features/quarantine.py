"""Tries clips in a process of their own, to learn which of them crashed or hung a worker's decoder."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple

from erc_platform.errors import UserError
from erc_platform.io import watchdog
from erc_platform.io.media import Absent, Segment, Unreadable, read_audio, read_video, require_bytes

CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)


def harmful(
    segments: Sequence[Segment], tracks: Sequence[str], max_seconds: float, stall_seconds: float
) -> dict[Segment, str]:
    """The reason for each that crashes or hangs. A kill from outside, as for lack of memory, is not its fault."""
    reasons, remaining = {}, list(dict.fromkeys(segments))
    while remaining:
        order = json.dumps([list(map(astuple, remaining)), tracks, max_seconds, stall_seconds])
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        child = subprocess.run(
            [sys.executable, "-m", __name__], input=order.encode(), capture_output=True, env=environment
        )
        if not (remaining := remaining[len(child.stdout.splitlines()) :]):
            break
        suspect = remaining.pop(0)
        require_bytes(suspect.path)
        if child.returncode == watchdog.STALLED:
            reasons[suspect] = "it hangs the decoder"
        elif -child.returncode in CRASHES:
            reasons[suspect] = "it crashes the decoder"
        else:
            last = child.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "it may have run out of memory"
            raise UserError(f"Decoding {suspect.path} ended with status {child.returncode}: {last}. Check that file.")
    return reasons


def _decode_each() -> None:
    segments, tracks, max_seconds, stall_seconds = json.load(sys.stdin)
    watchdog.watch(stall_seconds)
    for segment in (Segment(*fields) for fields in segments):
        with suppress(Absent, Unreadable):
            for frame in read_video(segment, max_seconds) if "video" in tracks else ():
                frame.picture()
        with suppress(Absent, Unreadable):
            if "audio" in tracks:
                read_audio(segment, max_seconds)
        print(flush=True)


if __name__ == "__main__":
    _decode_each()
