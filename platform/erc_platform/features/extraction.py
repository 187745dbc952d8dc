"""One shard's work, which is the same in a Ray actor and in process."""

from __future__ import annotations

import gc
from collections.abc import Sequence
from functools import cached_property
from itertools import islice

import numpy as np

from erc_platform.corpora.dialogues import Dialogue
from erc_platform.errors import UserError, loading, within_memory
from erc_platform.extractors.contract import Dialogues, Row, Turn
from erc_platform.extractors.runtime import Runtime
from erc_platform.features.identity import Method
from erc_platform.features.quarantine import harmful
from erc_platform.features.store import Store

GPU_READERS = 3
"""On a CPU they would only take turns with the network."""


class LoadedMethod:
    """A feature with its models in memory."""

    def __init__(self, method: Method, device: str = "cpu", batch_size: int | None = None) -> None:
        self.method = method
        paths = {field: model.on_this_node() for field, model in method.models.items()}
        size = batch_size or method.extractor.batch_sizes[device == "cuda"]
        self.runtime = Runtime(paths, device, method.precision, size, GPU_READERS if device == "cuda" else 1)
        with loading(method.name, method.extractor.kind, [model.name for model in method.models.values()]):
            self.extract = method.extractor.load(self.runtime)

    def __call__(self, dialogues: Sequence[Dialogue], upstream: Sequence[Sequence[Row]] = ()) -> list[list[Row]]:
        """Each dialogue's rows. `upstream` has those of the feature that it reads."""
        turns = [
            [Turn(**self.method.inputs(u), upstream=row) for u, row in zip(dialogue, rows, strict=True)]
            for dialogue, rows in zip(dialogues, upstream or [[Row()] * len(d) for d in dialogues], strict=True)
        ]
        rows = self._within_memory(turns)
        if any("values" in row.columns and not np.isfinite(row.columns["values"]).all() for row in rows):
            raise FloatingPointError(f"{self.method.name} gave values that are not finite; none was stored")
        remaining = iter(rows)
        return [list(islice(remaining, len(dialogue))) for dialogue in dialogues]

    def _within_memory(self, turns: Dialogues) -> list[Row]:
        def extract(size: int) -> list[Row]:
            self.runtime.batch_size = size
            return self.extract(turns)

        refusal = (
            f"features.{self.method.name} does not fit in the GPU's memory, even one item at a time. "
            "Lower compute.actors_per_gpu, or use a smaller model."
        )
        return within_memory(extract, self.runtime.batch_size, refusal)


class ShardWriter:
    def __init__(self, method: Method, store: Store, device: str = "cpu", batch_size: int | None = None) -> None:
        self.method, self.store, self.device, self.batch_size = method, store, device, batch_size

    @cached_property
    def compute(self) -> LoadedMethod:
        if not self.store.exists(self.method):
            raise UserError(f"A node cannot see the store {self.store.uri}. Use a shared folder or an s3:// URI.")
        gc.collect()  # An earlier feature's layers refer to themselves, so nothing else would free them in time.
        return LoadedMethod(self.method, self.device, self.batch_size)

    def __call__(self, dialogues: Sequence[Dialogue], stall_seconds: float | None = None) -> int:
        """Computes and stores the dialogues' rows, and returns how many they are.

        With `stall_seconds`, their clips are first tried in quarantine.
        """
        upstream: Sequence[Sequence[Row]] = ()
        if source := self.method.upstream:
            upstream = [self.store.read_rows(source, dialogue) for dialogue in dialogues]
        elif stall_seconds and self.method.extractor.decodes:
            upstream = self._quarantined(dialogues, stall_seconds)
        results = self.compute(dialogues, upstream)
        for dialogue, rows in zip(dialogues, results, strict=True):
            self.store.write(self.method, dialogue, rows)
        return sum(map(len, dialogues))

    def _quarantined(self, dialogues: Sequence[Dialogue], stall_seconds: float) -> list[list[Row]]:
        """Rows that stand upstream of the extractor, so that it passes over the harmful clips."""
        tracks, max_seconds = self.method.extractor.decodes, self.method.extractor.model_dump()["max_seconds"]
        segments = [segment for dialogue in dialogues for u in dialogue if (segment := u.segment(tracks[0]))]
        reasons: dict = harmful(segments, tracks, max_seconds, stall_seconds)
        found = [[reasons.get(u.segment(tracks[0])) for u in dialogue] for dialogue in dialogues]
        return [[Row(status="unreadable", reason=reason) if reason else Row() for reason in row] for row in found]
