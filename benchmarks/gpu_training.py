"""Seconds and GPU memory for an epoch on a made-up corpus of MELD's size, with random features and weights."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from benchmarks.architectures import qwen3, roberta_large, words
from erc_models.batch import Batch
from erc_models.config import FeatureShape
from erc_platform import console
from erc_platform.corpora import load_corpus
from erc_platform.corpora.fake import write_meld
from erc_platform.corpora.manifest import Manifest
from erc_platform.corpora.meld import LABELS
from erc_platform.hardware.gpu import release_memory
from erc_platform.pretrained import locate
from erc_platform.recipe import load_recipe
from erc_platform.training.classifier import ClassifierTrainer
from erc_platform.training.data import to_batch
from erc_platform.training.encoder import EncoderTrainer
from erc_platform.training.encoder_job import EncoderJob
from erc_platform.training.trainer import Trainer

DIALOGUES = {"train": 1038, "dev": 114, "test": 1}
CROPS = 30
SIZES = {
    "ssean": {"text": (1, 1024), "audio": (1, 6373), "video": (1, 512), "knowledge": (6, 1024)},
    "m2er": {"text": (1, 1792), "audio": (1, 1024), "video": (CROPS, 4096)},
}


def _corpus(folder: Path, most_dialogues: int) -> Manifest:
    random = np.random.default_rng(0)

    def turn() -> tuple[str, str, str]:
        return str(random.choice(list("ABC"))), words(int(random.integers(2**32))).text, str(random.choice(LABELS))

    counts = {split: min(count, most_dialogues) for split, count in DIALOGUES.items()}
    write_meld(folder, {s: [[turn() for _ in range(n)] for n in random.integers(1, 19, c)] for s, c in counts.items()})
    return load_corpus(folder)


def _classifier(name: str, corpus: Manifest, device: str) -> Trainer:
    random, sizes = np.random.default_rng(0), SIZES[name]
    values = {role: random.standard_normal((18, *shape), np.float32) for role, shape in sizes.items()}

    def feature(role: str, turns: int) -> tuple[np.ndarray, np.ndarray]:
        steps = sizes[role][0]
        lengths = random.gamma(2, CROPS / 4, turns) if steps == CROPS else np.full(turns, steps)
        return values[role][:turns], np.arange(steps) < lengths[:, None]

    def batches(split: str) -> list[Batch]:
        return [
            to_batch(d, {r: feature(r, len(d)) for r in sizes}, corpus.targets) for d in corpus.split(split).dialogues
        ]

    inputs = {role: [FeatureShape(role, size, steps > 1)] for role, (steps, size) in sizes.items()}
    return ClassifierTrainer(load_recipe(name), inputs, corpus.targets, batches("train"), batches("dev"), device)


def _encoder(name: str, model: Path, corpus: Manifest, device: str, *settings: str) -> Trainer:
    return EncoderTrainer(
        EncoderJob.of(load_recipe(name, settings), "text", locate({"text": str(model)})["text"], corpus), device
    )


def _loops(folder: Path, corpus: Manifest, device: str) -> Iterator[tuple[str, Callable[[], Trainer]]]:
    yield from ((name, partial(_classifier, name, corpus, device)) for name in SIZES)
    roberta_large(model := folder / "roberta")
    yield from (
        (f"{name}'s RoBERTa-large", partial(_encoder, name, model, corpus, device)) for name in ("ssean", "best")
    )
    if not find_spec("peft"):
        console.say("LoRA is left out, since the extra `llm` is not installed.")
        return
    qwen3(model := folder / "qwen3")
    yield (
        "llm's LoRA on Qwen3-0.6B",
        partial(_encoder, "llm", model, corpus, device, "finetune.text={batch_tokens: 700, lora: {four_bit: false}}"),
    )


def run(folder: Path, device: str) -> None:
    on_gpu, rows = device == "cuda", []
    corpus = _corpus(folder / "corpus", DIALOGUES["train"] if on_gpu else 1)
    for name, build in _loops(folder, corpus, device):
        release_memory(device)
        if on_gpu:
            torch.cuda.reset_peak_memory_stats()
        loop = build()
        began = time.perf_counter()
        loop.run_epoch()
        seconds = time.perf_counter() - began
        rows.append([name, f"{seconds:.1f}", f"{torch.cuda.max_memory_allocated() / 1e9:.1f}" if on_gpu else ""])
        del loop
    title = f"A first epoch on {len(list(corpus.split('train'))):,} rows, with the dev score"
    console.table(title, ["", "s", "peak GB of tensors"], rows)
