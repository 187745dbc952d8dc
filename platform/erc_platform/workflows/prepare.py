"""`erc prepare`: a corpus to a manifest, with a summary of its problems."""

from __future__ import annotations

from pathlib import Path

from erc_platform import console, mirrors
from erc_platform.corpora import load_corpus
from erc_platform.corpora.manifest import Manifest
from erc_platform.corpora.manifest_file import is_as_written, write_manifest
from erc_platform.corpora.survey import survey
from erc_platform.errors import UserError
from erc_platform.reports.terminal import show_manifest
from erc_platform.workflows.checks import check_folder


def prepare(corpus: str, path: Path | str, out: Path, **options: object) -> Manifest:
    if out.suffix.lower() != ".parquet" or out.is_dir():
        raise UserError(f"--out is {out}, but a manifest is a Parquet file. Give a name that ends in .parquet.")
    check_folder(out.parent, "--out")
    if mirrors.fetch(out).exists() and not is_as_written(out):
        raise UserError(
            f"{out} exists and is not a manifest as erc wrote it, so it is not replaced. Choose another --out."
        )
    manifest = load_corpus(path, corpus, **options).with_digests()
    show_manifest(manifest, survey(manifest))
    write_manifest(manifest, out)
    mirrors.publish(out)
    console.say(f"Wrote {out}")
    return manifest
