"""What a cue of a transcript costs to decode, as its recording grows."""

from __future__ import annotations

import subprocess
import time
from argparse import Namespace
from pathlib import Path

import numpy as np

from erc_platform import console
from erc_platform.io.media import Segment, read_audio, read_video

MINUTES = (6, 60)
CUES, CUE_SECONDS = 100, 3


def _ffmpeg(*words: object) -> None:
    subprocess.run(["ffmpeg", "-v", "error", *map(str, words)], check=True)


def _milliseconds_a_cue(path: Path, minutes: int, stays_open: bool) -> float:
    """With the first opening and any scan. A segment with no digest is opened anew."""
    starts = np.sort(np.random.default_rng(0).uniform(0, 60 * minutes - CUE_SECONDS, CUES)).tolist()
    began = time.perf_counter()
    for start in starts:
        segment = Segment(str(path), "digest" * stays_open, start, start + CUE_SECONDS)
        read_audio(segment, CUE_SECONDS)
        list(read_video(segment, CUE_SECONDS))
    return 1000 * (time.perf_counter() - began) / CUES


def run(options: Namespace, folder: Path) -> None:
    sources = ["-f", "lavfi", "-i", "testsrc2=s=640x360:r=25:d=60", "-f", "lavfi", "-i", "anoisesrc=r=48000:d=60"]
    _ffmpeg(*sources, "-ac", 2, "-c:v", "libx264", "-preset", "veryfast", "-g", 50, minute := folder / "minute.mp4")
    rows = []
    for suffix, stays_open in (("mp4", False), ("mp4", True), ("mkv", True), ("ts", True)):
        costs = []
        for minutes in MINUTES:
            _ffmpeg(
                "-y", "-stream_loop", minutes - 1, "-i", minute, "-c", "copy", path := folder / f"{minutes}.{suffix}"
            )
            costs.append(_milliseconds_a_cue(path, minutes, stays_open))
        name = suffix if stays_open else f"{suffix}, opened for each cue"
        rows.append([name, *(f"{cost:.0f}" for cost in costs), f"{costs[1] / costs[0]:.2f}"])
    header = ["", *(f"{minutes} minutes" for minutes in MINUTES), "x"]
    console.table(f"Milliseconds for the sound and frames of a cue, over {CUES} cues", header, rows)
