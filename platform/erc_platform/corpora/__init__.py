"""Readers that turn a corpus into a manifest. A corpus's quirks stop here."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from erc_platform.corpora.manifest import Manifest, read_manifest
from erc_platform.corpora.meld import read_meld
from erc_platform.errors import UserError

READERS: dict[str, Callable[..., Manifest]] = {"meld": read_meld}


def load_corpus(path: Path, corpus: str = "meld", **options: object) -> Manifest:
    """A corpus as it was downloaded, or a manifest that `erc prepare` wrote."""
    path = path.expanduser()
    if corpus.lower() not in READERS:
        raise UserError(f"There is no reader for the corpus {corpus!r}. Choose from: {', '.join(READERS)}.")
    if not path.exists():
        raise UserError(f"{path} does not exist (from {Path.cwd()}). Give the corpus's folder or a manifest file.")
    if path.is_file() and path.suffix.lower() == ".parquet":
        return read_manifest(path)
    return READERS[corpus.lower()](path, **options)
