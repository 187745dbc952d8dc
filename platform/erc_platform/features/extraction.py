"""One shard's work, which is the same in a Ray actor and in process."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from erc_platform.corpora.manifest import Dialogue
from erc_platform.errors import UserError, loading
from erc_platform.extractors.contract import Extract, Row, Turn
from erc_platform.extractors.runtime import Runtime
from erc_platform.features.identity import Method
from erc_platform.features.store import Store


class ShardWriter:
    def __init__(self, method: Method, store: Store, device: str = "cpu", batch_size: int | None = None) -> None:
        self.method, self.store, self.device = method, store, device
        self.batch_size = batch_size or method.extractor.batch_sizes[device == "cuda"]

    @cached_property
    def extract(self) -> Extract:
        if not self.store.exists(self.method):
            raise UserError(f"A node cannot see the store {self.store.uri}. Use a shared folder or an s3:// URI.")
        paths = {field: model.on_this_node() for field, model in self.method.models.items()}
        with loading(self.method.name, self.method.extractor.kind, [m.name for m in self.method.models.values()]):
            return self.method.extractor.load(Runtime(paths, self.device, self.method.precision, self.batch_size))

    def __call__(self, dialogues: Sequence[Dialogue]) -> int:
        """Computes and stores the dialogues' rows, and returns how many they are."""
        rows = self.extract([self._turns(dialogue) for dialogue in dialogues])
        if any("values" in row.columns and not np.isfinite(row.columns["values"]).all() for row in rows):
            raise FloatingPointError(f"{self.method.name} gave values that are not finite; none was stored")
        start = 0
        for dialogue in dialogues:
            self.store.write(self.method, dialogue, rows[start : start + len(dialogue)])
            start += len(dialogue)
        return start

    def _turns(self, dialogue: Dialogue) -> list[Turn]:
        upstream = self.method.upstream
        rows = self.store.read_rows(upstream, dialogue) if upstream else [Row()] * len(dialogue)
        return [Turn(**self.method.inputs(u), upstream=row) for u, row in zip(dialogue, rows, strict=True)]
