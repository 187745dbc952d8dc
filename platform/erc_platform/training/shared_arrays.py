"""Large features are mapped from one temporary file, so that a node's workers and trials share their memory."""

from __future__ import annotations

import fcntl
import os
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

Padded = tuple[np.ndarray, np.ndarray]
"""A dialogue's values [N, S, size], and their mask [N, S]."""


def _folder() -> Path:
    folder = Path(tempfile.gettempdir(), f"erc-features-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.stat().st_uid != os.getuid():
        raise PermissionError(f"{folder} belongs to another user. Set TMPDIR to a folder of your own.")
    return folder


def shared(key: str, size: int, read: Callable[[], Iterable[Padded]]) -> list[Padded]:
    """What `read` gives, which only the first process on this machine calls. `key` must identify it."""
    path = _folder() / f"{key}.values"
    with (path.parent / "lock").open("w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        if not path.exists():
            _remove_unused()
            _write(path, read())
        with path.open("rb") as file:
            # The mapping holds this lock for as long as any of its arrays lives.
            fcntl.flock(file, fcntl.LOCK_SH)
            values = np.memmap(file, np.float32, "c").reshape(-1, size)
        with np.load(path.with_suffix(".npz")) as archive:
            masks, shapes = archive["masks"], archive["shapes"]
    starts = shapes[:-1].prod(axis=1).cumsum()
    parts = zip(np.split(np.asarray(values), starts), np.split(masks, starts), shapes, strict=True)
    return [(part.reshape(*shape, size), mask.reshape(shape)) for part, mask, shape in parts]


def _write(path: Path, dialogues: Iterable[Padded]) -> None:
    partial, masks = path.with_suffix(".partial"), []
    try:
        with partial.open("wb") as file:
            for values, mask in dialogues:
                file.write(values.data)
                masks.append(mask)
        np.savez(path.with_suffix(".npz"), masks=np.concatenate(masks, None), shapes=[mask.shape for mask in masks])
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _remove_unused() -> None:
    for path in [*_folder().glob("*.values"), *_folder().glob("*.partial")]:
        with suppress(OSError), path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()
            path.with_suffix(".npz").unlink(missing_ok=True)


def remove_unused() -> None:
    """The files that no process has mapped."""
    with suppress(OSError), (_folder() / "lock").open("w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX | fcntl.LOCK_NB)
        _remove_unused()
