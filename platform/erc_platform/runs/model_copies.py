"""A run keeps a copy of each model that another machine would not download, such as its fine-tuned Weights.

A run may be somebody else's, so the only addresses in it that are fetched are the hub's and the built-in models'.
"""

from __future__ import annotations

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from erc_platform.errors import UserError
from erc_platform.extractors.text import elmo
from erc_platform.extractors.video import detectors, face_cnn3d
from erc_platform.io.locations import is_uri
from erc_platform.pretrained import HUB_ID, URL, Pretrained, locate_recorded, on_disk, pinned, with_digest
from erc_platform.pretrained.names import offline_name
from erc_platform.pretrained.weights import Weights

BUILT_IN_URLS = frozenset(filter(is_uri, [elmo.WEIGHTS, face_cnn3d.WEIGHTS, *detectors.DETECTOR_MODELS.values()]))
_copies: dict[str, Path] = {}
"""By digest, a folder that this process has filled, for the next run to link to."""


def _published(name: str) -> bool:
    if is_uri(name):
        return name in BUILT_IN_URLS
    return bool(HUB_ID.fullmatch(name)) and not Path(name).exists()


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
    model = with_digest(name, kept, digest) or with_digest(name, _on_this_machine(name), digest)
    if model:
        return model
    if URL.fullmatch(name) and not kept and not _published(name):
        raise UserError(
            f"{key} is at {name!r}. A run may fetch only from the Hugging Face hub and the built-in models' addresses. "
            f"If you trust this one, download the file yourself and put it at $ERC_MODELS/{offline_name(name)}."
        )
    if kept or not _published(name):
        raise UserError(f"{key}: {folder}, its copy of {name}, is missing or damaged. Copy the whole run again.")
    model = locate_recorded(key, name if is_uri(name) else pinned(name, revision), digest)
    if model.digest != digest:
        raise UserError(f"{key}: {model.path} is not the {name} that it was trained with. Put that one in ERC_MODELS.")
    return model


def _on_this_machine(name: str) -> Path | None:
    """Looks for the model without any request. Even to find a bucket's folder in the cache, the bucket is listed."""
    if is_uri(name) and not URL.fullmatch(name):
        return None
    with suppress(UserError):
        return on_disk(name)
    return None
