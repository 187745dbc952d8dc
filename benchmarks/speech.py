"""`speech` on EmoDB, against Transformers' Whisper encoder with its padding, and against an unpadded loop."""

from __future__ import annotations

import time
from argparse import Namespace
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contenders import best_autocast, in_pool, planned, race
from benchmarks.measure import CORES, calling, compare, cosines, require_agreement
from erc_platform import console
from erc_platform.corpora import load_corpus
from erc_platform.features.store import Store
from erc_platform.io.media import SAMPLE_RATE

PADDED_CLIPS = 3
"""For each core. Every clip is padded to 30 s and so costs the same, and the whole is worked out from these."""


def run(options: Namespace, folder: Path) -> None:
    (recipe := folder / "speech.yaml").write_text("extends: speech")
    corpus = load_corpus(options.corpora / "emodb" / "emodb.csv")
    whole = replace(corpus, dialogues=corpus.dialogues[:: max(len(corpus.dialogues) // options.clips, 1)])
    token = replace(corpus, dialogues=corpus.dialogues[:CORES])
    # The first rival keeps the usual allocator, so the loop runs in both ways.
    costs = race(recipe, whole, token, {"loop": unpadded, "loop, our allocator": unpadded}, folder, options.quick)
    compare(f"{len(whole.dialogues)} clips of EmoDB", costs)
    places = [str(recipe), str(folder / "whole" / "data.parquet"), str(folder / "whole" / "store")]
    seconds = float(calling(padded, *places).output) * len(whole.dialogues) / CORES
    ours = costs["erc"][0].seconds - costs["erc"][1].seconds
    console.say(
        f"With its padding, Transformers would take {seconds:.0f} s once started: {seconds / ours:.1f} times erc."
    )
    manifest, tasks = planned(*places)
    found = [
        table["values"][0].as_py() for table in Store(places[2]).read_each(tasks["speech"].spec, manifest.dialogues)
    ]
    require_agreement({"speech": cosines(np.array(found), np.load(folder / "whole" / "loop" / "all.npy")).tolist()})


def _clips(recipe: str, data: str, store: str) -> list[tuple[Path, str | None]]:
    manifest, tasks = planned(recipe, data, store)
    return [(tasks["speech"].spec.models["model"].path, u.audio_path) for u in manifest]


@cache
def _load(folder: Path) -> tuple[Any, Any]:
    from transformers import AutoFeatureExtractor, AutoModel

    return AutoFeatureExtractor.from_pretrained(folder), AutoModel.from_pretrained(folder).encoder.eval()


def _mels(folder: Path, path: str, padding: str) -> Any:
    import soundfile

    sound = soundfile.read(path, dtype="float32")[0]
    return _load(folder)[0](sound, sampling_rate=SAMPLE_RATE, padding=padding, return_tensors="pt")["input_features"]


def unpadded(recipe: str, data: str, store: str, out: str) -> None:
    """A clip at a time at its real length, in the hardware's best precision."""
    np.save(f"{out}/all.npy", in_pool(_unpadded, _clips(recipe, data, store)))


def _unpadded(folder: Path, path: str) -> np.ndarray:
    import torch
    from torch.nn.functional import gelu

    encoder, mels = _load(folder)[1], _mels(folder, path, "longest")
    with torch.inference_mode(), best_autocast():
        frames = gelu(encoder.conv2(gelu(encoder.conv1(mels)))).transpose(1, 2)
        states = [frames + encoder.embed_positions.weight[: frames.shape[1]]]
        for layer in encoder.layers:
            states.append(layer(states[-1], None))
        states[-1] = encoder.layer_norm(states[-1])
    return np.concatenate(
        [own for state in states for own in (state[0].float().mean(0), state[0].float().std(0, False))]
    )


def padded(recipe: str, data: str, store: str) -> None:
    """Prints the seconds that one core takes for a clip."""
    print(np.mean(in_pool(_padded, _clips(recipe, data, store)[: PADDED_CLIPS * CORES])))


def _padded(folder: Path, path: str) -> float:
    import torch

    encoder, began = _load(folder)[1], time.perf_counter()
    mels = _mels(folder, path, "max_length")
    with torch.inference_mode(), best_autocast():
        encoder(mels, output_hidden_states=True)
    return time.perf_counter() - began
