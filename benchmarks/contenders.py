"""The product with and without Ray, and what the comparisons of extraction share."""

from __future__ import annotations

import timeit
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmarks.measure import CORES, ERC, Cost, calling, measured
from erc_platform.corpora import load_corpus
from erc_platform.corpora.dialogues import shards
from erc_platform.corpora.manifest import MEDIA, Manifest
from erc_platform.corpora.manifest_file import write_manifest
from erc_platform.extractors.inference.runtime import best_precision, roughest_precision
from erc_platform.features.extraction import GroupWriter
from erc_platform.features.graph import FeatureGraph, FeatureTask
from erc_platform.features.spec import FeatureSpec
from erc_platform.features.store import Store
from erc_platform.features.task_groups import Shard, task_groups
from erc_platform.hardware.allocator import keep_freed_memory
from erc_platform.io.digests import hash_here
from erc_platform.recipe import load_recipe

Rival = Callable[[str, str, str, str], None]
"""Takes the recipe, the manifest, the product's store and a folder for its own files."""


def in_pool(work: Callable[..., Any], items: Iterable[tuple]) -> list[Any]:
    with get_context("spawn").Pool(CORES) as pool:
        results = pool.starmap(work, items, chunksize=1)
        pool.close()
        pool.join()
    return results


def last_rows(corpus: Manifest, rows: int) -> Manifest:
    """Whole dialogues from the corpus's end, with about so many rows."""
    return replace(corpus, dialogues=tuple(shards(corpus.dialogues[::-1], rows)[0]))


def planned(recipe: str, data: str, store: str) -> tuple[Manifest, dict[str, FeatureTask]]:
    settings, manifest = load_recipe(recipe), load_corpus(data).with_digests(MEDIA)
    graph = FeatureGraph(settings.features, settings.inputs.names())
    graph.locate_models()
    return manifest, graph.plan(manifest.dialogues, Store(store), roughest_precision("cpu"))


def without_ray(recipe: str, data: str, store: str) -> None:
    tasks = list(planned(recipe, data, store)[1].values())
    for step in tasks:
        Store(store).create(step.spec)
    in_pool(_write, [(c.specs, shard, store) for c in task_groups(tasks) for shard in c.shards(CORES, on_gpu=False)])


_writers: dict[str, GroupWriter] = {}


def _write(specs: Sequence[FeatureSpec], shard: Shard, store: str) -> None:
    keep_freed_memory()
    _writers.setdefault(specs[0].folder, GroupWriter(specs, Store(store)))(shard)


def race(
    recipe: Path, whole: Manifest, token: Manifest, rivals: Mapping[str, Rival], folder: Path, quick: bool
) -> dict[str, tuple[Cost, Cost]]:
    """The first rival is the usual script, which leaves the allocator as it is.

    Unless `quick`, a start is the better of two runs, since a slow one would flatter the time once started.
    Leaves the whole input's manifest and store in `folder/whole`, and each rival's files under its name there.
    """
    costs: dict[str, list[Cost]] = {name: [] for name in (*rivals, "no Ray", "erc")}
    starts = ["token"] if quick else ["token", "again"]
    for name, manifest in (dict.fromkeys(starts, token) | {"whole": whole}).items():
        here = folder / name
        write_manifest(manifest, data := here / "data.parquet")
        for task in planned(str(recipe), str(data), str(here / "store"))[1].values():
            for model in task.spec.models.values():  # Downloads, digests and cold disks are in nobody's time.
                hash_here([file for file in [model.path, *model.path.glob("*")] if file.is_file()])
        costs["erc"].append(
            measured([*ERC, "extract", recipe, "--data", data, "--store", here / "store", "compute.gpus=0"])
        )
        costs["no Ray"].append(calling(without_ray, recipe, data, here / "plain"))
        for place, (title, rival) in enumerate(rivals.items()):
            (here / title).mkdir()
            costs[title].append(calling(rival, recipe, data, here / "store", here / title, tuned=place > 0))
    return {name: (own[-1], min(own[:-1], key=lambda cost: cost.seconds)) for name, own in costs.items()}


def best_autocast() -> Any:
    import torch

    return torch.autocast("cpu", torch.bfloat16, enabled=best_precision("cpu") == "bf16")


def export_onnx(network: Any, examples: Mapping[str, Any], path: Path, free_axes: Sequence[int] = (0,)) -> None:
    import torch

    with warnings.catch_warnings(action="ignore"):
        axes = {name: list(free_axes) for name in examples}
        arguments = tuple(examples.values())
        torch.onnx.export(network.eval(), arguments, path, input_names=[*examples], dynamic_axes=axes, dynamo=False)


def onnx_session(path: Path) -> Callable[..., list[Any]]:
    """From tensors to tensors, on one thread."""
    import onnxruntime
    import torch

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def run(*inputs: torch.Tensor) -> list[torch.Tensor]:
        named = {slot.name: own.contiguous().numpy() for slot, own in zip(session.get_inputs(), inputs, strict=True)}
        return list(map(torch.from_numpy, session.run(None, named)))

    return run


def best_batch(forward: Callable[[int], object], sizes: Sequence[int]) -> int:
    """The size at which an item is quickest."""

    def seconds(size: int) -> float:
        return min(timeit.repeat(lambda: forward(size), number=1, repeat=4)) / size

    return min(sizes, key=seconds)
