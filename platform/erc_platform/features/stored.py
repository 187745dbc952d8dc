"""A feature's stored rows for a corpus, as pandas, NumPy, Arrow or Ray data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from erc_platform.corpora.dialogues import Dialogue
from erc_platform.corpora.manifest import Manifest
from erc_platform.errors import UserError
from erc_platform.extractors.base import SEQUENCE
from erc_platform.features.spec import FeatureSpec
from erc_platform.features.store import Store
from erc_platform.results import Block, Result, Table

if TYPE_CHECKING:
    import pandas as pd

FROM_MANIFEST = ("split", "speaker", "label")


def read_labelled(spec: FeatureSpec, store: Store, dialogues: Sequence[Dialogue]) -> pa.Table:
    table = pa.concat_tables(store.read_each(spec, dialogues)).replace_schema_metadata(None)
    for place, name in enumerate(FROM_MANIFEST, start=2):
        table = table.add_column(place, name, pa.array([getattr(u, name) for d in dialogues for u in d], pa.string()))
    return table


@dataclass(frozen=True)
class StoredFeature(Result):
    """One feature, with a row for each utterance in the corpus's order. Nothing is read until it is asked for.

    Each method takes `split`, which is "train", "dev" or "test", or None for all rows. A split with no rows raises
    `UserError`.
    """

    spec: FeatureSpec = field(repr=False)
    manifest: Manifest
    store: Store = field(repr=False)
    _as_dataset: Callable[[FeatureSpec, Store, Sequence[Dialogue]], Any] = field(repr=False)

    def to_arrow(self, split: str | None = None) -> pa.Table:
        """`dialogue_id`, `utterance_id`, `split`, `speaker`, `label`, `status`, `reason`, and the feature's columns."""
        return read_labelled(self.spec, self.store, self._dialogues(split))

    def to_pandas(self, split: str | None = None) -> pd.DataFrame:
        """The columns of `to_arrow`. A cell of `values` is an array, or None where the status is not "ok"."""
        return self.to_arrow(split).to_pandas()

    def to_numpy(self, split: str | None = None) -> np.ndarray:
        """`values` as float32 [rows, size], or [rows, steps, size] for a sequence, in the order of `to_pandas`.

        A missing row is all NaN, and so are the steps after a sequence's end. A feature without vectors, such as
        `faces`, raises `UserError`.
        """
        if "values" not in self.spec.extractor.columns:
            raise UserError(f"The feature {self.spec.name} holds no vectors. Use to_pandas().")
        tables = self.store.read_each(self.spec, self._dialogues(split), ["values"])
        column = pa.concat_tables(tables)["values"].cast(
            pa.large_list(self.spec.extractor.columns["values"].value_type)
        )
        column = column.combine_chunks()
        sequence = self.spec.extractor.columns["values"] == SEQUENCE
        steps = (column.value_lengths().fill_null(0) if sequence else column.is_valid().cast(pa.int32())).to_numpy()
        flat = (column.flatten().flatten() if sequence else column.flatten()).to_numpy()
        values = np.full((len(steps), max(steps.max(), 1), len(flat) // max(steps.sum(), 1)), np.nan, np.float32)
        values[np.arange(values.shape[1]) < steps[:, None]] = flat.reshape(steps.sum(), values.shape[2])
        return values if sequence else values[:, 0]

    def to_ray(self, split: str | None = None) -> Any:
        """A `ray.data.Dataset` with the columns of `to_arrow`, which Ray's workers read from the store.

        If this process has no Ray, one is started, and runs until `ray.shutdown()`.
        """
        return self._as_dataset(self.spec, self.store, self._dialogues(split))

    def blocks(self) -> Iterable[Block]:
        first = read_labelled(self.spec, self.store, self.manifest.dialogues[:1]).slice(0, 5)
        rows = [
            [f"{len(cell)} values" if isinstance(cell, list) else cell for cell in row.values()]
            for row in first.to_pylist()
        ]
        title = f"The first of {sum(map(len, self.manifest.dialogues)):,} rows of {self.spec.name}"
        return [Table(title, first.column_names, rows)]

    def _dialogues(self, split: str | None) -> Sequence[Dialogue]:
        if not (dialogues := (self.manifest.split(split) if split else self.manifest).dialogues):
            raise UserError(f"{self.manifest.source} has no {split} rows. The splits are train, dev and test.")
        return dialogues
