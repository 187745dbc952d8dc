"""One shard's work, which is the same in a Ray actor and in process."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import islice

import numpy as np

from erc_platform.corpora.manifest import Dialogue
from erc_platform.errors import UserError, loading
from erc_platform.extractors.contract import Row, Turn
from erc_platform.extractors.runtime import Runtime
from erc_platform.features.identity import Method
from erc_platform.features.store import Store


class LoadedMethod:
    """A feature with its models in memory."""

    def __init__(self, method: Method, device: str = "cpu", batch_size: int | None = None) -> None:
        self.method, extractor = method, method.extractor
        paths = {field: model.on_this_node() for field, model in method.models.items()}
        runtime = Runtime(paths, device, method.precision, batch_size or extractor.batch_sizes[device == "cuda"])
        with loading(method.name, extractor.kind, [model.name for model in method.models.values()]):
            self.extract = extractor.load(runtime)

    def __call__(self, dialogues: Sequence[Dialogue], upstream: Sequence[Sequence[Row]] = ()) -> list[list[Row]]:
        """Each dialogue's rows. `upstream` has those of the feature that it reads."""
        turns = [
            [Turn(**self.method.inputs(u), upstream=row) for u, row in zip(dialogue, rows, strict=True)]
            for dialogue, rows in zip(dialogues, upstream or [[Row()] * len(d) for d in dialogues], strict=True)
        ]
        rows = self.extract(turns)
        if any("values" in row.columns and not np.isfinite(row.columns["values"]).all() for row in rows):
            raise FloatingPointError(f"{self.method.name} gave values that are not finite; none was stored")
        remaining = iter(rows)
        return [list(islice(remaining, len(dialogue))) for dialogue in dialogues]


class ShardWriter:
    def __init__(self, method: Method, store: Store, device: str = "cpu", batch_size: int | None = None) -> None:
        self.method, self.store, self.device, self.batch_size = method, store, device, batch_size

    @cached_property
    def compute(self) -> LoadedMethod:
        if not self.store.exists(self.method):
            raise UserError(f"A node cannot see the store {self.store.uri}. Use a shared folder or an s3:// URI.")
        return LoadedMethod(self.method, self.device, self.batch_size)

    def __call__(self, dialogues: Sequence[Dialogue]) -> int:
        """Computes and stores the dialogues' rows, and returns how many they are."""
        source = self.method.upstream
        results = self.compute(dialogues, [self.store.read_rows(source, d) for d in dialogues] if source else ())
        for dialogue, rows in zip(dialogues, results, strict=True):
            self.store.write(self.method, dialogue, rows)
        return sum(map(len, dialogues))
