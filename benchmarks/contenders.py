"""The product with and without Ray, and what the comparisons of extraction share."""

from __future__ import annotations

import timeit
from collections.abc import Callable, Iterable, Sequence
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmarks.measure import CORES, ERC, Cost, calling, measured
from erc_platform.corpora import load_corpus
from erc_platform.corpora.manifest import MEDIA, Manifest
from erc_platform.corpora.manifest_file import write_manifest
from erc_platform.extractors.inference.runtime import best_precision
from erc_platform.features.extraction import GroupWriter
from erc_platform.features.graph import FeatureGraph, FeatureTask
from erc_platform.features.spec import FeatureSpec
from erc_platform.features.store import Store
from erc_platform.features.task_groups import Shard, task_groups
from erc_platform.hardware.allocator import keep_freed_memory
from erc_platform.recipe import load_recipe


def in_pool(work: Callable[..., Any], items: Iterable[tuple]) -> list[Any]:
    with get_context("spawn").Pool(CORES) as pool:
        results = pool.starmap(work, items, chunksize=1)
        pool.close()
        pool.join()
    return results


def planned(recipe: str, data: str, store: str) -> tuple[Manifest, dict[str, FeatureTask]]:
    settings, manifest = load_recipe(recipe), load_corpus(data).with_digests(MEDIA)
    graph = FeatureGraph(settings.features, settings.inputs.names())
    graph.locate_models()
    return manifest, graph.plan(manifest.dialogues, Store(store), best_precision("cpu"))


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
    recipe: Path, whole: Manifest, token: Manifest, scripts: Callable[[str, str, str, str], None], folder: Path
) -> dict[str, tuple[Cost, Cost]]:
    """Leaves the whole input's manifest, store and scripts' files in `folder/whole`."""
    costs: dict[str, list[Cost]] = {"scripts": [], "no Ray": [], "erc": []}
    for name, manifest in (("whole", whole), ("token", token)):
        here = folder / name
        write_manifest(manifest, data := here / "data.parquet")
        planned(str(recipe), str(data), str(here / "store"))  # Downloads and digests are in nobody's time.
        costs["erc"].append(
            measured([*ERC, "extract", recipe, "--data", data, "--store", here / "store", "compute.gpus=0"])
        )
        costs["no Ray"].append(calling(without_ray, recipe, data, here / "plain"))
        (here / "scripts").mkdir()
        costs["scripts"].append(calling(scripts, recipe, data, here / "store", here / "scripts"))
    return {name: (whole_cost, start) for name, (whole_cost, start) in costs.items()}


def best_batch(forward: Callable[[int], object], sizes: Sequence[int]) -> int:
    """The size at which an item is quickest."""

    def seconds(size: int) -> float:
        return min(timeit.repeat(lambda: forward(size), number=1, repeat=4)) / size

    return min(sizes, key=seconds)
