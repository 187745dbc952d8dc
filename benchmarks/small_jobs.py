"""Two epochs on 24 stored train rows, and a cold prediction for two lines, each against a plain script's start."""

from __future__ import annotations

import subprocess
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from benchmarks.measure import ERC, quickest
from erc_platform import console
from erc_platform.corpora import load_corpus
from erc_platform.corpora.manifest import SPLITS
from erc_platform.corpora.manifest_file import write_manifest
from erc_platform.pretrained import locate

FLOOR = [sys.executable, "-c", "import torch; torch.optim.Adam([torch.nn.Parameter(torch.ones(1))])"]
PLAIN_ENCODER = """
import sys, torch
from transformers import AutoModel, AutoTokenizer
tokenizer, network = AutoTokenizer.from_pretrained(sys.argv[1]), AutoModel.from_pretrained(sys.argv[1])
with torch.inference_mode():
    network(**tokenizer(["Where were you?", "Stuck on the bus again."], padding=True, return_tensors="pt"))
"""
REPEATS = 3


def run(options: Namespace, folder: Path) -> None:
    corpus = load_corpus(options.text)
    long_enough = {split: [d[:8] for d in corpus.split(split).dialogues if len(d) >= 8] for split in SPLITS}
    dialogues = (*long_enough["train"][:3], long_enough["dev"][0], long_enough["test"][0])
    write_manifest(replace(corpus, dialogues=dialogues), data := folder / "data.parquet")
    words = ["m2er-text-small", "--data", data, "--store", folder / "store", "train.epochs=2"]
    subprocess.run(list(map(str, [*ERC, "extract", *words])), check=True, capture_output=True)
    train = [*ERC, "train", *words, "--out"]
    seconds = {
        "importing torch and its optimiser": quickest([FLOOR] * REPEATS),
        "erc train": quickest([*train, folder / f"one-{n}"] for n in range(REPEATS)),
        "with --seeds 3": quickest([*train, folder / f"three-{n}", "--seeds", 3] for n in range(REPEATS)),
    }
    _show(seconds)
    (lines := folder / "lines.csv").write_text(
        "dialogue_id,speaker,text\n1,A,Where were you?\n1,B,Stuck on the bus again."
    )
    plain = [sys.executable, "-c", PLAIN_ENCODER, locate({"model": "FacebookAI/roberta-base"})["model"].path]
    predict = [*ERC, "predict", folder / "one-0", lines]
    _show(
        {
            "running roberta-base in Transformers": quickest([plain] * REPEATS),
            "erc predict": quickest([predict] * REPEATS),
        }
    )


def _show(seconds: dict[str, float]) -> None:
    floor = next(iter(seconds.values()))
    rows = [[name, f"{own:.1f}", f"{own / floor:.2f}"] for name, own in seconds.items()]
    console.table(f"Small jobs, the quickest of {REPEATS}", ["", "s", "x the first"], rows)
