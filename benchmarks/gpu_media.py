"""python -m benchmarks.gpu_media FOLDER [DEVICE]: clips a second of four processes that share a GPU, as actors do.

Each process takes the same MP4 files from FOLDER, without Ray or a store. The face detector has its real weights,
since the faces that it finds decide the later work. The other networks have random ones.
"""

from __future__ import annotations

import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from threading import Barrier

import cv2
import torch

from benchmarks import architectures
from erc_platform import console
from erc_platform.extractors import ComParE, FaceCnn3d, FaceFrames, Faces, Spectrogram
from erc_platform.extractors.base import Extractor, Row, Turn
from erc_platform.extractors.inference.batching import batched
from erc_platform.extractors.inference.runtime import Runtime, best_precision
from erc_platform.features.extraction import GPU_READERS
from erc_platform.features.task_groups import GPU_SHARD_FACTOR
from erc_platform.hardware.allocator import keep_freed_memory
from erc_platform.hardware.gpu import claim_device
from erc_platform.io.media import Segment
from erc_platform.pretrained import locate

PROCESSES = 4
MOST_CLIPS = 200
Costs = dict[str, tuple[float, float]]
"""By feature: the seconds on the clock, and those of the CPUs."""


def _actor(features: list[tuple[Extractor, Path]], clips: list[str], device: str, start: Barrier, _: int) -> Costs:
    keep_freed_memory()
    torch.set_num_threads(GPU_READERS)
    cv2.setNumThreads(1)
    claim_device(1 / PROCESSES if device == "cuda" else 0)
    costs, faces = Costs(), list[Row]()
    for extractor, model in features:
        precision = best_precision(device) if extractor.uses_bf16 else "fp32"
        extract = extractor.load(Runtime({"model": model}, device, precision, extractor.batch_sizes[1], GPU_READERS))
        if extractor.upstream:
            turns = [Turn(upstream=row) for row in faces]
        else:
            turns = [Turn(audio=Segment(clip, ""), video=Segment(clip, "")) for clip in clips]
        start.wait(timeout=120)
        began, used = time.perf_counter(), time.process_time()
        rows = [row for shard in batched(turns, Faces.shard_rows * GPU_SHARD_FACTOR) for row in extract([shard])]
        costs[extractor.kind] = time.perf_counter() - began, time.process_time() - used
        faces = faces or rows
    return costs


def main(source: str, device: str = "cuda") -> None:
    if not (clips := sorted(map(str, Path(source).rglob("[!.]*.mp4")))[:MOST_CLIPS]):
        raise SystemExit(f"{source} holds no MP4 file.")
    processes, context = PROCESSES if device == "cuda" else 1, multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as name, context.Manager() as manager:
        folder = Path(name)
        for builder in (architectures.vgg16, architectures.r3d_18, architectures.densenet121):
            (folder / builder.__name__).mkdir()
            builder(folder / builder.__name__)
        features = [
            (Faces(), locate(Faces().models())["model"].on_this_node()),
            (FaceFrames(), folder / "vgg16"),
            (FaceCnn3d(), folder / "r3d_18" / "r3d.pth"),
            (Spectrogram(), folder / "densenet121"),
            (ComParE(), folder),
        ]
        actor = partial(_actor, features, clips, device, manager.Barrier(processes))
        with ProcessPoolExecutor(processes, context) as pool:
            results = list(pool.map(actor, range(processes)))
    total, rows = processes * len(clips), []
    for kind in results[0]:
        seconds, used = zip(*(costs[kind] for costs in results), strict=True)
        rows.append([kind, f"{total / max(seconds):.1f}", f"{sum(used) / total:.3f}"])
    where = torch.cuda.get_device_name() if device == "cuda" else device
    console.table(
        f"{processes} processes with {len(clips)} clips each, on {where}", ["", "clips/s", "CPU s a clip"], rows
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
