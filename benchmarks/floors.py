"""The least that a command in `width` must do. Each runs in a process of its own, and imports only what it needs."""

from __future__ import annotations

import atexit
import gc
import os
from importlib import import_module
from typing import Any


def read(table: str, *libraries: str) -> None:
    gc.disable()
    atexit.register(gc.freeze)
    from pyarrow import csv

    for name in libraries:
        import_module(name)
    csv.read_csv(table, parse_options=csv.ParseOptions(newlines_in_values=True)).to_pylist()


def detect(data: str) -> None:
    """Every fifth frame, in a process for each core."""
    from benchmarks.contenders import in_pool
    from benchmarks.measure import CORES, ONE_THREAD
    from erc_platform.corpora import load_corpus

    os.environ.update(ONE_THREAD)
    segments = [u.segment("video") for u in load_corpus(data).with_digests()]
    in_pool(_detect, [(segments[core::CORES],) for core in range(CORES)])


def _detect(segments: list[Any]) -> None:
    from erc_platform.extractors import Faces
    from erc_platform.extractors.inference.batching import batched
    from erc_platform.extractors.inference.runtime import Runtime
    from erc_platform.extractors.video.detectors import load_detector
    from erc_platform.io.media import read_video
    from erc_platform.pretrained import locate

    find = load_detector("mobilenet", Runtime({"model": locate(Faces().models())["model"].path}), 640, 0.6)
    for segment in segments:
        for frames in batched((frame.picture() for frame in read_video(segment, 30) if frame.number % 5 == 0), 4):
            find(frames)


def transcribe(recording: str, model: str) -> None:
    """The words and their times, batched and greedy, with no speakers."""
    from faster_whisper import BatchedInferencePipeline, WhisperModel

    from erc_platform.pretrained import locate
    from erc_platform.transcription.words import converted

    folder = converted(locate({"whisper": model})["whisper"])
    whisper = WhisperModel(str(folder), "cpu", compute_type="int8", cpu_threads=len(os.sched_getaffinity(0)))
    list(BatchedInferencePipeline(whisper).transcribe(recording, beam_size=1, word_timestamps=True)[0])
