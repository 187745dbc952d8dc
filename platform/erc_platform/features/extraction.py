"""One shard's work, which is the same in a Ray actor and in process."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import islice
from threading import Lock

import numpy as np
import pyarrow as pa

from erc_platform.corpora.dialogues import Dialogue
from erc_platform.errors import OutOfGpuMemory, UserError, is_out_of_memory, loading, within_memory
from erc_platform.extractors.base import Dialogues, Extract, Row, Turn
from erc_platform.extractors.inference.handover import Handover
from erc_platform.extractors.inference.runtime import Runtime
from erc_platform.features.index import entries
from erc_platform.features.spec import FeatureSpec
from erc_platform.features.store import Store
from erc_platform.features.task_groups import Shard
from erc_platform.features.usage import Usage
from erc_platform.hardware.gpu import release_cache, release_memory, spare_bytes
from erc_platform.io.media import Harmful, Segment, isolating, keeping_sound, rehearse

GPU_READERS = 3
"""On a CPU they would only take turns with the network."""
LOAD_WAITS = (2, 10)
"""Seconds before each further try at a load that ran out of GPU memory, in which another process may free some."""
TRIED_SECONDS = 600
"""Of a clip in quarantine, for a plug-in that states no `max_seconds`."""
MAKE_ROOM = "End other programs on the GPU, use a smaller model, or set compute.gpus=0."


class LoadedExtractor:
    """A feature with its models in memory."""

    def __init__(
        self, spec: FeatureSpec, device: str = "cpu", batch_size: int | None = None, handover: Handover | None = None
    ) -> None:
        """`device` is the process's. A feature that has no use for a GPU stays on the CPU."""
        self.spec, self._lock, readers = spec, Lock(), GPU_READERS if device == "cuda" else 1
        device = device if spec.uses_gpu else "cpu"
        paths = {field: model.on_this_node() for field, model in spec.models.items()}
        self.largest_batch = size = batch_size or spec.extractor.batch_sizes[device == "cuda"]
        self.fits_batches_to_memory = device == "cuda" and not batch_size
        self.runtime = Runtime(paths, device, spec.precision, size, readers, handover or Handover())
        self.extract = self._load()
        release_memory(device)  # Of the weights as they were read.

    def _load(self) -> Extract:
        spec = self.spec
        for wait in (0, *LOAD_WAITS):
            release_memory(self.runtime.device)
            time.sleep(wait)
            try:
                with loading(
                    f"features.{spec.name}", spec.extractor.kind, [model.name for model in spec.models.values()]
                ):
                    return spec.extractor.load(self.runtime)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
        raise OutOfGpuMemory(f"features.{spec.name}: its models do not fit in the GPU's memory. {MAKE_ROOM}")

    def __call__(self, dialogues: Sequence[Dialogue], upstream: Sequence[Sequence[Row]] = ()) -> list[list[Row]]:
        """Each dialogue's rows. `upstream` has those of the feature that it reads."""
        turns = [
            [Turn(**self.spec.inputs(u), upstream=row) for u, row in zip(dialogue, rows, strict=True)]
            for dialogue, rows in zip(dialogues, upstream or [[Row()] * len(d) for d in dialogues], strict=True)
        ]
        with self._lock:
            rows = list(self._within_memory(turns))
        if len(rows) != (wanted := sum(map(len, turns))):
            raise UserError(f"features.{self.spec.name}: its extractor gave {len(rows)} rows for {wanted} turns.")
        if any("values" in row.columns and not np.isfinite(row.columns["values"]).all() for row in rows):
            raise FloatingPointError(f"{self.spec.name} gave values that are not finite; none was stored")
        remaining = iter(rows)
        return [list(islice(remaining, len(dialogue))) for dialogue in dialogues]

    def _within_memory(self, turns: Dialogues) -> list[Row]:
        planned = self.largest_batch
        if self.fits_batches_to_memory:  # At each call, since the next feature's models load after this one's.
            planned = max(min(planned, int(spare_bytes() // self.spec.extractor.gpu_item_bytes)), 1)

        def extract(size: int) -> list[Row]:
            self.runtime.batch_size = size
            if size < planned:
                self.largest_batch = size
            return self.extract(turns)

        refusal = f"features.{self.spec.name} does not fit in the GPU's memory, even one item at a time. {MAKE_ROOM}"
        rows = within_memory(extract, planned, refusal)
        release_cache(self.runtime.device)
        return rows


class ShardWriter:
    def __init__(
        self,
        spec: FeatureSpec,
        store: Store,
        device: str = "cpu",
        batch_size: int | None = None,
        handover: Handover | None = None,
    ) -> None:
        self.spec, self.store, self.device, self.batch_size, self.handover = spec, store, device, batch_size, handover

    @cached_property
    def compute(self) -> LoadedExtractor:
        if not self.store.exists(self.spec):
            raise UserError(f"A node cannot see the store {self.store.uri}. Use a shared folder or an s3:// URI.")
        return LoadedExtractor(self.spec, self.device, self.batch_size, self.handover)

    def __call__(self, dialogues: Sequence[Dialogue], stall_seconds: float | None = None) -> pa.Table:
        """Computes and stores the dialogues' rows, and returns their entries for the index.

        With `stall_seconds`, their clips are first tried in quarantine.
        """
        upstream: Sequence[Sequence[Row]] = ()
        if source := self.spec.upstream:
            upstream = [self.store.read_rows(source, dialogue) for dialogue in dialogues]
        elif stall_seconds and self.spec.extractor.decodes:
            upstream = self._quarantined(dialogues, stall_seconds)
        results = self.compute(dialogues, upstream)
        for dialogue, rows in zip(dialogues, results, strict=True):
            self.store.write(self.spec, dialogue, rows)
        statuses = ([(row.status, row.reason) for row in rows] for rows in results)
        return entries(self.spec, zip(dialogues, statuses, strict=True))

    def _quarantined(self, dialogues: Sequence[Dialogue], stall_seconds: float) -> list[list[Row]]:
        """Rows that stand upstream of the extractor, so that it passes over the harmful clips."""
        tracks, settings = self.spec.extractor.decodes, self.spec.extractor.model_dump()
        max_seconds = settings.get("max_seconds", TRIED_SECONDS) * settings.get("max_windows", 1)

        def tried(segment: Segment | None) -> Row:
            try:
                if segment:
                    rehearse(segment, tracks, max_seconds)
            except Harmful as error:
                return Row(status="unreadable", reason=str(error))
            return Row()

        with isolating(stall_seconds):
            return [[tried(u.segment(tracks[0])) for u in dialogue] for dialogue in dialogues]


class GroupWriter:
    """Takes shards through a group's features, which share each clip's decoding and its detected faces."""

    def __init__(
        self, specs: Sequence[FeatureSpec], store: Store, device: str = "cpu", batch_size: int | None = None
    ) -> None:
        self.handover = Handover()
        self.writers = [ShardWriter(spec, store, device, batch_size, self.handover) for spec in specs]

    def __call__(self, shard: Shard, stall_seconds: float | None = None) -> list[tuple[int, pa.Table, Usage]]:
        """For each feature that had work: its place in the group, its entries for the index, and its cost."""
        todo = {place: [d for d, lacks in shard if place in lacks] for place in range(len(self.writers))}
        todo = {place: dialogues for place, dialogues in todo.items() if dialogues}
        self.handover.extractors = [self.writers[place].spec.extractor for place in todo]
        try:
            with keeping_sound():
                return [
                    (place, *Usage.of(partial(self.writers[place], own, stall_seconds), sum(map(len, own))))
                    for place, own in todo.items()
                ]
        finally:
            self.handover.results.clear()
