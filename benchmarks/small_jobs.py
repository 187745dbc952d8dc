"""Two epochs on 24 stored train rows, against the time that torch and its optimiser take to import."""

from __future__ import annotations

import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from benchmarks.measure import ERC
from erc_platform import console
from erc_platform.corpora import load_corpus
from erc_platform.corpora.manifest import SPLITS
from erc_platform.corpora.manifest_file import write_manifest

FLOOR = [sys.executable, "-c", "import torch; torch.optim.Adam([torch.nn.Parameter(torch.ones(1))])"]
REPEATS = 3


def _quickest(command: Callable[[int], list]) -> float:
    seconds = []
    for repeat in range(REPEATS):
        began = time.perf_counter()
        subprocess.run(list(map(str, command(repeat))), check=True, capture_output=True)
        seconds.append(time.perf_counter() - began)
    return min(seconds)


def run(options: Namespace, folder: Path) -> None:
    corpus = load_corpus(options.text)
    long_enough = {split: [d[:8] for d in corpus.split(split).dialogues if len(d) >= 8] for split in SPLITS}
    dialogues = (*long_enough["train"][:3], long_enough["dev"][0], long_enough["test"][0])
    write_manifest(replace(corpus, dialogues=dialogues), data := folder / "data.parquet")
    words = ["m2er-text-small", "--data", data, "--store", folder / "store", "train.epochs=2"]
    subprocess.run(list(map(str, [*ERC, "extract", *words])), check=True, capture_output=True)
    seconds = {
        "importing torch and its optimiser": _quickest(lambda n: FLOOR),
        "erc train": _quickest(lambda n: [*ERC, "train", *words, "--out", folder / f"one-{n}"]),
        "with --seeds 3": _quickest(lambda n: [*ERC, "train", *words, "--out", folder / f"three-{n}", "--seeds", 3]),
    }
    floor = next(iter(seconds.values()))
    rows = [[name, f"{own:.1f}", f"{own / floor:.2f}"] for name, own in seconds.items()]
    console.table(f"Small jobs, the quickest of {REPEATS}", ["", "s", "x the import"], rows)
