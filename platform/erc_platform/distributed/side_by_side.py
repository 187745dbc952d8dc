"""Trains many runs at once. Each is a Ray task that calls the loop directly, and leaves its features for the next."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import ray
from torch import Tensor

from erc_platform.allocator import keep_freed_memory
from erc_platform.distributed.autoscaler import watching_launches
from erc_platform.distributed.capacity import Pool
from erc_platform.errors import UserError
from erc_platform.gpu import claim_device
from erc_platform.training.checkpoints import Checkpoints
from erc_platform.training.experiment import Experiment
from erc_platform.training.fit import Fit
from erc_platform.training.loop import History

RESTARTS = 10
"""After a worker or its node is lost."""
CHECKPOINT_SECONDS = 30
"""Most epochs are shorter than writing a checkpoint."""

Outcome = tuple[dict[str, Tensor], History] | UserError


def train_side_by_side(experiments: Mapping[str, Experiment], pool: Pool) -> Iterator[tuple[str, Outcome]]:
    """Each one's best weights as it ends. Its key names its checkpoints in the store, and the same key resumes it."""
    task = ray.remote(num_cpus=pool.cpus, num_gpus=pool.gpus, max_calls=0, max_retries=RESTARTS)(_train)
    waiting = list(experiments)
    running: dict[ray.ObjectRef, str] = {}
    try:
        while waiting or running:
            while waiting and len(running) < pool.size:
                name = waiting.pop(0)
                running[task.options(name=name).remote(experiments[name].without_test(), name, pool.gpus)] = name
            with watching_launches(pool.resource):
                (ended,), _ = ray.wait(list(running))
            yield running.pop(ended), ray.get(ended)
    finally:
        for reference in running:
            ray.cancel(reference, force=True)


def _train(experiment: Experiment, name: str, gpu_share: float) -> Outcome:
    keep_freed_memory()
    checkpoints = Checkpoints(experiment.store, name, CHECKPOINT_SECONDS)
    try:
        fit = Fit.of(experiment, claim_device(gpu_share))
        checkpoints.restore(fit)
        while not fit.done:
            fit.run_epoch()
            checkpoints.save_if_due(fit)
    except UserError as error:
        return error
    return fit.best, fit.history
