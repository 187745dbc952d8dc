"""python -m benchmarks.gpu [DEVICE]: each network's speed, and training's, with neither Ray nor a download.

Each network is compared with a batch of one, and with the CPU in fp32. The device `cpu` tries the benchmark itself.
"""

from __future__ import annotations

import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import gpu_training
from benchmarks.architectures import BUILDERS, Case, Compute
from benchmarks.measure import cosines
from erc_platform import console
from erc_platform.extractors.inference.runtime import Runtime, best_precision
from erc_platform.features.extraction import GPU_READERS

CHECKED = 2


def built(builder: Callable[[Path], Case], folder: Path) -> Case:
    torch.manual_seed(0)
    return builder(folder)


def runtime_for(case: Case, device: str) -> Runtime:
    precision = best_precision(device) if case.settings.uses_bf16 else "fp32"
    return Runtime({}, device, precision, case.settings.batch_sizes[device == "cuda"], GPU_READERS)


def agreement(found: Sequence[Any], expected: Sequence[Any]) -> float:
    """The lowest cosine, or for generated text the share of the same answers."""
    if isinstance(found[0][0], str):
        return float(np.mean([answer in b for a, b in zip(found, expected, strict=True) for answer in a]))
    return min(cosines(np.ravel(a), np.ravel(b)).item() for a, b in zip(found, expected, strict=True))


def _rate(compute: Compute, items: Sequence[Any]) -> float:
    began = time.perf_counter()
    compute(items)
    return len(items) / (time.perf_counter() - began)


def main(device: str = "cuda") -> None:
    if device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("torch finds no GPU.")
    rows = []
    for builder in BUILDERS:
        with tempfile.TemporaryDirectory() as folder:
            case = built(builder, Path(folder))
            runtime = runtime_for(case, device)
            compute, size = case.load(runtime), runtime.batch_size
            items = [case.item(seed) for seed in range(4 * size if device == "cuda" else CHECKED)]
            together = compute(items[: max(size, CHECKED)])[:CHECKED]
            batched = _rate(compute, items)
            runtime.batch_size = 1
            alone, single = compute(items[:CHECKED]), _rate(compute, items[:8])
            on_cpu = case.load(Runtime())(items[:CHECKED])
        figures = [
            f"{batched:.1f}",
            f"{single:.1f}",
            *(f"{agreement(together, other):.4f}" for other in (alone, on_cpu)),
        ]
        rows.append([builder.__name__, runtime.precision, size, *figures])
    header = ["network", "precision", "batch", "items/s", "at a batch of one", "agrees with that", "with the CPU"]
    console.table(f"Random weights on {torch.cuda.get_device_name() if device == 'cuda' else device}", header, rows)
    del compute
    with tempfile.TemporaryDirectory() as folder:
        gpu_training.run(Path(folder), device)


if __name__ == "__main__":
    main(*sys.argv[1:])
