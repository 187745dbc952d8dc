"""Readers that turn a corpus into a manifest. A corpus's quirks stop here."""

from __future__ import annotations

from collections.abc import Callable
from inspect import signature
from pathlib import Path

from erc_platform.corpora.iemocap import read_iemocap
from erc_platform.corpora.manifest import Manifest
from erc_platform.corpora.manifest_file import read_manifest
from erc_platform.corpora.meisd import read_meisd
from erc_platform.corpora.meld import read_meld
from erc_platform.corpora.own_table import read_own_table
from erc_platform.errors import UserError
from erc_platform.locations import Location, listing, located

READERS: dict[str, Callable[..., Manifest]] = {
    "meld": read_meld,
    "iemocap": read_iemocap,
    "meisd": read_meisd,
    "csv": read_own_table,
}


def load_corpus(path: Location | str, corpus: str = "meld", **options: object) -> Manifest:
    """A corpus as it was downloaded, or a manifest that `erc prepare` wrote. `options` are its reader's."""
    listing.cache_clear()
    path = located(path).expanduser()
    if corpus.lower() not in READERS:
        raise UserError(f"There is no reader for the corpus {corpus!r}. Choose from: {', '.join(READERS)}.")
    if not path.exists():
        raise UserError(f"{path} does not exist (from {Path.cwd()}). Give the corpus's folder or file, or a manifest.")
    prepared = path.is_file() and path.suffix.lower() == ".parquet"
    read = read_manifest if prepared else READERS[corpus.lower()]
    if foreign := [name for name in options if name not in signature(read).parameters]:
        source = "a manifest" if prepared else f"the {corpus.lower()} reader"
        raise UserError(f"--{foreign[0].replace('_', '-')} means nothing to {source}. Leave it out.")
    return read(path, **options)
