"""The memory of a sweep's trials on face sequences as large as all of MELD's. The values are random."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.contenders import planned
from benchmarks.measure import CORES, ERC, measured
from erc_platform import console
from erc_platform.corpora import load_corpus
from erc_platform.corpora.manifest_file import write_manifest
from erc_platform.extractors.base import Row
from erc_platform.features.store import Store

RECIPE = """
extends: m2er
features: {faces: {crop: frame}, face_frames: {input: faces}}
inputs: {text: [], audio: []}
train: {epochs: 1}
"""
MEAN_CROPS = 15
"""MELD's mean clip of 3.1 s has so many fifth frames, and the speaker is in fewer."""


def run(options: Namespace, folder: Path) -> None:
    (recipe := folder / "video.yaml").write_text(RECIPE)
    (clip := folder / "never-read.mp4").touch()
    corpus = load_corpus(options.text)
    dialogues = tuple(tuple(replace(u, video_path=str(clip)) for u in d) for d in corpus.dialogues)
    write_manifest(replace(corpus, dialogues=dialogues), data := folder / "data.parquet")
    store, random, steps = Store(str(folder / "store")), np.random.default_rng(0), 0
    manifest, tasks = planned(str(recipe), str(data), store.uri)
    for step in tasks.values():
        store.create(step.spec)
    for dialogue in manifest.dialogues:
        counts = random.gamma(2, MEAN_CROPS / 2, len(dialogue)).clip(1, 30).astype(int)
        rows = [Row({"values": random.random((count, 4096), np.float32)}) for count in counts]
        store.write(tasks["faces"].spec, dialogue, [Row()] * len(dialogue))
        store.write(tasks["face_frames"].spec, dialogue, rows)
        steps += counts.sum()
    places = ["--data", data, "--store", store.uri, "--out", folder / "sweep"]
    cost = measured([*ERC, "tune", recipe, *places, "--trials", CORES, "--seeds", 1, "compute.gpus=0"])
    row = [f"{steps * 4096 * 4 / 1e9:.1f}", CORES, f"{cost.memory:.1f}", f"{cost.seconds:.0f}"]
    console.table("A sweep on VGG16's face sequences", ["features, GB", "trials at once", "peak GB", "s"], [row])
