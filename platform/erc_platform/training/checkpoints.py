"""Checkpoints in the store for a loop that runs outside Ray Train, which keeps its own."""

from __future__ import annotations

import tempfile
from pathlib import Path

from pyarrow import fs

from erc_platform.features.store import Store
from erc_platform.training.loop import Loop

WHOLE = "whole"
"""An empty file, written last."""


def _whole(store: Store, name: str) -> list[str]:
    """The finished checkpoints' folders, oldest first."""
    entries = store.fs.get_file_info(fs.FileSelector(f"{store.scratch}/{name}", allow_not_found=True, recursive=True))
    return sorted(entry.path.removesuffix(f"/{WHOLE}") for entry in entries if entry.base_name == WHOLE)


def save_to_store(loop: Loop, store: Store, name: str) -> None:
    earlier, target = _whole(store, name), f"{store.scratch}/{name}/epoch-{len(loop.history):06}"
    store.fs.create_dir(target)
    with tempfile.TemporaryDirectory() as folder:
        loop.save(Path(folder))
        fs.copy_files(folder, target, destination_filesystem=store.fs, use_threads=False)
    store.fs.open_output_stream(f"{target}/{WHOLE}").close()
    for stale in set(earlier) - {target}:
        store.fs.delete_dir(stale)


def restore_latest(loop: Loop, store: Store, name: str) -> None:
    if checkpoints := _whole(store, name):
        with tempfile.TemporaryDirectory() as folder:
            fs.copy_files(checkpoints[-1], folder, source_filesystem=store.fs, use_threads=False)
            loop.restore(Path(folder))
