"""Refuses a result that leads out of its folder. It may be somebody else's, and `export` copies what it reads."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from erc_platform.errors import UserError
from erc_platform.io.outputs import Output

RESULT_MARKS = ("run.json", "folds.json", "sweep.json", "study.json", "seed-*")
"""A folder with none of these is not searched, since it is about to be refused as no result."""


def require_confined(result: Output) -> None:
    """Checks that every link in the result, and every run that its records name, stays inside it."""
    if not any(result.glob(pattern) for pattern in RESULT_MARKS):
        return
    root = result.path.resolve()
    allowed = [root, *_hub_blob_folders(root)]
    entries = list(root.rglob("*"))  # It does not descend into a linked folder.
    for entry in entries:
        shown = result / entry.relative_to(root).as_posix()
        if entry.is_symlink():
            if not _leads_into(entry, allowed):
                raise UserError(
                    f"{shown} is a link that leads out of {result}, and such links are not followed. "
                    "If it is your own, replace it with a copy of what it leads to."
                )
        elif entry.is_fifo() or entry.is_block_device() or entry.is_char_device():
            raise UserError(f"{shown} is not an ordinary file. Remove it.")
    for entry in entries:
        for name in _runs_named_by(entry):
            if Path(name).is_absolute() or ".." in Path(name).parts or "://" in name:
                raise UserError(f"{result}: its {entry.name} names a run outside its folder, {name!r}. Copy it again.")


def _hub_blob_folders(root: Path) -> list[Path]:
    """In the hub's cache, a snapshot's files are links to its repository's blobs, or to those that all share."""
    for folder in root.parents:
        repository = folder.parent
        if folder.name == "snapshots" and repository.name.startswith("models--"):
            return [repository / "blobs", repository.parent / "blobs"]
    return []


def _leads_into(link: Path, folders: list[Path]) -> bool:
    try:
        target = link.resolve()
    except (OSError, RuntimeError):  # A loop of links.
        return False
    return any(target.is_relative_to(folder) for folder in folders)


def _runs_named_by(file: Path) -> Iterator[str]:
    """Yields the folders that the record of a cross-validation or a study lists, relative to its own."""
    with suppress(OSError, ValueError, LookupError, TypeError):  # Reading the record will say what is wrong.
        if file.name == "folds.json":
            yield from (f"fold-{name}" for name in json.loads(file.read_bytes())["folds"])
        elif file.name == "study.json":
            yield from (str(run) for row in json.loads(file.read_bytes())["rows"] for run in row["runs"])
