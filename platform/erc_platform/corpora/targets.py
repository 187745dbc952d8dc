"""What a model predicts for a row: one class, several labels, or continuous values.

A row's label is text in every task: `joy`, `joy;surprise` or `2.5;3.0`. Models and scores take it as numbers.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import get_args

import numpy as np

from erc_models.config import Task
from erc_platform.errors import UserError

SEPARATOR = ";"
NONE_APPLIES = "(none)"
"""The label of a multi-label row that was rated, and has none of the labels."""


@dataclass(frozen=True)
class Targets:
    names: tuple[str, ...]
    task: Task = "classes"

    def __len__(self) -> int:
        return len(self.names)

    def __str__(self) -> str:
        if self.task == "continuous":
            return f"continuous {', '.join(self.names)}"
        return f"{len(self)} labels{', several to a row' * (self.task == 'multilabel')}"

    def encode(self, labels: Iterable[str | None]) -> np.ndarray:
        """For classes [rows], with -1 for a row that has none of them. Otherwise [rows, targets], with NaN for none."""
        if self.task == "classes":
            numbers = {name: number for number, name in enumerate(self.names)}
            return np.array([numbers.get(label or "", -1) for label in labels], np.int64)
        return np.array([self._row(label) for label in labels], np.float64).reshape(-1, len(self))

    def _row(self, label: str | None) -> list[float]:
        if not label:
            return [np.nan] * len(self)
        parts = label.split(SEPARATOR)
        if self.task == "multilabel":
            return [float(name in parts) for name in self.names]
        return [float(part or "nan") for part in parts]

    def decode(self, rows: np.ndarray) -> list[str | None]:
        """The inverse of `encode`."""
        if self.task == "classes":
            return [self.names[number] if number >= 0 else None for number in rows.tolist()]
        return [self._text(row) if known else None for row, known in zip(rows.tolist(), is_labelled(rows), strict=True)]

    def _text(self, row: list[float]) -> str:
        if self.task == "multilabel":
            return SEPARATOR.join(name for name, value in zip(self.names, row, strict=True) if value) or NONE_APPLIES
        return SEPARATOR.join(f"{value:.9g}" if value == value else "" for value in row)

    def names_in(self, label: str | None) -> frozenset[str]:
        """The labels that a row has, or the continuous targets that it has a value for."""
        if not label or (label == NONE_APPLIES and self.task == "multilabel"):
            return frozenset()
        if self.task == "continuous":
            return frozenset(name for name, part in zip(self.names, label.split(SEPARATOR), strict=True) if part)
        return frozenset(label.split(SEPARATOR) if self.task == "multilabel" else [label])

    def translate(self, label: str | None, other: Targets, renamed: Mapping[str, str]) -> str | None:
        """The label in other targets' terms. A row whose labels all lack a new name is unlabelled."""
        if not label:
            return None
        if self.task == "continuous":
            values = {renamed.get(name): part for name, part in zip(self.names, label.split(SEPARATOR), strict=True)}
            parts = [values.get(name, "") for name in other.names]
            return SEPARATOR.join(parts) if any(parts) else None
        kept = {renamed.get(name) for name in self.names_in(label)}
        return SEPARATOR.join(name for name in other.names if name in kept) or (None if kept else NONE_APPLIES)

    def accepts(self, label: str) -> bool:
        try:
            return self.names_in(label) <= set(self.names) and not np.isinf(self.encode([label])).any()
        except ValueError:
            return False


def is_labelled(truth: np.ndarray) -> np.ndarray:
    """[rows], of encoded labels."""
    return truth >= 0 if truth.ndim == 1 else ~np.isnan(truth).all(axis=1)


def checked_task(task: str, corpus: str = "", offered: Iterable[str] = get_args(Task)) -> Task:
    for known in get_args(Task):
        if known in offered and known == task.lower().replace("-", ""):
            return known
    raise UserError(f"--task {task} is not a task{corpus and f' of {corpus}'}. Choose from: {', '.join(offered)}.")
