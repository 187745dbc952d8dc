"""A trainer's checkpoints in the store. A kill at any moment leaves the latest whole one readable."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic

from pyarrow import fs
from torch import Tensor

from erc_platform.features.store import Store
from erc_platform.io.locations import is_uri
from erc_platform.training.steps import on_first_worker, rank_and_size
from erc_platform.training.trainer import History, Trainer, read_best

WHOLE = "whole"
"""An empty file, written last."""
PREFIX = "after-"
WORK_PER_SAVE = 10
"""Training goes on for at least this many times as long as the last checkpoint took to write."""


class Checkpoints:
    """Every worker calls each method at the same step, and the first one writes."""

    def __init__(self, store: Store, name: str, seconds: float = 0, every_epoch: bool = True) -> None:
        """One is due every `seconds`."""
        self.every_epoch = every_epoch
        self.store, self.folder, self.seconds = store, f"{store.scratch}/{name}", seconds
        self._due = 0.0

    def save_if_due(self, trainer: Trainer) -> bool:
        if due := on_first_worker(monotonic() >= self._due, trainer.device):
            self.save(trainer)
        return due

    def save(self, trainer: Trainer) -> None:
        began, system = monotonic(), self.store.fs
        trainer.note_generators()
        if rank_and_size()[0] == 0:
            target = f"{self.folder}/{PREFIX}{len(trainer.history):06}-epochs-{len(trainer.losses):09}-steps"
            if target not in self._whole():
                system.create_dir(target)
                self._write(trainer, target)
                system.open_output_stream(f"{target}/{WHOLE}").close()
            for entry in system.get_file_info(fs.FileSelector(self.folder)):
                if entry.base_name.startswith(PREFIX) and entry.path != target:
                    system.delete_dir(entry.path)
        self._due = monotonic() + max(self.seconds, WORK_PER_SAVE * (monotonic() - began))

    def restore(self, trainer: Trainer) -> bool:
        """From the latest, if there is one. It starts the clock, so call it on the worker."""
        if found := bool(self._whole()):
            with self._latest() as folder:
                trainer.restore(folder)
        self._due = monotonic() + self.seconds
        return found

    def best(self) -> tuple[dict[str, Tensor], History]:
        with self._latest("best.safetensors", "history.json") as folder:
            return read_best(folder)

    def _whole(self) -> list[str]:
        """The finished checkpoints' folders, oldest first."""
        entries = self.store.fs.get_file_info(fs.FileSelector(self.folder, allow_not_found=True))
        marks = [f"{entry.path}/{WHOLE}" for entry in entries if entry.base_name.startswith(PREFIX)]
        return sorted(
            mark.path.removesuffix(f"/{WHOLE}") for mark in self.store.fs.get_file_info(marks) if mark.is_file
        )

    def _write(self, trainer: Trainer, target: str) -> None:
        if not is_uri(self.store.uri):
            trainer.save(Path(target))
            return
        with tempfile.TemporaryDirectory() as folder:
            trainer.save(Path(folder))
            fs.copy_files(folder, target, destination_filesystem=self.store.fs, use_threads=False)

    @contextmanager
    def _latest(self, *names: str) -> Iterator[Path]:
        """A local folder with these of its files, or with all."""
        source, system = self._whole()[-1], self.store.fs
        if not is_uri(self.store.uri):
            yield Path(source)
            return
        with tempfile.TemporaryDirectory() as folder:
            for name in names or [entry.base_name for entry in system.get_file_info(fs.FileSelector(source))]:
                fs.copy_files(f"{source}/{name}", f"{folder}/{name}", source_filesystem=system)
            yield Path(folder)
