"""Sends orders to a pool of actors on Ray Data, one at a time to each."""

from __future__ import annotations

import logging
import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

import pyarrow as pa
import ray.data
from ray import cloudpickle

from erc_platform import progress
from erc_platform.distributed.autoscaler import watching_launches
from erc_platform.distributed.capacity import Pool
from erc_platform.distributed.shipping import WithPlugins
from erc_platform.errors import UserError
from erc_platform.hardware.allocator import keep_freed_memory
from erc_platform.hardware.gpu import claim_device
from erc_platform.io.media import isolating
from erc_platform.process_state import set_log_level

T = TypeVar("T")
R = TypeVar("R")
ROUNDS = 3


def receipts(actor: type, argument: object, orders: list[pa.Table], pool: Pool, name: str) -> Iterator[Any]:
    """What the actors hand back, as it comes. The order that an actor held when it died has no receipt.

    An order is a table of one row. The list of orders is emptied once they are in Ray's object store.
    """
    set_log_level("ray.data", logging.CRITICAL)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        # from_blocks needs no read task, which actors that hold every CPU would starve.
        dataset, size = ray.data.from_blocks(orders), min(pool.size, len(orders))
        orders.clear()
        context = dataset.context  # Its own copy of the process's settings.
        context.enable_progress_bars, context.max_errored_blocks = False, -1
        context.max_consecutive_actor_init_deaths = 20
        answers = dataset.map_batches(
            actor,
            fn_constructor_args=[WithPlugins(argument)],
            batch_size=1,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(size=size, max_tasks_in_flight_per_actor=1),
            num_cpus=pool.cpus,
            num_gpus=pool.gpus,
            # By default Ray retries for ever an order that kills its actor.
            max_task_retries=0,
            max_restarts=0,
        )
    answers.set_name(name)
    for batch in answers.iter_batches(batch_size=None, prefetch_batches=0):
        yield from map(pickle.loads, batch["receipt"])


class EachFile:
    def __init__(self, arguments: tuple[Callable[[str, int], Callable[[Any], Any]], Pool]) -> None:
        keep_freed_memory()
        self.start, self.pool = arguments

    @cached_property
    def work(self) -> Callable[[Any], Any]:
        return self.start(claim_device(self.pool.gpus), max(self.pool.cpus, 1))

    def __call__(self, order: pa.Table) -> dict[str, list]:
        place, item = order["place"][0].as_py(), pickle.loads(order["item"][0].as_py())
        try:
            with isolating():
                outcome = self.work(item)
        except Exception as error:
            outcome = error if isinstance(error, UserError) else UserError(f"{type(error).__name__}: {error}")
        return {"receipt": [pickle.dumps((place, outcome))]}


def map_files(
    start: Callable[[str, int], Callable[[T], R]], items: Sequence[T], pool: Pool, name: str
) -> Iterator[tuple[int, R | UserError]]:
    """Each item's place and outcome. `start` is called once in each actor, with its device and its threads."""
    left = dict(enumerate(items))
    with watching_launches(pool.resource):
        for attempt in range(ROUNDS):
            if attempt and left:
                progress.note(f"A worker died, so {len(left)} files are done again")
            orders = [pa.table({"place": [place], "item": [cloudpickle.dumps(item)]}) for place, item in left.items()]
            for place, outcome in receipts(EachFile, (start, pool), orders, pool, name) if left else ():
                del left[place]
                yield place, outcome
    for place in left:
        yield place, UserError(f"Its worker died {ROUNDS} times, and may lack memory.")
