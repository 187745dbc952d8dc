"""One feature's pass on Ray Data. Actors read media and write Parquet themselves, and hand back receipts."""

from __future__ import annotations

import logging
import math
import warnings
from collections.abc import Sequence
from typing import Any

import ray.data

from erc_platform import console
from erc_platform.corpora.manifest import Dialogue
from erc_platform.distributed.capacity import Capacity
from erc_platform.errors import UserError
from erc_platform.features.extraction import ShardWriter
from erc_platform.features.plan import Pass, shards
from erc_platform.features.store import Store

GPU_SHARD_FACTOR = 4
CRASH_RETRIES = 2
"""By default Ray retries for ever a shard that kills its actor."""


class Extraction:
    def __init__(self, writer: ShardWriter, work: Sequence[Sequence[Dialogue]]) -> None:
        self.writer, self.work = writer, work

    def __call__(self, batch: dict[str, Any]) -> dict[str, list]:
        try:
            return {"rows": [sum(self.writer(self.work[shard]) for shard in batch["shard"])], "refusal": [""]}
        except UserError as error:  # Raised, it would be logged with a traceback.
            return {"rows": [0], "refusal": [str(error)]}


def run_pass(step: Pass, store: Store, capacity: Capacity) -> None:
    method, extractor = step.method, step.method.extractor
    rows = sum(map(len, step.todo))
    weight_bytes = sum(model.size for model in method.models.values())
    pool = capacity.actors(extractor.uses_gpu and bool(method.models), weight_bytes, most=len(step.todo))
    size = extractor.shard_rows * (GPU_SHARD_FACTOR if pool.gpus else 1)
    work = shards(step.todo, min(size, math.ceil(rows / pool.size)))

    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    # from_items needs no read task, which actors that hold every CPU would starve.
    dataset = ray.data.from_items([{"shard": n} for n in range(len(work))], override_num_blocks=len(work))
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        receipts = dataset.map_batches(
            Extraction,
            fn_constructor_args=(ShardWriter(method, store, pool.device, capacity.compute.batch_size), work),
            batch_size=1,
            compute=ray.data.ActorPoolStrategy(size=min(pool.size, len(work)), max_tasks_in_flight_per_actor=1),
            num_cpus=pool.cpus,
            num_gpus=pool.gpus,
            max_task_retries=CRASH_RETRIES,
        )
    receipts.set_name(method.name)
    with console.progress(f"{method.name} ({pool.size} on {pool.device}, {method.precision})", rows, "rows") as advance:
        for receipt in receipts.iter_batches(batch_size=None, prefetch_batches=0):
            if refusal := next(filter(None, receipt["refusal"]), None):
                raise UserError(refusal)
            advance(int(receipt["rows"].sum()))
