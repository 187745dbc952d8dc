"""Runs a run's own extractors and model in this process."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pyarrow as pa

from erc_models.config import MODALITIES
from erc_platform import mirrors
from erc_platform.calibration import calibrated
from erc_platform.corpora.dialogues import Dialogue
from erc_platform.corpora.manifest import MEDIA, Manifest
from erc_platform.errors import UserError
from erc_platform.extractors.contract import Row
from erc_platform.extractors.runtime import best_precision
from erc_platform.features.extraction import LoadedMethod
from erc_platform.features.identity import Method
from erc_platform.features.plan import in_order, shards
from erc_platform.features.tables import to_table
from erc_platform.gpu import local_device
from erc_platform.predict.inputs import read_input, require_named_files
from erc_platform.predict.speakers import Compute, choose_speakers
from erc_platform.runs import Run, runs_in
from erc_platform.sweeps.record import RECORD, WINNER
from erc_platform.training.data import padded, to_batch
from erc_platform.training.steps import probabilities

SHARD_ROWS = 64
ABOUT = pa.schema(
    {name: pa.string() for name in ("dialogue_id", "utterance_id", "speaker", "text")}
    | {"start": pa.float64(), "end": pa.float64(), "label": pa.string()}
)


class Predictor:
    """Pretrained models are loaded when an input first needs them, and kept."""

    def __init__(self, run: Run, device: str) -> None:
        self.run, self.device = run, device
        self.labels: list[str] = run.record["labels"]
        self._model = run.model().to(device)
        self._features = in_order(run.recipe.features, run.recipe.inputs.names())
        self._shapes = {shape.name: shape for shapes in run.inputs.values() for shape in shapes}
        self._loaded: dict[str, LoadedMethod] = {}

    @classmethod
    def load(cls, run: Path | str, device: str | None = None) -> Predictor:
        """From a run's folder or URI, or a sweep's for its winner. Of several seeds it takes the best on dev."""
        folder = mirrors.fetch(mirrors.mirrored(run), models=True)
        runs = runs_in(folder / WINNER if (folder / RECORD).exists() else folder)
        best = max(runs, key=lambda each: each.metrics["dev"]["weighted_f1"])
        return cls(best, device or local_device())

    def read(
        self,
        source: Path | str,
        subtitles: Path | str | None = None,
        corpus: str | None = None,
        column: Mapping[str, str] | None = None,
        encoding: str | None = None,
    ) -> Manifest:
        """The arguments are those of `erc predict`."""
        labels = [*self.labels, *self.run.recipe.ignore_labels]
        return read_input(Path(source), labels, Path(subtitles) if subtitles else None, corpus, column or {}, encoding)

    def predict(
        self,
        source: Manifest | Path | str,
        gallery: Path | str | None = None,
        advance: Callable[[int], None] = lambda rows: None,
    ) -> pa.Table:
        """A row per utterance, with `predicted`, each `p_<label>`, and the inputs that were `missing` or `cut`.

        `gallery` is a folder of photos by name, or "run" if the speakers are the people that the run was trained on.
        """
        manifest = source if isinstance(source, Manifest) else self.read(source)
        read = [modality for modality in MODALITIES if any(modality in e.reads for e in self._features.values())]
        media = [medium for medium in MEDIA if medium in read]
        require_named_files(manifest, media)
        manifest = manifest.with_digests(media)
        lacking = self._lacking(manifest)
        if lacking.keys() >= self._shapes.keys():
            raise UserError(f"{manifest.source} has no {' or '.join(read)}, and {self.run.folder} reads nothing else.")
        for name in self._features:
            if name not in lacking and name not in self._loaded:
                self._loaded[name] = LoadedMethod(
                    method := self._method(name), self.device if method.uses_gpu else "cpu"
                )
        loaded: dict[str, Compute] = {**self._loaded}
        choosers = [name for name, extractor in self._features.items() if extractor.kind == "speaker_faces"]
        if gallery and not choosers:
            raise UserError(f"{self.run.folder} does not look for the speaker's face. Leave out --gallery.")
        for name in set(choosers) - set(lacking):
            faces = self._loaded[self._features[name].upstream or ""].method
            loaded[name] = choose_speakers(self._loaded[name], faces, self.run.record["casts"], gallery, manifest)
        tables = []
        for shard in shards(manifest.dialogues, SHARD_ROWS):
            tables.append(self._predict(shard, loaded, lacking))
            advance(len(tables[-1]))
        return pa.concat_tables(tables)

    def _lacking(self, manifest: Manifest) -> dict[str, Row]:
        """The features that no row can have, so that their models are neither fetched nor loaded."""
        reasons = {medium: "no file" for medium in MEDIA if not any(u.segment(medium) for u in manifest)}
        reasons |= {} if any(u.text.strip() for u in manifest) else {"text": "no text"}
        lacking: dict[str, Row] = {}
        for name, extractor in self._features.items():
            if extractor.upstream in lacking:
                lacking[name] = lacking[extractor.upstream]
            elif reason := next(filter(None, map(reasons.get, extractor.reads)), None):
                lacking[name] = Row(status="absent", reason=reason)
        return lacking

    def _method(self, name: str) -> Method:
        extractor, trained = self._features[name], self.run.record["features"][name]
        if trained["version"] > extractor.version:
            raise UserError(
                f"{self.run.folder} was trained on version {trained['version']} of {extractor.kind} features, and this "
                f"release computes version {extractor.version}. Upgrade erc-platform."
            )
        extractor, models = extractor.as_fingerprinted(trained["settings"]), self.run.pretrained(name)
        bf16 = trained["precision"] == best_precision(self.device) == "bf16"
        return Method(name, extractor, models, "bf16" if bf16 else "fp32")

    def _predict(
        self, dialogues: Sequence[Dialogue], loaded: Mapping[str, Compute], lacking: Mapping[str, Row]
    ) -> pa.Table:
        rows: dict[str, list[list[Row]]] = {}
        for name, extractor in self._features.items():
            if name in lacking:
                rows[name] = [[lacking[name]] * len(dialogue) for dialogue in dialogues]
            else:
                rows[name] = loaded[name](dialogues, rows[extractor.upstream] if extractor.upstream else ())
        batches, by_turn = [], []
        for index, dialogue in enumerate(dialogues):
            own = {name: rows[name][index] for name in self._shapes}
            arrays = {n: padded(to_table(self._features[n], dialogue, own[n]), self._shapes[n]) for n in own}
            batches.append(to_batch(dialogue, arrays, labels=()))
            by_turn += [{name: own[name][turn] for name in own} for turn in range(len(dialogue))]
        shares = probabilities(self._model, batches, len(self.labels)).numpy()
        table = pa.Table.from_pylist([asdict(u) for dialogue in dialogues for u in dialogue], ABOUT)
        table = table.append_column("predicted", pa.array(np.array(self.labels, object)[shares.argmax(axis=1)]))
        for label, column in zip(self.labels, calibrated(shares, self.run.temperature).T, strict=True):
            table = table.append_column(f"p_{label}", pa.array(column))
        for title, usable in (("missing", False), ("cut", True)):
            notes = [
                "; ".join(
                    f"{n}: {row.reason}" for n, row in inputs.items() if row.reason and (row.status == "ok") == usable
                )
                for inputs in by_turn
            ]
            table = table.append_column(title, pa.array(notes, pa.string()))
        return table
