"""Computes one run's features in this process, as they were computed for its training."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from erc_models.config import MODALITIES
from erc_platform.corpora.dialogues import Dialogue
from erc_platform.corpora.manifest import MEDIA, Manifest
from erc_platform.errors import UserError
from erc_platform.extractors.base import Row
from erc_platform.extractors.inference.runtime import roughest_precision
from erc_platform.features.extraction import LoadedExtractor
from erc_platform.features.graph import FeatureGraph
from erc_platform.features.tables import to_table
from erc_platform.predict.silence import mask_silence
from erc_platform.predict.speakers import ComputeRows, choose_speakers
from erc_platform.runs.run import Run
from erc_platform.training.data import padded
from erc_platform.training.shared_arrays import Padded


class Extracted(NamedTuple):
    dialogue: Dialogue
    arrays: Mapping[str, Padded]
    notes: Sequence[Mapping[str, str]]
    """For each turn, the inputs that are "missing" and those that were "cut"."""

    def has_input(self) -> np.ndarray:
        """Returns [turns], false for a turn whose inputs are all masked."""
        return np.any([mask.any(axis=1) for _, mask in self.arrays.values()], axis=0)


class RunFeatures:
    """Runs that are averaged share `loaded`, so a feature that they have in common is loaded and computed once."""

    def __init__(self, run: Run, device: str, loaded: dict[str, LoadedExtractor]) -> None:
        self.run, self.device, self._loaded = run, device, loaded
        self.graph = FeatureGraph(run.recipe.features, run.recipe.inputs.names())
        self._extractors = self.graph.extractors
        self._shapes = {shape.name: shape for shapes in run.inputs.values() for shape in shapes}
        self._keys = {name: run.record["features"][name]["folder"] for name in self._extractors}

    def prepare(
        self, manifest: Manifest, gallery: Path | str | None, vectors: Mapping[str, Path | str]
    ) -> dict[str, ComputeRows | Row]:
        """By feature, what computes it for this input, or the row that all its turns get."""
        lacking = self._lacking(manifest)
        if lacking.keys() >= self._shapes.keys():
            read = " or ".join(self.graph.reads(MODALITIES))
            raise UserError(f"{manifest.source} has no {read}, and {self.run.output} reads nothing else.")
        self._use_vectors(vectors)
        loaded = {name: self.load(name) for name in self._extractors if name not in lacking}
        sources: dict[str, ComputeRows | Row] = {**loaded, **lacking}
        choosers = [name for name, extractor in self._extractors.items() if extractor.kind == "speaker_faces"]
        if gallery and not choosers:
            raise UserError(f"{self.run.output} does not look for the speaker's face. Leave out --gallery.")
        for name in set(choosers) - set(lacking):
            faces = loaded[self._extractors[name].upstream or ""].spec
            sources[name] = choose_speakers(loaded[name], faces, self.run.record["casts"], gallery, manifest)
        return sources

    def extract(
        self,
        dialogues: Sequence[Dialogue],
        sources: Mapping[str, ComputeRows | Row],
        computed: dict[str, list[list[Row]]],
    ) -> list[Extracted]:
        """`computed` has the rows that other runs have computed for these dialogues, and gains this run's."""
        for name, extractor in self._extractors.items():
            if isinstance(source := sources[name], Row):
                computed[self._keys[name]] = [[source] * len(dialogue) for dialogue in dialogues]
            elif self._keys[name] not in computed:
                upstream = computed[self._keys[extractor.upstream]] if extractor.upstream else ()
                computed[self._keys[name]] = mask_silence(extractor, dialogues, source(dialogues, upstream))
        found = []
        for index, dialogue in enumerate(dialogues):
            own = {name: computed[self._keys[name]][index] for name in self._shapes}
            arrays = {n: padded(to_table(self._extractors[n], dialogue, own[n]), self._shapes[n]) for n in own}
            notes = [_notes({name: own[name][turn] for name in own}) for turn in range(len(dialogue))]
            found.append(Extracted(dialogue, arrays, notes))
        return found

    def load(self, name: str) -> LoadedExtractor:
        extractor, trained = self._extractors[name], self.run.record["features"][name]
        if trained["version"] > extractor.version:
            raise UserError(
                f"{self.run.output} was trained on version {trained['version']} of {extractor.kind} features, and this "
                f"release computes version {extractor.version}. Upgrade erc-platform."
            )
        self._extractors[name] = extractor.as_fingerprinted(trained["settings"])
        if (key := self._keys[name]) not in self._loaded:
            self.graph.models[name] = self.run.pretrained(name)
            spec = self.graph.spec(name, "fp32" if trained["precision"] == "fp32" else roughest_precision(self.device))
            self._loaded[key] = LoadedExtractor(spec, self.device)
        return self._loaded[key]

    def _use_vectors(self, vectors: Mapping[str, Path | str]) -> None:
        """The file from training is never assumed: another corpus may use the same ids for other utterances."""
        names = [name for name, extractor in self._extractors.items() if extractor.kind == "precomputed"]
        if unknown := [name for name in vectors if name not in names]:
            raise UserError(f"--vectors {unknown[0]}: {self.run.output} has no precomputed feature of that name.")
        for name in names:
            if name not in vectors:
                raise UserError(
                    f"{self.run.output} reads precomputed vectors. Give this input's: --vectors {name}=PATH"
                )
            self._extractors[name] = self._extractors[name].model_copy(update={"path": str(vectors[name])})
            self._loaded.pop(self._keys[name], None)

    def _lacking(self, manifest: Manifest) -> dict[str, Row]:
        """The features that no row can have, so that their models are neither fetched nor loaded."""
        reasons = {medium: "no file" for medium in MEDIA if not any(u.segment(medium) for u in manifest)}
        reasons |= {} if any(u.text.strip() for u in manifest) else {"text": "no text"}
        lacking: dict[str, Row] = {}
        for name, extractor in self._extractors.items():
            if extractor.upstream in lacking:
                lacking[name] = lacking[extractor.upstream]
            elif reason := next(filter(None, map(reasons.get, extractor.reads)), None):
                lacking[name] = Row(status="absent", reason=reason)
        return lacking


def _notes(inputs: Mapping[str, Row]) -> dict[str, str]:
    return {
        title: "; ".join(f"{n}: {row.reason}" for n, row in inputs.items() if row.reason and (row.status == "ok") == ok)
        for title, ok in (("missing", False), ("cut", True))
    }
