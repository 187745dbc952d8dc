"""M2ER's audio and video features, and ComParE."""

from __future__ import annotations

import time
from argparse import Namespace
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contenders import best_batch, in_pool, last_rows, planned, race
from benchmarks.measure import CORES, calling, compare, cosines, require_agreement
from benchmarks.media_scripts import RIVALS, export_networks, model_paths, vector_file
from erc_platform import console
from erc_platform.corpora import load_corpus
from erc_platform.corpora.dialogues import Utterance
from erc_platform.extractors.inference.batching import batched
from erc_platform.extractors.inference.runtime import Runtime
from erc_platform.extractors.video.tracks import EMBEDDED
from erc_platform.features.spec import FeatureSpec
from erc_platform.features.store import Store
from erc_platform.hardware.allocator import keep_freed_memory
from erc_platform.io.media import SAMPLE_RATE, read_audio, read_video

RECIPE = """
extends: m2er
features: {faces: {embedder: dlib}, speaker_faces: {gallery: null}, compare: {kind: compare}}
inputs: {text: [], audio: [spectrogram, compare]}
"""
Job = tuple[Utterance, dict[str, dict[str, Any]]]
"""A clip, and by feature its row in the product's store."""


def run(options: Namespace, folder: Path) -> None:
    (recipe := folder / "media.yaml").write_text(RECIPE)
    corpus = load_corpus(options.data)
    usable = [d for d in corpus.dialogues if all(u.video_path for u in d)]
    whole = last_rows(replace(corpus, dialogues=tuple(usable)), options.clips)
    shortest = (min(d, key=lambda u: Path(u.video_path or "").stat().st_size) for d in usable[-CORES:])
    export_networks(str(recipe), str(options.data), folder)
    costs = race(recipe, whole, replace(corpus, dialogues=tuple((u,) for u in shortest)), RIVALS, folder, options.quick)
    places = [str(recipe), str(folder / "whole" / "data.parquet"), str(folder / "whole" / "store")]
    _, jobs = _jobs(*places)
    crops = sum(len(rows["speaker_faces"]["frames"] or ()) for _, rows in jobs)
    compare(f"{len(jobs)} clips with {crops} speaker crops", costs, least := calling(floor, *places))
    console.say("\n".join(["The floor's parts, on each core:", *sorted(least.output.splitlines()[:-1])]))
    found: dict[str, list[float]] = {"face_frames": [], "spectrogram": [], "compare": []}
    for (utterance, rows), name in product(jobs, found):
        if values := rows[name]["values"]:  # A cosine for each crop.
            plain = np.load(vector_file(folder / "whole" / "scripts", utterance, name))
            found[name] += cosines(vectors := np.atleast_2d(values), plain.reshape(vectors.shape)).tolist()
    require_agreement(found)


def _jobs(recipe: str, data: str, store: str) -> tuple[dict[str, FeatureSpec], list[Job]]:
    manifest, tasks = planned(recipe, data, store)
    jobs: list[Job] = []
    for dialogue in manifest.dialogues:
        tables = {name: Store(store).read(step.spec, dialogue).to_pylist() for name, step in tasks.items()}
        jobs += [(u, {name: rows[n] for name, rows in tables.items()}) for n, u in enumerate(dialogue)]
    return {name: step.spec for name, step in tasks.items()}, jobs


def floor(recipe: str, data: str, store: str) -> None:
    """Decoding, and as many forward passes as the product needs. Prints the cores' mean time."""
    specs, jobs = _jobs(recipe, data, store)
    print(np.mean(in_pool(_floor, [(specs, jobs[core::CORES]) for core in range(CORES)])))


def _floor(specs: dict[str, FeatureSpec], jobs: list[Job]) -> float:
    import opensmile
    import torch

    from erc_platform.extractors.inference.backbones import load_timm
    from erc_platform.extractors.video.dlib_resnet import load_dlib_resnet
    from erc_platform.extractors.video.retinaface import MobileNet

    keep_freed_memory()
    smile = opensmile.Smile(opensmile.FeatureSet.ComParE_2016, opensmile.FeatureLevel.Functionals)
    began, frames = time.perf_counter(), 0
    for utterance, _ in jobs:
        segment: Any = utterance.segment("video")
        frames += sum(frame.number % 5 == 0 for frame in read_video(segment, 30))
        smile(read_audio(segment, 30), SAMPLE_RATE)
    print(f"decoding and openSMILE: {(seconds := time.perf_counter() - began):.1f} s")

    embedded = sum(np.bincount(rows["faces"]["tracks"] or [0]).clip(max=EMBEDDED).sum() for _, rows in jobs)
    crops, paths = sum(len(rows["speaker_faces"]["frames"] or ()) for _, rows in jobs), model_paths(specs["faces"])
    for name, network, shape, count in [
        ("faces", MobileNet(paths["model"]), (360, 640), frames),
        ("faces", load_dlib_resnet(paths["embedder_model"]), (150, 150), embedded),
        ("face_frames", load_timm(model_paths(specs["face_frames"])["model"]).network, (224, 224), crops),
        ("spectrogram", load_timm(model_paths(specs["spectrogram"])["model"]).network, (224, 224), len(jobs)),
    ]:
        runtime, pixels = Runtime(precision=specs[name].precision), torch.randn(16, *shape, 3).movedim(-1, 1)
        runtime.place(network)
        with runtime.inference():
            size = best_batch(lambda size: network(pixels[:size]), (1, 4, 16))  # noqa: B023
            began = time.perf_counter()
            for batch in batched(range(count), size):
                network(pixels[: len(batch)])
        seconds += (spent := time.perf_counter() - began)
        print(f"{name} {shape}: {spent:.1f} s at a batch of {size}")
    return seconds
