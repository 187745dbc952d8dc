"""A run keeps a copy of each model that another machine could not download, such as its fine-tuned Weights."""

from __future__ import annotations

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from erc_platform.errors import UserError
from erc_platform.pretrained import HUB_ID, URL, Pretrained, describe, locate, on_disk, pinned
from erc_platform.pretrained.weights import Weights

_copies: dict[str, Path] = {}
"""By digest, a folder that this process has filled, for the next run to link to."""


def _published(name: str) -> bool:
    return bool(URL.fullmatch(name) or (HUB_ID.fullmatch(name) and not Path(name).exists()))


def keep(model: Pretrained, parent: Path) -> None:
    """Files that never change are hard-linked if they can be, so that a study's runs share one encoder's bytes."""
    if _published(model.name) or (target := parent / model.digest[:16]).exists():
        return
    immutable = _copies.get(model.digest) or (model.path if Weights.at(model.path) else None)
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=parent) as staging:
        (folder := Path(staging, "model")).mkdir()
        for file in model.files():
            if immutable:
                with suppress(OSError):  # Another file system.
                    (folder / file.name).hardlink_to((immutable / file.name).resolve())
            if not (folder / file.name).exists():
                shutil.copyfile(file, folder / file.name)
        folder.rename(target)
    _copies[model.digest] = target.absolute()


def recover(key: str, name: str, revision: str | None, digest: str, parent: Path) -> Pretrained:
    """The model with this digest: the copy under `parent`, one on this machine, or a download of its revision."""
    folder = parent / digest[:16]
    files = list(folder.glob("[!.]*"))
    kept = files[0] if len(files) == 1 else folder if files else None
    for find in (lambda: kept, lambda: on_disk(name)):
        with suppress(UserError):
            if (path := find()) and (model := describe(name, path)).digest == digest:
                return model
    if kept or not _published(name):
        raise UserError(f"{key}: {folder}, its copy of {name}, is missing or damaged. Copy the whole run again.")
    model = locate({key: pinned(name, revision)}, replaceable=False)[key]
    if model.digest != digest:
        raise UserError(f"{key}: {model.path} is not the {name} that it was trained with. Put that one in ERC_MODELS.")
    return model
