"""`erc predict`: label a user's conversation with a trained run."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa

from erc_platform import progress
from erc_platform.errors import UserError
from erc_platform.io.outputs import Output
from erc_platform.io.records import parquet_bytes
from erc_platform.reports.formats import csv_text
from erc_platform.reports.systems import System
from erc_platform.reports.timeline import as_timeline, said
from erc_platform.results import Listing, Table
from erc_platform.runs.metrics import TITLES
from erc_platform.runs.run import Run
from erc_platform.workflows.checks import check_folder
from erc_platform.workflows.output_files import require_replaceable, write_output

SUFFIXES = (".csv", ".json", ".parquet", ".html", ".htm")


def predict(
    run: Path | str,
    source: Path,
    file: str | None,
    subtitles: Path | None,
    corpus: str | None,
    column: Mapping[str, str],
    gallery: str | None,
    encoding: str | None = None,
    vectors: Mapping[str, str] | None = None,
    allow_changed_plugins: bool = False,
    average: bool = False,
) -> Listing:
    from erc_platform.predict import Predictor

    if out := Output.at(file) if file else None:
        _check_out(out, source)
    predictor = Predictor.load(run, allow_changed_plugins=allow_changed_plugins, average=average)
    manifest = predictor.read(source, subtitles, corpus, column, encoding)
    for remark in manifest.remarks:
        progress.note(remark)
    with progress.task("Predicting", sum(map(len, manifest.dialogues)), "rows") as advance:
        table = predictor.predict(manifest, gallery, advance, vectors)
    if not any(u.speaker for u in manifest) and any(len(dialogue) > 1 for dialogue in manifest.dialogues):
        progress.note(f"{manifest.source} names no speaker, so all its turns were read as one person's.")
    note_incomplete_rows(table)
    if not out:
        return Listing([_shown(table, predictor.run, predictor.title)])
    write_output(out, _encoded(table, out.path.suffix.lower(), predictor.run, source))
    return Listing([f"Wrote {out}"])


def note_incomplete_rows(table: pa.Table) -> None:
    for name, verb in (("missing", "Masked"), ("cut", "Not read to the end")):
        notes = Counter(note for cell in table[name].to_pylist() for note in cell.split("; ") if note)
        for note, count in notes.items():
            progress.note(f"{verb} in {count} of {len(table)} rows: {note}")


def _shown(table: pa.Table, run: Run, title: str) -> Table:
    is_classes = run.targets.task == "classes"
    rows = [
        [row["dialogue_id"], row["speaker"], row["text"]]
        + ([row["predicted"], f"{row['p_' + row['predicted']]:.2f}"] if is_classes else [said(row, run.targets)])
        for row in table.to_pylist()
    ]
    header = ["dialogue", "speaker", "text", *(["label", "probability"] if is_classes else ["predicted"])]
    return Table(f"Predicted by {title}", header, rows)


def _check_out(out: Output, source: Path) -> None:
    if out.path.suffix.lower() not in SUFFIXES or out.path.is_dir():
        raise UserError(f"--out is {out}, but it must be a file that ends in .csv, .json, .parquet or .html.")
    check_folder(out.parent, "--out")
    if out.exists() and source.exists() and out.path.samefile(source):
        raise UserError(f"--out is the input, {source}, which would be replaced. Choose another --out.")
    require_replaceable(out)


def _encoded(table: pa.Table, suffix: str, run: Run, source: Path) -> bytes:
    if suffix == ".parquet":
        return parquet_bytes(table)
    rows = table.to_pylist()
    if suffix == ".json":
        return json.dumps(rows, indent=1, ensure_ascii=False).encode()
    if suffix == ".csv":
        # Without the byte-order mark, Excel reads UTF-8 as Windows-1252.
        return csv_text([table.column_names, *(row.values() for row in rows)]).encode("utf-8-sig")
    about = (
        f"Model-labelled by {run.name} ({System(run.name, [run]).models()}), trained on "
        f"{run.record['corpus']}, where its {TITLES[run.metric]} on dev is {100 * run.metrics['dev'][run.metric]:.1f}."
    )
    return as_timeline(rows, run.targets, f"Emotions in {source.name}", about).encode()
