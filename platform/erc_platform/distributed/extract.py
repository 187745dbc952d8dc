"""Extraction on Ray Data. Actors read media and write Parquet themselves, and hand back receipts.

An actor takes seconds to start, so one pool serves every feature that runs on its device, one group after another.
"""

from __future__ import annotations

import os
import pickle
import traceback
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from queue import SimpleQueue

import pyarrow as pa
import ray

from erc_platform import progress
from erc_platform.distributed.actor_pool import receipts
from erc_platform.distributed.autoscaler import watching_launches
from erc_platform.distributed.capacity import Capacity, Pool
from erc_platform.errors import OutOfGpuMemory, UserError
from erc_platform.features.extraction import GroupWriter
from erc_platform.features.graph import FeatureTask
from erc_platform.features.index import add_entries
from erc_platform.features.orders import from_block, to_blocks
from erc_platform.features.spec import FeatureSpec
from erc_platform.features.store import Store
from erc_platform.features.task_groups import Shard, TaskGroup, task_groups
from erc_platform.features.usage import Usage
from erc_platform.hardware.allocator import keep_freed_memory
from erc_platform.hardware.gpu import claim_device, release_memory
from erc_platform.io import watchdog
from erc_platform.recipe import Compute

FRUITLESS_ROUNDS = 3
LOOSE_TABLES = 1000
"""So many small tables of entries are joined, since each takes far more memory than its rows."""


@dataclass(frozen=True)
class Receipt:
    """What an actor hands back for a block. An error comes back in it, so Ray drops only blocks whose actor died."""

    node: str = ""
    done: Sequence[tuple[str, pa.Table, Usage]] = ()
    """For each shard and feature: the feature's folder, its entries for the index, and its cost."""
    refusal: UserError | None = None
    fault: str = ""


@dataclass(frozen=True)
class Job:
    """What every actor of a pool is told once."""

    groups: Sequence[Sequence[FeatureSpec]]
    store: Store
    gpu_share: float
    compute: Compute
    isolate_decoding: bool


class ExtractFeatures:
    def __init__(self, job: Job) -> None:
        keep_freed_memory()
        # OpenCV would start a thread for each of the node's cores, in every actor.
        os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
        self.job, self.device = job, ""
        self.writers: dict[int, GroupWriter] = {}
        self.too_large: dict[int, OutOfGpuMemory] = {}
        """By group, so that its other shards are handed back without another try."""

    def __call__(self, block: pa.Table) -> dict[str, list]:
        node = ray.get_runtime_context().get_node_id()
        try:
            receipt = Receipt(node, self._write(*from_block(block)))
        except UserError as error:
            receipt = Receipt(node, refusal=error)
        except Exception:
            receipt = Receipt(node, fault=traceback.format_exc())
        return {"receipt": [pickle.dumps(receipt)]}

    def _write(self, group: int, shards: Sequence[Shard]) -> list[tuple[str, pa.Table, Usage]]:
        job, specs = self.job, self.job.groups[group]
        watchdog.watch(job.compute.stall_seconds)
        if refusal := self.too_large.get(group):
            raise refusal
        self.device = self.device or claim_device(job.gpu_share)
        if group not in self.writers:  # The last group's models go before the next one's load.
            self.writers = {group: GroupWriter(specs, job.store, self.device, job.compute.batch_size)}
            release_memory(self.device)
        stall_seconds = job.compute.stall_seconds if job.isolate_decoding else None
        try:
            return [
                (specs[place].folder, entries, usage)
                for shard in shards
                for place, entries, usage in self.writers[group](shard, stall_seconds)
            ]
        except OutOfGpuMemory as error:
            self.too_large[group] = OutOfGpuMemory(str(error))  # Its traceback would hold the models.
            raise


def run_tasks(tasks: Sequence[FeatureTask], store: Store, capacity: Callable[[], Capacity]) -> None:
    """Shards that are left over are done in another round.

    If an actor or a node died, each clip is then first tried in quarantine. If a share of a GPU was too small, half as
    many actors then share it.
    """
    isolate_decoding, fruitless, limits = False, 0, dict[str, int]()
    while work := task_groups(tasks):
        before, present = sum(len(step.todo) for step in tasks), capacity()
        crowded = _run_round(
            work, store, replace(present, compute=present.compute.model_copy(update=limits)), isolate_decoding
        )
        tasks = [FeatureTask(step.spec, store.missing(step.spec, step.todo)) for step in tasks]
        if crowded:
            limits = {"actors_per_gpu": crowded // 2}
            progress.note(f"{crowded} actors do not fit on one GPU, so the rest is done with {crowded // 2}")
        elif lost := [step for step in tasks if step.todo]:
            isolate_decoding, fruitless = True, fruitless + 1 if sum(len(step.todo) for step in lost) == before else 0
            name, dialogues = lost[0].spec.name, lost[0].todo
            if fruitless == FRUITLESS_ROUNDS:
                raise UserError(
                    f"features.{name}: workers keep dying on {len(dialogues)} dialogues, such as "
                    f"{dialogues[0][0].dialogue_id}, and no clip is the cause. They may lack memory: lower "
                    "compute.actors or compute.batch_size. Finished work is kept."
                )
            progress.note(f"A worker died, so {len(dialogues)} dialogues of {name} are done again")


def _run_round(work: Sequence[TaskGroup], store: Store, capacity: Capacity, isolate_decoding: bool) -> int:
    """Returns how many actors shared a GPU if that was too many, and otherwise 0."""

    def pool(groups: Sequence[TaskGroup], beside: Pool | None = None) -> Pool:
        weight_bytes, most = max(c.weight_bytes for c in groups), sum(len(c.dialogues) for c in groups)
        return capacity.actors(groups is on_gpu, weight_bytes, most, beside)

    on_gpu = [group for group in work if group.uses_gpu and capacity.gpus]
    on_cpu = [group for group in work if not (group.uses_gpu and capacity.gpus)]
    stages = [[(groups, pool(groups))] for groups in (on_gpu, on_cpu) if groups]
    if on_gpu and on_cpu and (spare := pool(on_cpu, beside=pool(on_gpu))).size:
        stages = [[(on_gpu, pool(on_gpu)), (on_cpu, spare)]]
    return max(_run_stage(stage, store, capacity.compute, isolate_decoding) for stage in stages)


def _run_stage(
    stage: Sequence[tuple[Sequence[TaskGroup], Pool]], store: Store, compute: Compute, isolate_decoding: bool
) -> int:
    """Its pools run at the same time. Only the first may use GPUs."""
    title = "; ".join(f"{', '.join(_names(groups))} (up to {p.size} on {p.device})" for groups, p in stage)
    rows = sum(len(d) for groups, _ in stage for group in groups for step in group.tasks for d in step.todo)
    progress.note(f"Extracting {title}")
    first, crowded, nodes, usage = stage[0][1], 0, set[str](), dict[str, Usage]()
    specs = {spec.folder: spec for groups, _ in stage for group in groups for spec in group.specs}
    entries = defaultdict[str, list[pa.Table]](list)
    with progress.task("Extracting", rows, "rows") as advance, ExitStack() as stack:
        stack.enter_context(watching_launches(first.resource))
        streams = [_receipts(groups, pool, store, compute, isolate_decoding) for groups, pool in stage]
        for receipt in stack.enter_context(closing(streams[0])) if len(streams) == 1 else _merged(streams):
            if isinstance(receipt.refusal, OutOfGpuMemory) and 0 < first.gpus < 1:
                crowded = round(1 / first.gpus)
            elif receipt.refusal:
                raise receipt.refusal
            elif receipt.fault:
                raise RuntimeError(f"An extraction actor failed.\n{receipt.fault}")
            nodes.add(receipt.node)
            for folder, own, used in receipt.done:
                usage[folder] = usage.get(folder, Usage()) + used
                entries[folder].append(own)
                if len(entries[folder]) > LOOSE_TABLES:
                    entries[folder] = [pa.concat_tables(entries[folder]).combine_chunks()]
                advance(used.rows)
    for folder, used in usage.items():
        add_entries(store, specs[folder], pa.concat_tables(entries[folder]))
        progress.note(f"Extracted {specs[folder].name}: {used}")
    if len(nodes) > 1:
        progress.note(f"Extracted on {len(nodes)} nodes")
    return crowded


def _names(groups: Sequence[TaskGroup]) -> list[str]:
    return [spec.name for group in groups for spec in group.specs]


def _receipts(
    groups: Sequence[TaskGroup], pool: Pool, store: Store, compute: Compute, isolate_decoding: bool
) -> Generator[Receipt, None, None]:
    job = Job([group.specs for group in groups], store, pool.gpus, compute, isolate_decoding)
    blocks = [block for n, group in enumerate(groups) for block in to_blocks(n, group, pool.size, bool(pool.gpus))]
    yield from receipts(ExtractFeatures, job, blocks, pool, f"extract {', '.join(_names(groups))}")


def _merged(streams: Sequence[Iterator[Receipt]]) -> Iterator[Receipt]:
    arrivals: SimpleQueue[Receipt | None] = SimpleQueue()

    def forward(stream: Iterator[Receipt]) -> None:
        try:
            for receipt in stream:
                arrivals.put(receipt)
        except Exception:
            arrivals.put(Receipt(fault=traceback.format_exc()))
        arrivals.put(None)

    for stream in streams:
        progress.start_thread(partial(forward, stream))
    return chain.from_iterable(iter(arrivals.get, None) for _ in streams)
