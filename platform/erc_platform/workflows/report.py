"""`erc report`: tables and a page, from runs' predictions and records alone."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from erc_platform.errors import UserError
from erc_platform.io.outputs import Output
from erc_platform.io.records import write_whole
from erc_platform.reports.formats import as_csv, as_latex, as_markdown
from erc_platform.reports.page import as_html
from erc_platform.reports.summary import Summary
from erc_platform.reports.systems import load_systems
from erc_platform.results import Block, Result
from erc_platform.workflows.checks import check_folder
from erc_platform.workflows.output_files import require_replaceable, write_output

if TYPE_CHECKING:
    import pandas as pd

FORMATS = {".html": as_html, ".htm": as_html, ".md": as_markdown, ".tex": as_latex, ".csv": as_csv}


@dataclass(frozen=True)
class Report(Result):
    """The figures of some systems, and the `files` that they were written to."""

    summary: Summary = field(repr=False)
    files: Sequence[Output]

    def to_pandas(self) -> pd.DataFrame:
        """A row for each system, with the figures of the CSV format, in percent."""
        import pandas as pd

        return pd.DataFrame([{"system": result.system.name, **result.figures} for result in self.summary.results])

    def blocks(self) -> Iterable[Block]:
        scores = self.summary.scores_table()
        yield replace(scores, title=f"{self.summary.title}: {scores.title}")
        yield from self.summary.caveats()
        if self.files:
            yield f"Wrote {', '.join(map(str, self.files))}"


def report(
    sources: Sequence[Output],
    files: Sequence[Output],
    split: str = "test",
    title: str = "",
    own_folder: bool = False,
    average: bool = False,
) -> Report:
    """In a study's or the demo's `own_folder`, the files are replaced whatever they hold."""
    if split not in ("test", "dev"):
        raise UserError(f"The split to report on is test or dev, not {split!r}.")
    for file in files:
        if file.path.suffix.lower() not in FORMATS or file.path.is_dir():
            raise UserError(f"--out is {file}, but a report is a file that ends in .html, .md, .tex or .csv.")
        check_folder(file.parent, "--out")
        if not own_folder:
            require_replaceable(file)
    own_title, systems = load_systems(sources)
    if average:
        systems = [replace(system, averaged=len(system.seeds) > 1) for system in systems]
        if not any(system.averaged for system in systems):
            raise UserError(
                f"{own_title} has no system with several seeds to average. Folds cannot be averaged on their own "
                "corpus, since each has learnt the rows that the others hold out."
            )
    summary = Summary.of(title or own_title, systems, split)
    for file in files:
        content = FORMATS[file.path.suffix.lower()](summary).encode()
        if own_folder:
            write_whole(file.path, content)
            file.publish()
        else:
            write_output(file, content)
    return Report(summary, files)
