"""`erc predict`: label a user's conversations with a trained run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa

from erc_platform import progress
from erc_platform.corpora.manifest import Manifest
from erc_platform.errors import UserError
from erc_platform.features.store import Store
from erc_platform.io.locations import Location
from erc_platform.io.media import isolating
from erc_platform.io.outputs import Output
from erc_platform.predict import Predictor
from erc_platform.predict.inputs import Reading, Untranscribed, inputs_in
from erc_platform.predict.labelling import Labelling
from erc_platform.recipe import Compute
from erc_platform.reports import table_files
from erc_platform.reports.caveats import NO_LABEL
from erc_platform.reports.speakers import by_speaker, speakers_table
from erc_platform.reports.timeline import said
from erc_platform.results import Block, Result, Table
from erc_platform.runs.run import Run
from erc_platform.transcription.transcriber import Settings
from erc_platform.workflows.batches import Failures, check_outputs, files_in, names_of
from erc_platform.workflows.checks import capacity
from erc_platform.workflows.launch import has_cluster
from erc_platform.workflows.output_files import write_output
from erc_platform.workflows.prediction_files import ONE_EACH, Labelled, require_times, write_predictions
from erc_platform.workflows.transcribe import hear

SPEAKERS_SHOWN = 40


@dataclass(frozen=True)
class Predictions(Result):
    failures: Mapping[str, str]
    details: Sequence[Block] = field(repr=False)

    def blocks(self) -> Iterable[Block]:
        return self.details


def predict(
    labelling: Labelling,
    inputs: Sequence[Location],
    outs: Sequence[Output],
    summary_file: Output | None,
    reading: Reading,
    settings: Settings,
    store: Store,
) -> Predictions:
    paths = files_in(inputs, partial(inputs_in, corpus=reading.corpus), "recording, transcript or table")
    names, failures, several = names_of(paths), Failures(len(paths)), len(paths) > 1
    if several and (reading.subtitles or labelling.vectors):
        raise UserError(
            f"--{'subtitles' if reading.subtitles else 'vectors'} is for one input, and there are {len(paths)}."
        )
    own = [*paths, *filter(None, [reading.subtitles])]
    check_outputs(outs, (*table_files.SUFFIXES, *ONE_EACH), own, ONE_EACH if several else (), names.values())
    check_outputs([summary_file] if summary_file else [], table_files.SUFFIXES, own, option="--summary")
    if summary_file and summary_file.address in [out.address for out in outs]:
        raise UserError(f"--summary and --out are both {summary_file}. Give each its own file.")
    predictor = labelling.predictor()
    with isolating(predictor.run.recipe.compute.stall_seconds):
        manifests, heard_by = _read(predictor, paths, reading, settings, store, failures)
        for path, manifest in manifests.items():
            with failures.of(path):
                require_times(outs, manifest)
        usable = {path: manifest for path, manifest in manifests.items() if str(path) not in failures.causes}
        tables = _label(labelling, predictor, usable, failures)

    labelled = [Labelled(p, names[p], manifests[p], tables[p], heard_by.get(p)) for p in paths if p in tables]
    table = pa.concat_tables([each.in_batch() if several else each.table for each in labelled])
    note_incomplete_rows(table)
    predictor.note_caveats(table)
    summary = by_speaker(table, predictor.run.targets)
    details: list[Block] = [] if outs else [_shown(table, predictor.run, predictor.title)]
    details += [speakers_table(summary, predictor.run.targets)] * (len(summary) <= SPEAKERS_SHOWN)
    for out in outs:
        if (suffix := out.path.suffix.lower()) in ONE_EACH:
            out = write_predictions(out, labelled, predictor.runs, failures.causes, several)
        else:
            write_output(out, table_files.table_bytes({"Turns": table, "Speakers": summary}, suffix))
        details.append(f"Wrote {out}")
    if summary_file:
        write_output(summary_file, table_files.table_bytes({"Speakers": summary}, summary_file.path.suffix.lower()))
        details.append(f"Wrote {summary_file}")
    return Predictions(failures.causes, details)


def _read(
    predictor: Predictor,
    paths: Sequence[Location],
    reading: Reading,
    settings: Settings,
    store: Store,
    failures: Failures,
) -> tuple[dict[Location, Manifest], dict[Location, str]]:
    """The manifests, and the model that transcribed those that had no transcript."""
    manifests, waiting = {}, {}
    for path in paths:
        with failures.of(path):
            if isinstance(found := predictor.find(path, reading), Untranscribed):
                waiting[path] = found
                progress.note(found.remark)
            else:
                manifests[path] = found
    transcripts, samples = hear(list(waiting), settings, store, failures) if waiting else ({}, {})
    for path, transcript in transcripts.items():
        with failures.of(path):
            manifests[path] = waiting[path].manifest(transcript, settings.speakers, samples)
    for manifest in manifests.values():
        for remark in manifest.remarks:
            progress.note(remark)
        if not any(u.speaker for u in manifest) and any(len(dialogue) > 1 for dialogue in manifest.dialogues):
            progress.note(f"{manifest.source} names no speaker, so all its turns were read as one person's.")
    return manifests, dict.fromkeys(transcripts, settings.model)


def _label(
    labelling: Labelling, predictor: Predictor, manifests: Mapping[Location, Manifest], failures: Failures
) -> dict[Location, pa.Table]:
    tables, paths = {}, list(manifests)
    sizes = {path: sum(map(len, manifest.dialogues)) for path, manifest in manifests.items()}
    with progress.task("Predicting", sum(sizes.values()), "rows") as advance:
        if len(paths) > 1 and has_cluster():
            from erc_platform.distributed.actor_pool import map_files
            from erc_platform.distributed.probes import require_visible

            shared, files = labelling.for_nodes()
            pool = capacity(Compute()).actors(True, predictor.weight_bytes(), len(paths))
            require_visible(files, pool.resource)
            for place, outcome in map_files(shared.start, [manifests[path] for path in paths], pool, "predict"):
                advance(sizes[paths[place]])
                with failures.of(paths[place]):
                    if isinstance(outcome, UserError):
                        raise outcome
                    tables[paths[place]] = outcome
            return tables
        for path, manifest in manifests.items():
            with failures.of(path):
                tables[path] = predictor.predict_quietly(manifest, labelling.gallery, advance, labelling.vectors)
    return tables


def note_incomplete_rows(table: pa.Table) -> None:
    for name, verb in (("missing", "Masked"), ("cut", "Not read to the end")):
        notes = Counter(note for cell in table[name].to_pylist() for note in cell.split("; ") if note)
        for note, count in notes.items():
            progress.note(f"{verb} in {count} of {len(table)} rows: {note}")


def _shown(table: pa.Table, run: Run, title: str) -> Table:
    is_classes = run.targets.task == "classes"
    rows = []
    for row in table.to_pylist():
        if not is_classes:
            prediction = [said(row, run.targets)]
        elif row["predicted"] is None:
            prediction = [NO_LABEL, "-"]
        else:
            prediction = [row["predicted"], f"{row['p_' + row['predicted']]:.2f}"]
        rows.append([row["dialogue_id"], row["speaker"], row["text"], *prediction])
    header = ["dialogue", "speaker", "text", *(["label", "probability"] if is_classes else ["predicted"])]
    return Table(f"Predicted by {title}", header, rows)
