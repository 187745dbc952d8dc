"""Readers that turn a corpus into a manifest. A corpus's quirks stop here."""

from __future__ import annotations

from dataclasses import replace
from inspect import signature
from os import PathLike
from pathlib import Path
from typing import Any

from erc_platform.corpora import dailydialog, emorynlp, meisd
from erc_platform.corpora.iemocap import read_iemocap
from erc_platform.corpora.label_folders import read_label_folders
from erc_platform.corpora.manifest import SPLITS, Manifest
from erc_platform.corpora.manifest_file import read_manifest
from erc_platform.corpora.meld import CLIP_FOLDERS, read_meld
from erc_platform.corpora.own_columns import medium_of
from erc_platform.corpora.own_table import read_own_table
from erc_platform.corpora.searching import entries
from erc_platform.corpora.tables import READERS as TABLES
from erc_platform.corpora.tables.in_memory import InMemory, is_table
from erc_platform.errors import UserError
from erc_platform.io.locations import Remote, listing, located
from erc_platform.plugins.registry import CORPORA
from erc_platform.process_state import caching

CORPORA.built_in |= {
    "meld": read_meld,
    "iemocap": read_iemocap,
    "meisd": meisd.read_meisd,
    "emorynlp": emorynlp.read_emorynlp,
    "dailydialog": dailydialog.read_dailydialog,
    "csv": read_own_table,
    "folders": read_label_folders,
}
SIGNS = {
    "meld": (*(f"{split}_sent_emo.csv" for split in SPLITS), *CLIP_FOLDERS.values()),
    "emorynlp": tuple(map(emorynlp.FILE.format, SPLITS)),
    "dailydialog": tuple(map(dailydialog.FILE.format, dailydialog.SPLITS.values())),
    "meisd": (meisd.FILE,),
    "iemocap": ("emoevaluation",),
}
"""The names of files and folders by which a corpus's folder is known."""


@caching()
def load_corpus(source: Any, kind: str | None = None, **options: object) -> Manifest:
    """A corpus as it was downloaded, a table, or a manifest that `erc prepare` wrote. `options` are its reader's."""
    listing.cache_clear()
    path: Any = InMemory(source) if is_table(source) else _existing(source)
    kind = (kind or kind_of(path)).lower()
    if not (read := CORPORA.find(kind)):
        raise UserError(f"There is no reader for the corpus {kind!r}. Choose from: {', '.join(CORPORA.kinds())}.")
    if isinstance(path, InMemory) and kind != "csv":
        raise UserError(f"The {kind} reader takes a path, not a table. Leave out the kind.")
    if path.suffix.lower() == ".parquet" and path.is_file() and kind in CORPORA.built_in:
        read = read_manifest
    if foreign := [name for name in options if name not in signature(read).parameters]:
        reader = "a manifest" if read is read_manifest else f"the {kind} reader"
        raise UserError(f"--{foreign[0].replace('_', '-')} means nothing to {reader}. Leave it out.")
    if isinstance(corpus := read(path, **options), Manifest):
        return corpus
    if not is_table(corpus):
        raise UserError(f"The {kind} reader returned a {type(corpus).__name__}. It must return a DataFrame.")
    rows: Any = InMemory(corpus, path if path.is_dir() else path.parent)
    return replace(read_own_table(rows), source=str(path), corpus=kind)


def kind_of(path: Any) -> str:
    """The reader for a table or a folder. MELD's reader explains what is none of them, such as a packed archive."""
    if not path.is_dir():
        return "csv" if path.suffix.lower() in TABLES else "meld"
    has_media = (medium_of(entry.name) for entry in entries(path))
    return known_kind(path) or ("folders" if any(has_media) else "meld")


def known_kind(folder: Any) -> str | None:
    """The published corpus that a folder holds."""
    names = {entry.name.lower() for entry in entries(folder, closed=(*CLIP_FOLDERS.values(), "sentences"))}
    names |= {"emoevaluation" for _ in folder.glob("*/Session1/dialog/EmoEvaluation")}
    return next((kind for kind, signs in SIGNS.items() if names & set(signs)), None)


def _existing(source: Any) -> Any:
    if not isinstance(source, str | PathLike | Remote):
        raise UserError(f"A corpus is a path, a DataFrame or an Arrow table, not a {type(source).__name__}.")
    if not (path := located(str(source)).expanduser()).exists():
        raise UserError(f"{path} does not exist (from {Path.cwd()}). Give the corpus's folder or file, or a manifest.")
    return path
