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

FORMATS = {".html": as_html, ".htm": as_html, ".md": as_markdown, ".tex": as_latex, ".csv": as_csv}


def report(sources: Sequence[Path], files: Sequence[Path], split: str = "test", title: str = "") -> None:
    for file in files:
        if file.suffix.lower() not in FORMATS or file.is_dir():
            raise UserError(f"--out is {file}, but a report is a file that ends in .html, .md, .tex or .csv.")
        check_folder(file.parent, "--out")
    own_title, systems = load_systems(sources)
    summary = Summary.of(title or own_title, systems, split)
    scores = summary.scores_table()
    console.table(f"{summary.title}: {scores.title}", scores.header, scores.rows)
    for caveat in summary.caveats():
        console.say(caveat)
    for file in files:
        write_whole(file, FORMATS[file.suffix.lower()](summary).encode())
        mirrors.publish(file)
    console.say(f"Wrote {', '.join(map(str, files))}")
