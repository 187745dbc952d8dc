"""Runs a run's own extractors and model in this process."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from itertools import accumulate, chain, compress, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from erc_models.config import MODALITIES
from erc_platform import progress
from erc_platform.corpora.dialogues import shards
from erc_platform.corpora.manifest import MEDIA, Manifest
from erc_platform.corpora.targets import Targets
from erc_platform.errors import UserError
from erc_platform.extractors.base import Row
from erc_platform.features.extraction import LoadedExtractor
from erc_platform.hardware.gpu import local_device, local_threads
from erc_platform.io.digests import file_digests
from erc_platform.io.locations import located
from erc_platform.io.media import isolating
from erc_platform.predict.inputs import Reading, Untranscribed, read_input, require_named_files
from erc_platform.predict.run_features import Extracted, RunFeatures
from erc_platform.process_state import restoring
from erc_platform.reports.caveats import CENTRING, describe_unlabelled
from erc_platform.runs.calibration import averaged, prediction_columns
from erc_platform.runs.opening import open_result
from erc_platform.runs.run import Run
from erc_platform.runs.sweep import all_runs, best_run
from erc_platform.training.centring import Centres, require_speakers
from erc_platform.training.data import to_batch
from erc_platform.training.steps import outputs
from erc_platform.transcription.transcriber import Method, Settings, Transcriber

FEWEST_SHARD_ROWS, MOST_SHARD_ROWS = 64, 1024
"""Between these, the slowest feature decides. Text is sorted by length within a shard, and gains from a large one."""
ABOUT = pa.schema(
    {name: pa.string() for name in ("dialogue_id", "utterance_id", "speaker", "text")}
    | {"start": pa.float64(), "end": pa.float64(), "label": pa.string()}
)


class Predictor:
    """Labels new conversations with a trained run, in this process. It needs neither Ray nor the store.

    Pretrained models are loaded when an input first needs them, and kept.

    Example:
        >>> predictor = erc.Predictor.load("runs/a")
        >>> predictor.predict(frame).to_pandas()
    """

    def __init__(self, run: Run | Sequence[Run], device: str, allow_changed_plugins: bool = False) -> None:
        self.runs = [run] if isinstance(run, Run) else list(run)
        """Those whose predictions are averaged. They differ in their seed or fold alone."""
        self.run, self.device = self.runs[0], device
        self.labels: list[str] = self.run.record["labels"]
        loaded: dict[str, LoadedExtractor] = {}
        self._features = [RunFeatures(each, device, loaded) for each in self.runs]
        for each in () if allow_changed_plugins else self.runs:
            each.require_same_plugins()
        self._models = [each.model().to(device) for each in self.runs]

    @classmethod
    def load(
        cls,
        run: Any,
        device: str | None = None,
        allow_changed_plugins: bool = False,
        average: bool = False,
    ) -> Predictor:
        """Opens a run.

        Args:
            run: A `Run`, or a run's folder, URI or hub id. A sweep gives its winner, and seeds or folds give the
                best on dev.
            device: "cpu" or "cuda". By default it is a GPU if there is one.
            allow_changed_plugins: Whether to use a plug-in whose code differs from that at training.
            average: Whether all the folder's seeds or folds are used, and their probabilities averaged.

        Raises:
            UserError: If there is no finished run, or a plug-in that it needs is missing or has changed.
        """
        folder = open_result(getattr(run, "output", run))
        runs = [run] if isinstance(run, Run) else all_runs(folder) if average else [best_run(folder)]
        if average and len(runs) == 1:
            raise UserError(
                f"{folder} is a single run, so there is nothing to average. Give a folder of seeds or folds."
            )
        return cls(runs, device or local_device(), allow_changed_plugins)

    @property
    def title(self) -> str:
        if len(self.runs) == 1:
            return str(self.run.output)
        folder = self.run.output.parent
        if len({run.output.parent for run in self.runs}) > 1:
            folder = folder.parent
        return f"the average of {len(self.runs)} runs in {folder}"

    def read(
        self,
        source: Any,
        subtitles: Path | str | None = None,
        corpus: str | None = None,
        column: Mapping[str, str] | None = None,
        encoding: str | None = None,
    ) -> Manifest:
        """Reads an input that needs options, for `predict`. The arguments are those of `erc predict`.

        A recording with no transcript is transcribed. `erc.transcribe` has more options, and keeps its results.
        """
        reading = Reading(located(str(subtitles)) if subtitles else None, corpus, column or {}, encoding)
        with restoring(), isolating(self.run.recipe.compute.stall_seconds):
            if isinstance(found := self.find(source, reading), Manifest):
                return found
            progress.note(found.remark)
            return found.manifest(self._transcriber.hear(str(found.path), file_digests([found.path])[found.path]))

    @cached_property
    def _transcriber(self) -> Transcriber:
        return Transcriber(Method.of(Settings()), local_threads())

    def find(self, source: Any, reading: Reading) -> Manifest | Untranscribed:
        """`read`, but it transcribes nothing."""
        targets = self.run.targets
        if targets.task != "continuous":
            targets = replace(targets, names=(*targets.names, *self.run.recipe.ignore_labels))
        return read_input(source, targets, "text" in self.reads(), reading)

    def weight_bytes(self) -> int:
        """Of all the pretrained models that it may load."""
        models = (m for run in self.runs for name in run.record["features"] for m in run.pretrained(name).values())
        return sum({model.digest: model.size for model in models}.values())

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
            Continuous targets have `predicted_<target>` in place of the probabilities. A row whose inputs are all
            missing or silent has nulls for these, and a logged warning counts such rows.

        Raises:
            UserError: If the input cannot be read, or has nothing that the run reads.
        """
        manifest = source if isinstance(source, Manifest) else self.read(source)
        table = self.predict_quietly(manifest, gallery, advance, vectors)
        self.note_caveats(table)
        return table

    def note_caveats(self, table: pa.Table) -> None:
        """Tells the user how many of these predictions have no label, and whether they depend on each other."""
        unlabelled = table["predicted"].null_count
        if unlabelled:
            progress.note(describe_unlabelled(unlabelled, len(table)))
        if self.run.recipe.train.centre_speakers:
            progress.note(CENTRING)

    @restoring()
    def predict_quietly(
        self,
        manifest: Manifest,
        gallery: Path | str | None = None,
        advance: Callable[[int], None] = lambda rows: None,
        vectors: Mapping[str, Path | str] | None = None,
    ) -> pa.Table:
        """Does the work of `predict`, for a caller that has several inputs and notes the caveats once."""
        media, centred = self.reads(MEDIA), self.run.recipe.train.centre_speakers
        if centred:
            require_speakers(manifest, manifest.source)
        require_named_files(manifest, media)
        manifest = manifest.with_digests(media)
        sources = [features.prepare(manifest, gallery, vectors or {}) for features in self._features]

        wanted = (extractor.shard_rows for extractor in self._features[0].graph.extractors.values())
        rows_at_a_time = max(min(MOST_SHARD_ROWS, *wanted), FEWEST_SHARD_ROWS)

        def extracted() -> Iterator[list[list[Extracted]]]:
            for shard in shards(manifest.dialogues, rows_at_a_time):
                computed: dict[str, list[list[Row]]] = {}
                yield [each.extract(shard, own, computed) for each, own in zip(self._features, sources, strict=True)]
                advance(sum(map(len, shard)))

        with isolating(self.run.recipe.compute.stall_seconds):
            if centred:  # A speaker's mean needs all that speaker's rows first.
                by_run = [list(chain(*by_shard)) for by_shard in zip(*extracted(), strict=True)]
                return self._label([_centred(dialogues, manifest.source) for dialogues in by_run])
            return pa.concat_tables(list(map(self._label, extracted())))

    def predict_each(self, manifests: Sequence[Manifest]) -> list[pa.Table]:
        """What `predict` gives for each of some inputs with the same columns, from batches that they share."""
        if self.run.recipe.train.centre_speakers or len(manifests) < 2:  # A speaker's mean is of one input alone.
            return list(map(self.predict_quietly, manifests))
        dialogues = tuple(dialogue for manifest in manifests for dialogue in manifest.dialogues)
        table = self.predict_quietly(replace(manifests[0], dialogues=dialogues))
        ends = accumulate((sum(map(len, each.dialogues)) for each in manifests), initial=0)
        return [table[start:end] for start, end in pairwise(ends)]

    def load_models(self) -> None:
        """Loads all the pretrained models now, and not when an input first needs them."""
        with restoring():
            for features in self._features:
                for name in features.graph.extractors:
                    features.load(name)

    def reads(self, fields: Sequence[str] = MODALITIES) -> list[str]:
        """Which of "text", "audio" and "video" the run reads."""
        return self._features[0].graph.reads(fields)

    def _label(self, by_run: Sequence[Sequence[Extracted]]) -> pa.Table:
        values, predicted = [], []
        for run, model, extracted in zip(self.runs, self._models, by_run, strict=True):
            batches = [to_batch(each.dialogue, each.arrays, Targets(())) for each in extracted]
            found = outputs(model, batches, len(self.labels)).numpy()
            values.append(run.calibration.values(found))
            predicted.append(run.calibration.decide(found))
        columns = prediction_columns(
            self.run.targets, *averaged(self.run.targets, np.stack(values), np.stack(predicted))
        )
        # With no input, a model still gives an output, which says nothing about the row.
        has_input = np.any([np.concatenate([d.has_input() for d in dialogues]) for dialogues in by_run], axis=0)
        columns = {name: pc.if_else(has_input, column, None) for name, column in columns.items()}
        for title in ("missing", "cut"):
            columns[title] = pa.array([notes[title] for each in by_run[0] for notes in each.notes], pa.string())
        table = pa.Table.from_pylist([asdict(u) for each in by_run[0] for u in each.dialogue], ABOUT)
        return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns)


def _centred(extracted: Sequence[Extracted], source: str) -> list[Extracted]:
    """Subtracts each speaker's mean. A row with no input does not count towards the rows that a mean needs."""
    require_speakers((u for turns in extracted for u in compress(turns.dialogue, turns.has_input())), source)
    centres = {n: Centres.of((each.dialogue, each.arrays[n]) for each in extracted) for n in extracted[0].arrays}
    return [
        each._replace(arrays={name: centres[name].apply(each.dialogue, own) for name, own in each.arrays.items()})
        for each in extracted
    ]
