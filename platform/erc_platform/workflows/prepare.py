"""`erc prepare`: a corpus to a manifest, with a summary of its problems."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from erc_platform.corpora import load_corpus
from erc_platform.corpora.manifest import Manifest
from erc_platform.corpora.manifest_file import is_as_written, write_manifest
from erc_platform.corpora.survey import Problem, survey
from erc_platform.errors import UserError
from erc_platform.io.outputs import Output
from erc_platform.reports.tables import problems_table
from erc_platform.results import Block, Result
from erc_platform.workflows.checks import check_folder


@dataclass(frozen=True)
class PrepareResult(Result):
    """The `manifest` that was written to `output`, and its rows' `problems`, such as a missing clip."""

    output: Output
    manifest: Manifest
    problems: Sequence[Problem] = field(repr=False)

    def blocks(self) -> Iterable[Block]:
        yield from self.manifest.blocks()
        if self.problems:
            yield problems_table(self.problems)
        yield from self.manifest.remarks
        yield f"Wrote {self.output}"


def prepare(source: Any, kind: str | None, out: Output, **options: object) -> PrepareResult:
    if out.path.suffix.lower() != ".parquet" or out.path.is_dir():
        raise UserError(f"--out is {out}, but a manifest is a Parquet file. Give a name that ends in .parquet.")
    check_folder(out.parent, "--out")
    if out.fetch().exists() and not is_as_written(out.path):
        raise UserError(
            f"{out} exists and is not a manifest as erc wrote it, so it is not replaced. Choose another --out."
        )
    manifest = load_corpus(source, kind, **options).with_digests()
    problems = list(survey(manifest))
    write_manifest(manifest, out.path)
    out.publish()
    return PrepareResult(out, manifest, problems)
