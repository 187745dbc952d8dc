"""Extraction on Ray Data. Actors read media and write Parquet themselves, and hand back receipts.

An actor takes seconds to start, so one pool serves every feature that runs on its device, one chain after another.
"""

from __future__ import annotations

import logging
import os
import pickle
import traceback
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import chain as joined
from queue import SimpleQueue
from threading import Thread
from typing import Any

import ray.data

from erc_platform import console, watchdog
from erc_platform.allocator import keep_freed_memory
from erc_platform.distributed.capacity import Capacity, Pool
from erc_platform.errors import UserError
from erc_platform.extractors.runtime import usable
from erc_platform.features.chains import Chain, Shard, chains
from erc_platform.features.extraction import ShardWriter
from erc_platform.features.identity import Method
from erc_platform.features.plan import Pass
from erc_platform.features.store import Store
from erc_platform.recipe import Compute

FRUITLESS_ROUNDS = 3
Receipt = dict[str, Any]


class ExtractFeatures:
    def __init__(self) -> None:
        keep_freed_memory()
        # OpenCV would start a thread for each of the node's cores, in every actor.
        os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
        self.writers: dict[str, ShardWriter] = {}

    def __call__(self, batch: dict[str, Any]) -> dict[str, list]:
        """An error comes back as text. Ray then drops only the shards whose actor died."""
        rows, refusal, fault = 0, "", ""
        try:
            rows = sum(self._write(*pickle.loads(order)) for order in batch["order"])
        except UserError as error:
            refusal = str(error)
        except Exception:
            fault = traceback.format_exc()
        node = ray.get_runtime_context().get_node_id()
        return {"rows": [rows], "refusal": [refusal], "fault": [fault], "node": [node]}

    def _write(
        self, methods: list[Method], shard: Shard, store: Store, device: str, compute: Compute, wary: bool
    ) -> int:
        watchdog.watch(compute.stall_seconds)
        # The last chain's models go before the next one's load.
        self.writers = {
            m.folder: self.writers.get(m.folder)
            or ShardWriter(m, store, usable(device if m.uses_gpu else "cpu"), compute.batch_size)
            for m in methods
        }
        return sum(self.writers[methods[n].folder](todo, compute.stall_seconds if wary else None) for n, todo in shard)


def run_passes(passes: Sequence[Pass], store: Store, capacity: Callable[[], Capacity]) -> None:
    """What dies with an actor or a node is done in another round, in which each clip is first tried in quarantine."""
    wary, fruitless = False, 0
    while work := chains(passes):
        before = sum(len(step.todo) for step in passes)
        _run_round(work, store, capacity(), wary)
        passes = [Pass(step.method, store.missing(step.method, step.todo)) for step in passes]
        if lost := [step for step in passes if step.todo]:
            wary, fruitless = True, fruitless + 1 if sum(len(step.todo) for step in lost) == before else 0
            name, dialogues = lost[0].method.name, lost[0].todo
            if fruitless == FRUITLESS_ROUNDS:
                raise UserError(
                    f"features.{name}: workers keep dying on {len(dialogues)} dialogues, such as "
                    f"{dialogues[0][0].dialogue_id}, and no clip is the cause. They may lack memory: lower "
                    "compute.actors or compute.batch_size. Finished work is kept."
                )
            console.say(f"A worker died, so {len(dialogues)} dialogues of {name} are done again", stderr=True)


def _run_round(work: Sequence[Chain], store: Store, capacity: Capacity, wary: bool) -> None:
    def pool(group: Sequence[Chain], beside: Pool | None = None) -> Pool:
        weight_bytes, most = max(c.weight_bytes for c in group), sum(len(c.dialogues) for c in group)
        return capacity.actors(group is on_gpu, weight_bytes, most, beside)

    on_gpu = [chain for chain in work if chain.uses_gpu and capacity.gpus]
    on_cpu = [chain for chain in work if not (chain.uses_gpu and capacity.gpus)]
    stages = [[(group, pool(group))] for group in (on_gpu, on_cpu) if group]
    if on_gpu and on_cpu and (spare := pool(on_cpu, beside=pool(on_gpu))).size:
        stages = [[(on_gpu, pool(on_gpu)), (on_cpu, spare)]]

    for stage in stages:
        title = "; ".join(f"{', '.join(_names(group))} (up to {p.size} on {p.device})" for group, p in stage)
        rows = sum(len(d) for group, _ in stage for chain in group for step in chain.passes for d in step.todo)
        console.say(f"Extracting {title}", stderr=True)
        nodes = set()
        with console.progress("Extracting", rows, "rows") as advance, ExitStack() as stack:
            streams = [_receipts(group, p, store, capacity.compute, wary) for group, p in stage]
            for receipt in stack.enter_context(closing(streams[0])) if len(streams) == 1 else _merged(streams):
                if receipt["refusal"]:
                    raise UserError(receipt["refusal"])
                if receipt["fault"]:
                    raise RuntimeError(f"An extraction actor failed.\n{receipt['fault']}")
                nodes.add(receipt["node"])
                advance(int(receipt["rows"]))
        if len(nodes) > 1:
            console.say(f"Extracted on {len(nodes)} nodes", stderr=True)


def _names(group: Sequence[Chain]) -> list[str]:
    return [method.name for chain in group for method in chain.methods]


def _receipts(
    group: Sequence[Chain], pool: Pool, store: Store, compute: Compute, wary: bool
) -> Generator[Receipt, None, None]:
    orders = [
        {"order": pickle.dumps((chain.methods, shard, store, pool.device, compute, wary))}
        for chain in group
        for shard in chain.shards(pool.size, bool(pool.gpus))
    ]
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars, context.max_errored_blocks, context.max_consecutive_actor_init_deaths = False, -1, 20
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    # from_items needs no read task, which actors that hold every CPU would starve.
    dataset = ray.data.from_items(orders, override_num_blocks=len(orders))
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        receipts = dataset.map_batches(
            ExtractFeatures,
            batch_size=1,
            compute=ray.data.ActorPoolStrategy(size=min(pool.size, len(orders)), max_tasks_in_flight_per_actor=1),
            num_cpus=pool.cpus,
            num_gpus=pool.gpus,
            # By default Ray retries for ever a shard that kills its actor.
            max_task_retries=0,
            max_restarts=0,
        )
    receipts.set_name(f"extract {', '.join(_names(group))}")
    for batch in receipts.iter_batches(batch_size=None, prefetch_batches=0):
        yield from (dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True))


def _merged(streams: Sequence[Iterator[Receipt]]) -> Iterator[Receipt]:
    arrivals: SimpleQueue[Receipt | None] = SimpleQueue()

    def forward(stream: Iterator[Receipt]) -> None:
        try:
            for receipt in stream:
                arrivals.put(receipt)
        except Exception:
            arrivals.put({"refusal": "", "fault": traceback.format_exc()})
        arrivals.put(None)

    for stream in streams:
        Thread(target=forward, args=(stream,), daemon=True).start()
    return joined.from_iterable(iter(arrivals.get, None) for _ in streams)
