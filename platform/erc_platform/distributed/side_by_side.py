"""Trains many runs at once. Each is a Ray task that calls `Trainer.fit`, and leaves its features for the next."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import ray

from erc_platform.distributed.autoscaler import watching_launches
from erc_platform.distributed.capacity import Pool
from erc_platform.distributed.shipping import WithPlugins
from erc_platform.errors import UserError
from erc_platform.hardware.allocator import keep_freed_memory
from erc_platform.hardware.gpu import claim_device
from erc_platform.training.experiment import Experiment
from erc_platform.training.local import train_one_of_many
from erc_platform.training.trainer import Outcome

RESTARTS = 10
"""After a worker or its node is lost."""


def train_on_tasks(experiments: Mapping[str, Experiment], pool: Pool) -> Iterator[tuple[str, Outcome | UserError]]:
    """Each one's outcome as it ends. Its key names its checkpoints in the store, and the same key resumes it."""
    task = ray.remote(num_cpus=pool.cpus, num_gpus=pool.gpus, max_calls=0, max_retries=RESTARTS)(_train)
    waiting = list(experiments)
    running: dict[ray.ObjectRef, str] = {}
    try:
        while waiting or running:
            while waiting and len(running) < pool.size:
                name = waiting.pop(0)
                experiment = WithPlugins(experiments[name].without_test())
                running[task.options(name=name).remote(experiment, name, pool.gpus)] = name
            with watching_launches(pool.resource):
                (ended,), _ = ray.wait(list(running))
            yield running.pop(ended), ray.get(ended)
    finally:
        for reference in running:
            ray.cancel(reference, force=True)


def _train(experiment: Any, name: str, gpu_share: float) -> Outcome | UserError:
    keep_freed_memory()
    return train_one_of_many(experiment, name, lambda: claim_device(gpu_share))
