"""An epoch of SSEAN-Multi on MELD's train dialogues, with random features of the real sizes."""

from __future__ import annotations

import time
from argparse import Namespace
from pathlib import Path

import numpy as np
import torch

from benchmarks.measure import CORES
from erc_models.batch import Batch
from erc_models.config import FeatureShape
from erc_platform import console
from erc_platform.corpora import load_corpus
from erc_platform.hardware.allocator import keep_freed_memory
from erc_platform.recipe import load_recipe
from erc_platform.training.classifier import ClassifierTrainer
from erc_platform.training.data import to_batch
from erc_platform.training.steps import backward

SIZES = {"text": (1, 1024), "audio": (1, 6373), "video": (1, 512), "knowledge": (6, 1024)}


def _one_at_a_time(fit: ClassifierTrainer, dialogues: list[Batch]) -> float:
    """The same update, from a backward pass for each dialogue."""
    fit.model.zero_grad()
    rows, total = sum(len(dialogue.labels) for dialogue in dialogues), 0.0
    for dialogue in dialogues:
        loss = fit.objective(fit.model(dialogue), dialogue.labels) / rows
        loss.backward()
        total += loss.item()
    return total


def _batched(fit: ClassifierTrainer, dialogues: list[Batch]) -> float:
    return backward(fit.model, dialogues, fit.objective)


def run(options: Namespace, folder: Path) -> None:
    keep_freed_memory()
    torch.set_num_threads(CORES)
    corpus, random = load_corpus(options.text).split("train"), np.random.default_rng(0)
    train = [
        to_batch(
            d,
            {
                n: (random.standard_normal((len(d), *s), np.float32), np.ones((len(d), s[0]), bool))
                for n, s in SIZES.items()
            },
            corpus.targets,
        )
        for d in corpus.dialogues
    ]
    inputs = {name: [FeatureShape(name, size, steps > 1)] for name, (steps, size) in SIZES.items()}
    rows, seconds = [], []
    for name, step in (("a dialogue at a time", _one_at_a_time), ("erc", _batched)):
        fit = ClassifierTrainer(load_recipe("ssean"), inputs, corpus.targets, train, train[:1])
        batches = fit.batches(np.random.default_rng(0))
        fit.model.eval()  # Without dropout, the two must have the same loss.
        loss = step(fit, batches[0])
        fit.model.train()
        began = time.perf_counter()
        for batch in batches:
            step(fit, batch)
            fit.optimizer.step()
        seconds.append(time.perf_counter() - began)
        rows.append([name, f"{seconds[-1]:.1f}", f"{seconds[0] / seconds[-1]:.2f}", f"{loss:.5f}"])
    console.table(f"An SSEAN epoch, on {CORES} cores", ["", "s", "x the loop", "first loss"], rows)
    if abs(float(rows[0][3]) - float(rows[1][3])) > 1e-4:
        raise SystemExit("The losses do not agree.")
