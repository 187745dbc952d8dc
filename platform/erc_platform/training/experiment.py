"""Everything that decides a training run's result."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from erc_models.config import FeatureShape, Inputs
from erc_platform.corpora.manifest import Manifest
from erc_platform.extractors.base import SEQUENCE
from erc_platform.features.spec import FeatureSpec
from erc_platform.features.store import Store
from erc_platform.io.digests import digest
from erc_platform.io.fingerprints import hashed_settings
from erc_platform.plugins.registry import MODELS
from erc_platform.recipe import Recipe


@dataclass(frozen=True)
class Experiment:
    recipe: Recipe
    manifest: Manifest
    store: Store
    specs: Mapping[str, FeatureSpec]

    @cached_property
    def data_identity(self) -> str:
        specs = {name: self.specs[name] for name in self.recipe.inputs.names()}
        parts = [
            self.manifest.labels,
            ([u.split, u.dialogue_id, u.utterance_id, u.speaker, u.label] for u in self.manifest),
            {name: [m.folder, list(map(m.stem, self.manifest.dialogues))] for name, m in specs.items()},
            *[self.manifest.task] * (self.manifest.task != "classes"),
        ]
        return digest(iter(parts))

    @property
    def identity(self) -> str:
        """Equal for two runs only if either may stand for, or resume, the other."""
        settings = {part: hashed_settings(getattr(self.recipe, part)) for part in ("inputs", "model", "train")}
        return digest([{**settings, **MODELS.code_digest(self.recipe.model.kind)}, self.data_identity])

    def with_recipe(self, recipe: Recipe) -> Experiment:
        """For a recipe with the same inputs. It keeps the data's identity, which is slow to compute."""
        other = replace(self, recipe=recipe)
        vars(other).update(data_identity=self.data_identity)
        return other

    def without_test(self) -> Experiment:
        """What training workers and trials are given, so that no choice can depend on the test split."""
        return replace(self, manifest=self.manifest.without_test())

    @cached_property
    def shapes(self) -> dict[str, FeatureShape]:
        """From each feature's first stored value."""
        shapes = {}
        for name in self.recipe.inputs.names():
            spec = self.specs[name]
            columns = (self.store.read(spec, d, ["values"])["values"].drop_null() for d in self.manifest.dialogues)
            value = next(column[0] for column in columns if len(column))
            sequence = spec.extractor.columns["values"] == SEQUENCE
            shapes[name] = FeatureShape(name, len(value[0] if sequence else value), sequence)
        return shapes

    @property
    def inputs(self) -> Inputs:
        return {role: [self.shapes[name] for name in names] for role, names in self.recipe.inputs if names}
