"""One shard's work, which is the same in a Ray actor and in process."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import cached_property
from itertools import islice

import numpy as np

from erc_platform.corpora.dialogues import Dialogue
from erc_platform.errors import OutOfGpuMemory, UserError, is_out_of_memory, loading, within_memory
from erc_platform.extractors.contract import Dialogues, Extract, Row, Turn
from erc_platform.extractors.runtime import Runtime
from erc_platform.features.identity import Method
from erc_platform.features.quarantine import harmful
from erc_platform.features.store import Store
from erc_platform.gpu import release_cache, release_memory, spare_bytes

GPU_READERS = 3
"""On a CPU they would only take turns with the network."""
LOAD_WAITS = (2, 10)
"""Seconds before each further try at a load that ran out of GPU memory, in which another process may free some."""
MAKE_ROOM = "End other programs on the GPU, use a smaller model, or set compute.gpus=0."


class LoadedMethod:
    """A feature with its models in memory."""

    def __init__(self, method: Method, device: str = "cpu", batch_size: int | None = None) -> None:
        self.method = method
        paths = {field: model.on_this_node() for field, model in method.models.items()}
        self.largest_batch = size = batch_size or method.extractor.batch_sizes[device == "cuda"]
        self.fits_batches_to_memory = device == "cuda" and not batch_size
        self.runtime = Runtime(paths, device, method.precision, size, GPU_READERS if device == "cuda" else 1)
        self.extract = self._load()
        release_memory(device)  # Of the weights as they were read.

    def _load(self) -> Extract:
        method = self.method
        for wait in (0, *LOAD_WAITS):
            release_memory(self.runtime.device)
            time.sleep(wait)
            try:
                with loading(method.name, method.extractor.kind, [model.name for model in method.models.values()]):
                    return method.extractor.load(self.runtime)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
        raise OutOfGpuMemory(f"features.{method.name}: its models do not fit in the GPU's memory. {MAKE_ROOM}")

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
        planned = self.largest_batch
        if self.fits_batches_to_memory:  # At each call, since the next feature's models load after this one's.
            planned = max(min(planned, int(spare_bytes() // self.method.extractor.gpu_item_bytes)), 1)

        def extract(size: int) -> list[Row]:
            self.runtime.batch_size = size
            if size < planned:
                self.largest_batch = size
            return self.extract(turns)

        refusal = f"features.{self.method.name} does not fit in the GPU's memory, even one item at a time. {MAKE_ROOM}"
        rows = within_memory(extract, planned, refusal)
        release_cache(self.runtime.device)
        return rows


class ShardWriter:
    def __init__(self, method: Method, store: Store, device: str = "cpu", batch_size: int | None = None) -> None:
        self.method, self.store, self.device, self.batch_size = method, store, device, batch_size

    @cached_property
    def compute(self) -> LoadedMethod:
        if not self.store.exists(self.method):
            raise UserError(f"A node cannot see the store {self.store.uri}. Use a shared folder or an s3:// URI.")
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
        tracks, settings = self.method.extractor.decodes, self.method.extractor.model_dump()
        max_seconds = settings["max_seconds"] * settings["max_windows"]
        segments = [segment for dialogue in dialogues for u in dialogue if (segment := u.segment(tracks[0]))]
        reasons: dict = harmful(segments, tracks, max_seconds, stall_seconds)
        found = [[reasons.get(u.segment(tracks[0])) for u in dialogue] for dialogue in dialogues]
        return [[Row(status="unreadable", reason=reason) if reason else Row() for reason in row] for row in found]
