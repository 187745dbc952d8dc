"""Decides which features are needed, in what order and precision, and which dialogues each still lacks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import get_args

from erc_platform.corpora.dialogues import Dialogue
from erc_platform.errors import UserError
from erc_platform.extractors.contract import Extractor
from erc_platform.extractors.runtime import Precision
from erc_platform.features.identity import Method
from erc_platform.features.store import Store
from erc_platform.pretrained import Pretrained


@dataclass(frozen=True)
class Pass:
    method: Method
    todo: Sequence[Dialogue]


def in_order(features: Mapping[str, Extractor], wanted: Iterable[str]) -> dict[str, Extractor]:
    """The wanted features and all that they read, each after its input."""
    graph: dict[str, list[str]] = {}
    names = list(wanted)
    for name in names:
        graph[name] = [upstream] if (upstream := features[name].upstream) else []
        names += graph[name]
    return {name: features[name] for name in TopologicalSorter(graph).static_order()}


def model_names(features: Mapping[str, Extractor]) -> dict[str, str]:
    """The pretrained models that the features need, by recipe key."""
    return {f"features.{name}.{field}": model for name, e in features.items() for field, model in e.models().items()}


def own_models(name: str, extractor: Extractor, models: Mapping[str, Pretrained]) -> dict[str, Pretrained]:
    """One feature's among `models`, by its field."""
    return {field: models[key] for field in extractor.pretrained if (key := f"features.{name}.{field}") in models}


def plan(
    features: Mapping[str, Extractor],
    models: Mapping[str, Pretrained],
    dialogues: Sequence[Dialogue],
    store: Store,
    precision: Precision | Callable[[], Precision],
) -> list[Pass]:
    """A pass for each of the ordered features.

    `precision` is fixed, or a function that asks the hardware. In that case a feature that the store holds in full
    is used in whichever precision it has, so features from a GPU cluster serve a laptop and a rerun starts no Ray.
    """
    passes: dict[str, Pass] = {}
    for name, extractor in features.items():
        own = own_models(name, extractor, models)
        upstream = passes[extractor.upstream].method if extractor.upstream else None
        source = upstream.extractor if upstream else None
        extractor = extractor.settled({field: model.path for field, model in own.items()}, source)
        allowed = ("fp32",) if not extractor.uses_bf16 else get_args(Precision) if callable(precision) else (precision,)
        methods = {p: Method(name, extractor, own, p, upstream) for p in allowed}
        options = {p: Pass(method, store.missing(method, dialogues)) for p, method in methods.items()}
        if complete := [option for option in options.values() if not option.todo]:
            passes[name] = complete[0]
        elif extractor.rows_version != extractor.version:
            raise UserError(
                f"features.{name}.stored_version: {store.uri} lacks version {extractor.rows_version} of it for "
                f"{min(len(option.todo) for option in options.values())} dialogues, and this release computes only "
                f"version {extractor.version}. Give the store, data and settings of that time, or leave the key out."
            )
        else:
            passes[name] = options[precision() if callable(precision) and len(options) > 1 else allowed[0]]
    return list(passes.values())


def shards(dialogues: Sequence[Dialogue], rows: int) -> list[list[Dialogue]]:
    """Whole dialogues, in groups of at least `rows` utterances but for the last."""
    groups: list[list[Dialogue]] = []
    count = rows
    for dialogue in dialogues:
        if count >= rows:
            groups.append([])
            count = 0
        groups[-1].append(dialogue)
        count += len(dialogue)
    return groups
