"""roberta-base's features of MELD's text."""

from __future__ import annotations

import time
from argparse import Namespace
from dataclasses import replace
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contenders import (
    best_autocast,
    best_batch,
    export_onnx,
    in_pool,
    last_rows,
    onnx_session,
    planned,
    race,
)
from benchmarks.measure import CORES, calling, compare, cosines, require_agreement
from erc_platform import console
from erc_platform.corpora import load_corpus
from erc_platform.corpora.dialogues import Dialogue
from erc_platform.extractors.inference.batching import batched
from erc_platform.extractors.inference.runtime import Runtime
from erc_platform.features.store import Store
from erc_platform.hardware.allocator import keep_freed_memory
from erc_platform.pretrained import locate

BATCH = 32


def run(options: Namespace, folder: Path) -> None:
    (recipe := folder / "text.yaml").write_text("extends: m2er-text-small")
    corpus = last_rows(load_corpus(options.text), options.utterances)
    token = replace(corpus, dialogues=tuple(d[:1] for d in corpus.dialogues[:CORES]))
    _export(locate({"model": "FacebookAI/roberta-base"})["model"].path, folder / "text.onnx")
    rivals = {"scripts": scripts, "good script": good, "ONNX Runtime": with_onnx}
    costs = race(recipe, corpus, token, rivals, folder, options.quick)
    places = [str(recipe), str(folder / "whole" / "data.parquet"), str(folder / "whole" / "store")]
    compare(f"{sum(map(len, corpus.dialogues)):,} utterances", costs, calling(floor, *places))
    exact = np.stack([np.load(folder / "whole" / "scripts" / f"{u.dialogue_id}-{u.utterance_id}.npy") for u in corpus])
    for rival in ("good script", "ONNX Runtime"):
        lowest = cosines(np.load(folder / "whole" / rival / "all.npy"), exact).min()
        console.say(f"{rival}: the lowest cosine with fp32 is {lowest:.5f}")
    tables = Store(places[2]).read_each(planned(*places)[1]["text"].spec, corpus.dialogues)
    found = np.concatenate([table["values"].to_pylist() for table in tables])
    require_agreement({"text": cosines(found, exact).tolist()})


@cache
def _load(folder: Path) -> tuple[Any, Any]:
    from transformers import AutoModel, AutoTokenizer, logging

    logging.set_verbosity_error()
    return AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder).eval()


def scripts(recipe: str, data: str, store: str, out: str) -> None:
    """In fp32, an utterance at a time."""
    manifest, tasks = planned(recipe, data, store)
    in_pool(_script, [(tasks["text"].spec.models["model"].path, d, out) for d in manifest.dialogues])


def _script(folder: Path, dialogue: Dialogue, out: str) -> None:
    import torch

    tokenizer, network = _load(folder)
    for u in dialogue:
        with torch.no_grad():
            layers = network(**tokenizer(u.text, return_tensors="pt"), output_hidden_states=True).hidden_states
        np.save(f"{out}/{u.dialogue_id}-{u.utterance_id}.npy", torch.cat(layers[-4:]).mean(dim=(0, 1)).numpy())


def _pooling(folder: Path) -> Any:
    import torch

    class Pooled(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = _load(folder)[1]

        def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
            layers = self.network(input_ids=ids, attention_mask=mask, output_hidden_states=True).hidden_states
            return (sum(layers[-4:]) * mask[..., None]).sum(dim=1) / (4 * mask.sum(dim=1, keepdim=True))

    return Pooled()


def _export(folder: Path, path: Path) -> None:
    example = _load(folder)[0](["Hi.", "How are you?"], padding=True, return_tensors="pt")
    export_onnx(_pooling(folder), {"ids": example["input_ids"], "mask": example["attention_mask"]}, path, (0, 1))
    _load.cache_clear()


def good(recipe: str, data: str, store: str, out: str, onnx: Path | None = None) -> None:
    """Batches of the whole corpus sorted by their tokens, in the hardware's best precision."""
    from tokenizers import Tokenizer

    manifest, tasks = planned(recipe, data, store)
    folder = tasks["text"].spec.models["model"].path
    encoded = Tokenizer.from_file(str(folder / "tokenizer.json")).encode_batch([u.text for u in manifest])
    order = np.argsort([-len(each) for each in encoded])
    vectors = in_pool(_good, [(folder, onnx, [encoded[n].ids for n in batch]) for batch in batched(order, BATCH)])
    np.save(f"{out}/all.npy", np.concatenate(vectors)[order.argsort()])


def with_onnx(recipe: str, data: str, store: str, out: str) -> None:
    """The same, with a model that was exported beforehand."""
    good(recipe, data, store, out, Path(recipe).with_suffix(".onnx"))


@cache
def _batch_encoder(folder: Path, onnx: Path | None) -> Any:
    if not onnx:
        return _pooling(folder)
    session = onnx_session(onnx)
    return lambda *inputs: session(*inputs)[0]


def _good(folder: Path, onnx: Path | None, rows: list[list[int]]) -> np.ndarray:
    import torch

    encode = _batch_encoder(folder, onnx)
    ids = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), batch_first=True, padding_value=1)
    with torch.inference_mode(), best_autocast():
        return encode(ids, (ids != 1).long()).float().numpy()


def floor(recipe: str, data: str, store: str) -> None:
    """Each distinct text once, with no padding. Prints the cores' mean time."""
    manifest, tasks = planned(recipe, data, store)
    spec, texts = tasks["text"].spec, sorted({u.text for u in manifest})
    print(np.mean(in_pool(_floor, [(spec, texts[core::CORES]) for core in range(CORES)])))


def _floor(spec: Any, texts: list[str]) -> float:
    import torch

    keep_freed_memory()
    tokenizer, network = _load(spec.models["model"].path)
    spec.extractor.place(network, Runtime(precision=spec.precision))
    rows = sorted(tokenizer(texts)["input_ids"], key=len)
    with torch.inference_mode():
        tokens = 16 * best_batch(lambda size: network(torch.full((size, 16), 9)), (16, 32, 64, 128))
        batches = [
            torch.tensor(b) for length, group in groupby(rows, len) for b in batched(group, max(tokens // length, 1))
        ]
        began = time.perf_counter()
        for batch in batches:
            network(batch)
    return time.perf_counter() - began
