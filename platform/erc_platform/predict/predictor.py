"""Runs a run's own extractors and model in this process."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from erc_models.config import MODALITIES
from erc_platform.corpora.dialogues import Dialogue, shards
from erc_platform.corpora.manifest import MEDIA, Manifest
from erc_platform.corpora.targets import Targets
from erc_platform.errors import UserError
from erc_platform.extractors.base import Row
from erc_platform.extractors.inference.runtime import best_precision
from erc_platform.features.extraction import LoadedExtractor
from erc_platform.features.graph import FeatureGraph
from erc_platform.features.spec import FeatureSpec
from erc_platform.features.tables import to_table
from erc_platform.hardware.gpu import local_device
from erc_platform.predict.inputs import read_input, require_named_files
from erc_platform.predict.speakers import ComputeRows, choose_speakers
from erc_platform.process_state import restoring
from erc_platform.runs.opening import open_result
from erc_platform.runs.run import Run
from erc_platform.runs.sweep import best_run
from erc_platform.training.centring import Centres, require_speakers
from erc_platform.training.data import padded, to_batch
from erc_platform.training.shared_arrays import Padded
from erc_platform.training.steps import outputs

SHARD_ROWS = 64
ABOUT = pa.schema(
    {name: pa.string() for name in ("dialogue_id", "utterance_id", "speaker", "text")}
    | {"start": pa.float64(), "end": pa.float64(), "label": pa.string()}
)


class Extracted(NamedTuple):
    dialogue: Dialogue
    arrays: Mapping[str, Padded]
    notes: Sequence[Mapping[str, str]]
    """For each turn, the inputs that are "missing" and those that were "cut"."""


class Predictor:
    """Labels new conversations with a trained run, in this process. It needs neither Ray nor the store.

    Pretrained models are loaded when an input first needs them, and kept.

    Example:
        >>> predictor = erc.Predictor.load("runs/a")
        >>> predictor.predict(frame).to_pandas()
    """

    def __init__(self, run: Run, device: str, allow_changed_plugins: bool = False) -> None:
        self.run, self.device = run, device
        self.labels: list[str] = run.record["labels"]
        self._graph = FeatureGraph(run.recipe.features, run.recipe.inputs.names())
        if not allow_changed_plugins:
            run.require_same_plugins()
        self._model = run.model().to(device)
        self._features = self._graph.extractors
        self._shapes = {shape.name: shape for shapes in run.inputs.values() for shape in shapes}
        self._loaded: dict[str, LoadedExtractor] = {}

    @classmethod
    def load(cls, run: Run | Path | str, device: str | None = None, allow_changed_plugins: bool = False) -> Predictor:
        """Opens a run.

        Args:
            run: A `Run`, or a run's folder, URI or hub id. A sweep gives its winner, and seeds or folds give the
                best on dev.
            device: "cpu" or "cuda". By default it is a GPU if there is one.
            allow_changed_plugins: Whether to use a plug-in whose code differs from that at training.

        Raises:
            UserError: If there is no finished run, or a plug-in that it needs is missing or has changed.
        """
        chosen = run if isinstance(run, Run) else best_run(open_result(run))
        return cls(chosen, device or local_device(), allow_changed_plugins)

    def read(
        self,
        source: Any,
        subtitles: Path | str | None = None,
        corpus: str | None = None,
        column: Mapping[str, str] | None = None,
        encoding: str | None = None,
    ) -> Manifest:
        """Reads an input that needs options, for `predict`. The arguments are those of `erc predict`."""
        targets, file = self.run.targets, Path(subtitles) if subtitles else None
        if targets.task != "continuous":
            targets = replace(targets, names=(*targets.names, *self.run.recipe.ignore_labels))
        return read_input(source, targets, "text" in self.reads(), file, corpus, column or {}, encoding)

    @restoring()
    def predict(
        self,
        source: Any,
        gallery: Path | str | None = None,
        advance: Callable[[int], None] = lambda rows: None,
        vectors: Mapping[str, Path | str] | None = None,
    ) -> pa.Table:
        """Labels every utterance.

        Args:
            source: A DataFrame or an Arrow table with `dialogue_id` and `text` or with `audio`, a `Manifest`, or
                the path of a table, a transcript or a recording.
            gallery: A folder of photos by name, or "run" if the speakers are the people that the run was trained on.
            advance: Called with each further number of finished rows.
            vectors: By feature, the file with this input's vectors, for each feature of the kind `precomputed`.

        Returns:
            A row for each utterance, with `predicted`, each `p_<label>`, and the inputs that were `missing` or `cut`.
            Continuous targets have `predicted_<target>` in place of the probabilities.

        Raises:
            UserError: If the input cannot be read, or has nothing that the run reads.
        """
        manifest = source if isinstance(source, Manifest) else self.read(source)
        read, media = self.reads(), self.reads(MEDIA)
        if self.run.recipe.train.centre_speakers:
            require_speakers(manifest, manifest.source)
        require_named_files(manifest, media)
        manifest = manifest.with_digests(media)
        lacking = self._lacking(manifest)
        if lacking.keys() >= self._shapes.keys():
            raise UserError(f"{manifest.source} has no {' or '.join(read)}, and {self.run.output} reads nothing else.")
        self._use_vectors(vectors or {})
        for name in self._features:
            if name not in lacking and name not in self._loaded:
                spec = self._spec(name)
                self._loaded[name] = LoadedExtractor(spec, self.device if spec.uses_gpu else "cpu")
        loaded: dict[str, ComputeRows] = {**self._loaded}
        choosers = [name for name, extractor in self._features.items() if extractor.kind == "speaker_faces"]
        if gallery and not choosers:
            raise UserError(f"{self.run.output} does not look for the speaker's face. Leave out --gallery.")
        for name in set(choosers) - set(lacking):
            faces = self._loaded[self._features[name].upstream or ""].spec
            loaded[name] = choose_speakers(self._loaded[name], faces, self.run.record["casts"], gallery, manifest)

        def extracted() -> Iterator[list[Extracted]]:
            for shard in shards(manifest.dialogues, SHARD_ROWS):
                yield self._extract(shard, loaded, lacking)
                advance(sum(map(len, shard)))

        if self.run.recipe.train.centre_speakers:  # A speaker's mean needs all that speaker's rows first.
            return self._label(_centred([each for shard in extracted() for each in shard]))
        return pa.concat_tables(list(map(self._label, extracted())))

    def reads(self, fields: Sequence[str] = MODALITIES) -> list[str]:
        """Which of "text", "audio" and "video" the run reads."""
        return self._graph.reads(fields)

    def _use_vectors(self, vectors: Mapping[str, Path | str]) -> None:
        """The file from training is never assumed: another corpus may use the same ids for other utterances."""
        names = [name for name, extractor in self._features.items() if extractor.kind == "precomputed"]
        if unknown := [name for name in vectors if name not in names]:
            raise UserError(f"--vectors {unknown[0]}: {self.run.output} has no precomputed feature of that name.")
        for name in names:
            if name not in vectors:
                raise UserError(
                    f"{self.run.output} reads precomputed vectors. Give this input's: --vectors {name}=PATH"
                )
            self._features[name] = self._features[name].model_copy(update={"path": str(vectors[name])})
            self._loaded.pop(name, None)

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

    def _spec(self, name: str) -> FeatureSpec:
        extractor, trained = self._features[name], self.run.record["features"][name]
        if trained["version"] > extractor.version:
            raise UserError(
                f"{self.run.output} was trained on version {trained['version']} of {extractor.kind} features, and this "
                f"release computes version {extractor.version}. Upgrade erc-platform."
            )
        self._features[name] = extractor.as_fingerprinted(trained["settings"])
        self._graph.models[name] = self.run.pretrained(name)
        return self._graph.spec(
            name, "bf16" if trained["precision"] == best_precision(self.device) == "bf16" else "fp32"
        )

    def _extract(
        self, dialogues: Sequence[Dialogue], loaded: Mapping[str, ComputeRows], lacking: Mapping[str, Row]
    ) -> list[Extracted]:
        rows: dict[str, list[list[Row]]] = {}
        for name, extractor in self._features.items():
            if name in lacking:
                rows[name] = [[lacking[name]] * len(dialogue) for dialogue in dialogues]
            else:
                rows[name] = loaded[name](dialogues, rows[extractor.upstream] if extractor.upstream else ())
        found = []
        for index, dialogue in enumerate(dialogues):
            own = {name: rows[name][index] for name in self._shapes}
            arrays = {n: padded(to_table(self._features[n], dialogue, own[n]), self._shapes[n]) for n in own}
            notes = [_notes({name: own[name][turn] for name in own}) for turn in range(len(dialogue))]
            found.append(Extracted(dialogue, arrays, notes))
        return found

    def _label(self, extracted: Sequence[Extracted]) -> pa.Table:
        batches = [to_batch(each.dialogue, each.arrays, Targets(())) for each in extracted]
        about = [asdict(u) for each in extracted for u in each.dialogue]
        table = pa.Table.from_pylist(about, ABOUT)
        columns = self.run.calibration.columns(outputs(self._model, batches, len(self.labels)).numpy())
        for title in ("missing", "cut"):
            columns[title] = pa.array([notes[title] for each in extracted for notes in each.notes], pa.string())
        return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns)


def _notes(inputs: Mapping[str, Row]) -> dict[str, str]:
    return {
        title: "; ".join(f"{n}: {row.reason}" for n, row in inputs.items() if row.reason and (row.status == "ok") == ok)
        for title, ok in (("missing", False), ("cut", True))
    }


def _centred(extracted: Sequence[Extracted]) -> list[Extracted]:
    centres = {n: Centres.of((each.dialogue, each.arrays[n]) for each in extracted) for n in extracted[0].arrays}
    return [
        each._replace(arrays={name: centres[name].apply(each.dialogue, own) for name, own in each.arrays.items()})
        for each in extracted
    ]
