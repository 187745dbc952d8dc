"""The product with and without Ray, and what the comparisons of extraction share."""

from __future__ import annotations

import timeit
from collections.abc import Callable, Iterable, Sequence
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmarks.measure import CORES, ERC, Cost, calling, measured
from erc_platform.allocator import keep_freed_memory
from erc_platform.corpora import load_corpus
from erc_platform.corpora.manifest import MEDIA, Manifest
from erc_platform.corpora.manifest_file import write_manifest
from erc_platform.extractors.runtime import best_precision
from erc_platform.features.chains import Shard, chains
from erc_platform.features.extraction import ShardWriter
from erc_platform.features.identity import Method
from erc_platform.features.plan import Pass, in_order, model_names, plan
from erc_platform.features.store import Store
from erc_platform.pretrained import locate
from erc_platform.recipe import load_recipe


def in_pool(work: Callable[..., Any], items: Iterable[tuple]) -> list[Any]:
    with get_context("spawn").Pool(CORES) as pool:
        results = pool.starmap(work, items, chunksize=1)
        pool.close()
        pool.join()
    return results


def planned(recipe: str, data: str, store: str) -> tuple[Manifest, dict[str, Pass]]:
    settings, manifest = load_recipe(recipe), load_corpus(data).with_digests(MEDIA)
    features = in_order(settings.features, settings.inputs.names())
    passes = plan(features, locate(model_names(features)), manifest.dialogues, Store(store), best_precision("cpu"))
    return manifest, {step.method.name: step for step in passes}


def without_ray(recipe: str, data: str, store: str) -> None:
    passes = list(planned(recipe, data, store)[1].values())
    for step in passes:
        Store(store).create(step.method)
    in_pool(_write, [(c.methods, shard, store) for c in chains(passes) for shard in c.shards(CORES, on_gpu=False)])


_writers: dict[str, ShardWriter] = {}


def _write(methods: Sequence[Method], shard: Shard, store: str) -> None:
    keep_freed_memory()
    for method, dialogues in ((methods[place], dialogues) for place, dialogues in shard):
        _writers.setdefault(method.folder, ShardWriter(method, Store(store)))(dialogues)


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
