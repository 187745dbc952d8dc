"""The features that a command needs, with their models and artifacts, and the work that the store still lacks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter

from erc_platform.corpora.dialogues import Dialogue
from erc_platform.errors import UserError
from erc_platform.extractors.base import Extractor
from erc_platform.extractors.inference.runtime import Precision
from erc_platform.features.artifacts import Artifact
from erc_platform.features.spec import FeatureSpec
from erc_platform.features.store import Store
from erc_platform.plugins.registry import EXTRACTORS
from erc_platform.pretrained import Pretrained, locate, locate_base
from erc_platform.pretrained.weights import BASE


@dataclass(frozen=True)
class FeatureTask:
    spec: FeatureSpec
    todo: Sequence[Dialogue]


class FeatureGraph:
    """The wanted features and all that they read.

    A feature's folder depends on its weights. So a feature that waits for an artifact has no task until that is built,
    and nor has any feature that reads it.
    """

    def __init__(self, features: Mapping[str, Extractor], wanted: Iterable[str]) -> None:
        edges: dict[str, list[str]] = {}
        for name in (names := list(wanted)):
            edges[name] = [upstream] if (upstream := features[name].upstream) else []
            names += edges[name]
        self.extractors = {name: features[name] for name in TopologicalSorter(edges).static_order()}
        """Each comes after the one that it reads."""
        self.models: dict[str, dict[str, Pretrained]] = {name: {} for name in self.extractors}
        """By feature and field."""
        self.unbuilt: dict[str, Artifact] = {}
        """By the feature that waits for it."""
        self.tasks: dict[str, FeatureTask] = {}

    def reads(self, fields: Iterable[str]) -> list[str]:
        """Those of the manifest's `fields` that any feature reads."""
        return [field for field in fields if any(field in extractor.reads for extractor in self.extractors.values())]

    def locate_models(self, names: Iterable[str] = ()) -> None:
        """Finds or downloads the pretrained models of these features, or of all."""
        self._locate({name: self.extractors[name].models() for name in names or self.extractors})

    def _locate(self, wanted: Mapping[str, Mapping[str, str]]) -> None:
        found = locate({f"features.{n}.{field}": model for n, own in wanted.items() for field, model in own.items()})
        for name, own in wanted.items():
            self.models[name] |= {field: found[f"features.{name}.{field}"] for field in own}
            if "model" in own and (base := locate_base(f"features.{name}.model", self.models[name]["model"])):
                self.models[name][BASE] = base

    def spec(self, name: str, precision: Precision) -> FeatureSpec:
        extractor, models = self.extractors[name], self.models[name]
        source = extractor.upstream or ""
        upstream = self.tasks[source].spec if source in self.tasks else None
        paths = {field: model.path for field, model in models.items()}
        extractor = extractor.settled(paths, upstream.extractor if upstream else self.extractors.get(source))
        code = EXTRACTORS.code_digest(extractor.kind)
        return FeatureSpec(name, extractor, models, _nearest(precision, extractor.precisions(paths)), upstream, code)

    def plan(
        self, dialogues: Sequence[Dialogue], store: Store, precision: Precision | Callable[[], Precision]
    ) -> dict[str, FeatureTask]:
        """Adds a task for each feature that has none, and whose artifact the store now holds.

        `precision` is fixed, or a function that asks the hardware. In that case a feature that the store holds in full
        is used in whichever precision it has, so features from a GPU cluster serve a laptop and a rerun starts no Ray.
        """
        built = {name: address for name, each in self.unbuilt.items() if (address := store.weights(each.folder))}
        self._locate({name: {self.extractors[name].pretrained[0]: address} for name, address in built.items()})
        self.unbuilt = {name: artifact for name, artifact in self.unbuilt.items() if name not in built}
        for name, extractor in self.extractors.items():
            if name not in self.tasks and name not in self.unbuilt and extractor.upstream in (None, *self.tasks):
                self.tasks[name] = self._task(name, dialogues, store, precision)
        self.tasks = {name: self.tasks[name] for name in self.extractors if name in self.tasks}
        return self.tasks

    def _task(
        self, name: str, dialogues: Sequence[Dialogue], store: Store, precision: Precision | Callable[[], Precision]
    ) -> FeatureTask:
        extractor = self.extractors[name]
        allowed = extractor.precisions({field: model.path for field, model in self.models[name].items()})
        if not callable(precision):
            allowed = (_nearest(precision, allowed),)
        options = {p: FeatureTask(spec := self.spec(name, p), store.missing(spec, dialogues)) for p in allowed}
        if complete := [option for option in options.values() if not option.todo]:
            return complete[0]
        if extractor.rows_version != extractor.version:
            raise UserError(
                f"features.{name}.stored_version: {store.uri} lacks version {extractor.rows_version} of it for "
                f"{min(len(option.todo) for option in options.values())} dialogues, and this release computes only "
                f"version {extractor.version}. Give the store, data and settings of that time, or leave the key out."
            )
        return options[_nearest(precision(), allowed) if callable(precision) and allowed[1:] else allowed[0]]


def _nearest(wanted: Precision, possible: Sequence[Precision]) -> Precision:
    return wanted if wanted in possible else possible[-1]
