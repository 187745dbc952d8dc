"""Data-parallel training on Ray Train, with a checkpoint after each epoch and by time within one.

The checkpoints are the trainer's own. Ray Train's list of them is rewritten in place, so a kill can leave it empty.
"""

from __future__ import annotations

import logging
import signal
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import current_thread, main_thread

import ray
import ray.train
import torch
from ray.train.torch import TorchTrainer, get_device
from ray.util.queue import Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from erc_platform import progress
from erc_platform.distributed.autoscaler import watching_launches
from erc_platform.distributed.capacity import Pool
from erc_platform.distributed.connect import is_embedded
from erc_platform.distributed.rendezvous import AcrossNodes, OnOneMachine
from erc_platform.distributed.shipping import WithPlugins
from erc_platform.errors import UserError, disk_is_full, is_out_of_memory, node_lacks_memory
from erc_platform.hardware.allocator import keep_freed_memory
from erc_platform.hardware.gpu import claim_device
from erc_platform.process_state import set_environment, set_log_level
from erc_platform.training.checkpoints import Checkpoints
from erc_platform.training.trainer import NODE_IS_FULL, TOO_LARGE, Listener, Outcome, Start, Update

FRUITLESS_ATTEMPTS = 3


def train_on_ray(start: Start, checkpoints: Checkpoints, pool: Pool, listen: Listener) -> Outcome:
    """After a worker or a node is lost it starts again, for as long as the attempts write checkpoints."""
    # By default every report() waits two seconds for the controller's next poll.
    set_environment({"RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.1"}, overwrite=False)
    set_log_level("ray.train", logging.CRITICAL)
    shared, fruitless = ray.put(WithPlugins(start)), 0

    def heard(update: Update) -> None:
        nonlocal fruitless
        if update.event in ("checkpoint", "epoch"):
            fruitless = 0
        listen(update)

    with _relayed(heard) as tell, watching_launches(pool.resource, pool.size * (pool.gpus or pool.cpus)):
        while True:
            try:
                _attempt(shared, tell, checkpoints, pool)
                return checkpoints.best()
            except ray.train.TrainingFailedError as error:
                failures = getattr(error, "worker_failures", {}).values()
                for failure in failures:
                    if isinstance(cause := getattr(failure, "_base_exc", failure), UserError):
                        raise cause from None
                    if is_out_of_memory(cause):
                        raise UserError(TOO_LARGE) from None
                if (fruitless := fruitless + 1) == FRUITLESS_ATTEMPTS or disk_is_full(error):
                    if any(map(node_lacks_memory, failures)):
                        raise UserError(NODE_IS_FULL) from None
                    raise
                progress.note("A training worker failed, so training goes on from its last checkpoint")


def _attempt(start: ray.ObjectRef, tell: Listener, checkpoints: Checkpoints, pool: Pool) -> None:
    with tempfile.TemporaryDirectory() as folder, _own_signals():
        meeting = f"file://{folder}/rendezvous" if is_embedded() and pool.size > 1 else None
        TorchTrainer(
            lambda: _train_worker(ray.get(start), tell, checkpoints, meeting),
            torch_config=OnOneMachine() if meeting or pool.size == 1 else AcrossNodes(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=pool.size,
                use_gpu=bool(pool.gpus),
                resources_per_worker={"CPU": pool.cpus, "GPU": pool.gpus},
            ),
            run_config=ray.train.RunConfig(
                name=f"{checkpoints.folder.rpartition('/')[2]}-{uuid.uuid4().hex[:6]}",
                storage_path=checkpoints.folder,
                storage_filesystem=checkpoints.store.fs,
            ),
        ).fit()


@contextmanager
def _own_signals() -> Iterator[None]:
    """Ray Train answers Ctrl-C by exiting with status 0, and leaves its handler to swallow the next."""
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit:
        raise KeyboardInterrupt from None
    finally:
        if current_thread() is main_thread():
            signal.signal(signal.SIGINT, on_interrupt)


def _train_worker(start: Start, tell: Listener, checkpoints: Checkpoints, meeting: str | None) -> None:
    keep_freed_memory()
    context, device = ray.train.get_context(), get_device()
    claim_device(device.type == "cuda")
    if meeting:
        backend = "nccl" if device.type == "cuda" else "gloo"
        torch.distributed.init_process_group(
            backend, meeting, world_size=context.get_world_size(), rank=context.get_world_rank()
        )

    def listen(update: Update) -> None:
        if update.event == "epoch":
            ray.train.report(update.history[-1])
        if context.get_world_rank() == 0:
            tell(update)

    start(device).fit(checkpoints, listen)


@contextmanager
def _relayed(heard: Listener) -> Iterator[Listener]:
    """Yields a function through which workers reach the driver, without the rest of their logs."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    queue = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": here})

    def relay() -> None:
        with suppress(ray.exceptions.RayError):
            while (update := queue.get()) is not None:
                with suppress(OSError, UserError):  # A log that cannot be written stops no training.
                    heard(update)

    thread = progress.start_thread(relay)
    try:
        yield queue.put
    finally:
        with suppress(ray.exceptions.RayError):
            queue.put(None)
            thread.join()
            queue.shutdown(force=True)
