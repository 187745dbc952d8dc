"""Times a command in a process of its own, and samples its memory."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from erc_platform import console
from erc_platform.extractors.inference.runtime import best_precision

CORES = len(os.sched_getaffinity(0))
ERC = [sys.executable, "-m", "erc_platform"]
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
OUR_ALLOCATOR = {"MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}
SAMPLE_SECONDS = 3
"""Reading every process's memory map is work too."""
DRIVER_SAMPLE_SECONDS = 0.2


@dataclass(frozen=True)
class Cost:
    seconds: float
    memory: float
    """The peak over all its processes, in GB, with shared pages counted once."""
    driver: float
    """The peak of the first process alone."""
    output: str


def measured(command: Sequence[object], environment: Mapping[str, str] | None = None) -> Cost:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        began, memory, driver, due = time.perf_counter(), 0, 0, 0.0
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=log, env=os.environ | dict(environment or {})
        )
        while process.returncode is None:
            with suppress(subprocess.TimeoutExpired, psutil.Error, OSError):
                parent = psutil.Process(process.pid)
                driver = max(driver, _highest(parent))
                if time.perf_counter() > due:
                    memory = max(memory, sum(map(_share, [parent, *parent.children(recursive=True)])))
                    due = time.perf_counter() + SAMPLE_SECONDS
                process.wait(DRIVER_SAMPLE_SECONDS)
            process.poll()
        seconds = time.perf_counter() - began
        log.seek(0)
        output.seek(0)
        if process.returncode:
            raise SystemExit(f"{' '.join(map(str, command))} failed:\n{log.read()}")
        return Cost(seconds, memory / 1e9, driver / 1e9, output.read())


def quickest(commands: Iterable[Sequence[object]]) -> float:
    """The seconds of the quickest of these repeats."""
    seconds = []
    for command in commands:
        began = time.perf_counter()
        subprocess.run(list(map(str, command)), check=True, capture_output=True)
        seconds.append(time.perf_counter() - began)
    return min(seconds)


def _highest(process: psutil.Process) -> int:
    """The kernel's own record, which misses no peak between two samples."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return 1024 * int(found[1]) if found else 0


def _share(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        return process.memory_full_info().pss
    return 0


def as_command(function: Callable[..., object], *arguments: object) -> list[object]:
    """A function of strings, in a process of its own."""
    code = f"import sys, {function.__module__} as module; module.{function.__name__}(*sys.argv[1:])"
    return [sys.executable, "-c", code, *arguments]


def calling(function: Callable[..., object], *arguments: object, tuned: bool = True) -> Cost:
    """With one thread to a process and, if `tuned`, the product's settings of the allocator."""
    return measured(as_command(function, *arguments), ONE_THREAD | (OUR_ALLOCATOR if tuned else {}))


def compare(title: str, costs: Mapping[str, tuple[Cost, Cost]], floor: Cost | None = None) -> None:
    """Each contender has its cost on the whole input and on a token one, which is its start.

    The first is the usual script, and the best is the fastest that is not the product.
    """
    cold = {name: whole.seconds for name, (whole, _) in costs.items()}
    warm = {name: whole.seconds - start.seconds for name, (whole, start) in costs.items()}
    best_cold, best = (min(own[name] for name in costs.keys() - {"erc", "no Ray"}) for own in (cold, warm))
    least, first = float(floor.output.split()[-1]) if floor else 0, next(iter(costs))
    rows = [
        [
            name,
            *(f"{seconds:.1f}" for seconds in (cold[name], start.seconds, warm[name])),
            *(f"{ratio:.2f}" for ratio in (best_cold / cold[name], best / warm[name], warm[first] / warm[name])),
            f"{warm[name] / least:.2f}" if floor else "",
            f"{whole.memory:.1f}",
        ]
        for name, (whole, start) in costs.items()
    ]
    if floor:
        rows.append(["floor", "", "", f"{least:.1f}", "", f"{best / least:.2f}", f"{warm[first] / least:.2f}", "", ""])
    header = ["", "cold, s", "start, s", "once started, s", "cold x best", "x best", f"x {first}", "/ floor", "peak GB"]
    console.table(f"{title}, on {CORES} cores in {best_precision('cpu')}", header, rows)


def cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    first, second = (np.asarray(each, float) for each in (first, second))
    return (first * second).sum(axis=-1) / np.linalg.norm(first, axis=-1) / np.linalg.norm(second, axis=-1)


def require_agreement(cosines_by_feature: Mapping[str, Sequence[float]]) -> None:
    failures = []
    for name, found in cosines_by_feature.items():
        console.say(f"{name}: {len(found):,} cosines with fp32, lowest {min(found):.5f}, mean {np.mean(found):.5f}")
        if short := [place for place, cosine in enumerate(found) if not cosine >= 0.999]:
            failures.append(f"{len(short)} vectors of {name} have a cosine under 0.999, the first at {short[:10]}.")
    if failures:
        raise SystemExit(" ".join(failures))
