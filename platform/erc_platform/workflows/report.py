"""`erc report`: tables and a page, from runs' predictions and records alone."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from erc_platform import console, mirrors
from erc_platform.errors import UserError
from erc_platform.records import write_whole
from erc_platform.reports.formats import as_csv, as_latex, as_markdown
from erc_platform.reports.page import as_html
from erc_platform.reports.summary import Summary
from erc_platform.reports.systems import load_systems
from erc_platform.workflows.checks import check_folder
from erc_platform.workflows.outputs import require_replaceable, write_output

FORMATS = {".html": as_html, ".htm": as_html, ".md": as_markdown, ".tex": as_latex, ".csv": as_csv}


def report(
    sources: Sequence[Path], files: Sequence[Path], split: str = "test", title: str = "", own_folder: bool = False
) -> None:
    """In a study's or the demo's `own_folder`, the files are replaced whatever they hold."""
    for file in files:
        if file.suffix.lower() not in FORMATS or file.is_dir():
            raise UserError(f"--out is {file}, but a report is a file that ends in .html, .md, .tex or .csv.")
        check_folder(file.parent, "--out")
        if not own_folder:
            require_replaceable(file)
    own_title, systems = load_systems(sources)
    summary = Summary.of(title or own_title, systems, split)
    scores = summary.scores_table()
    console.table(f"{summary.title}: {scores.title}", scores.header, scores.rows)
    for caveat in summary.caveats():
        console.say(caveat)
    for file in files:
        (write_whole if own_folder else write_output)(file, FORMATS[file.suffix.lower()](summary).encode())
        mirrors.publish(file)
    console.say(f"Wrote {', '.join(map(str, files))}")
