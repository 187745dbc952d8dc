"""Chooses where training runs: in this process, on Ray Train, or side by side as Ray tasks."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from erc_platform import progress
from erc_platform.errors import UserError
from erc_platform.features.store import Store
from erc_platform.hardware.gpu import local_device, local_threads
from erc_platform.recipe import Compute
from erc_platform.runs.metrics import TITLES, dev_score, epoch_metric, percent
from erc_platform.training.experiment import Experiment
from erc_platform.workflows.checks import capacity, check_nodes

if TYPE_CHECKING:
    from erc_platform.training.trainer import History, Listener, Outcome, Start, Update

SMALL_JOB_ROWS = 20_000
"""Rows times epochs, over all the runs. So many train in about the time that Ray takes to start."""


def ray_is_running() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def has_cluster() -> bool:
    """Whether the user named a cluster, or started Ray before the call."""
    if ray_is_running():
        from erc_platform.distributed.connect import is_embedded

        return not is_embedded()
    return bool(os.environ.get("RAY_ADDRESS"))


def train_one(
    title: str,
    start: Start,
    epochs: int,
    store: Store,
    name: str,
    compute: Compute,
    files: Iterable[str] = (),
    on_epoch: Callable[[History], None] = lambda history: None,
) -> Outcome:
    """On all the workers that `compute` asks for. `name` is that of its checkpoints, from which it resumes."""
    from erc_platform.training.checkpoints import Checkpoints
    from erc_platform.training.local import as_a_worker

    checkpoints = Checkpoints(store, name, compute.checkpoint_seconds)
    if compute.workers > 1 or has_cluster():
        from erc_platform.distributed.train import train_on_ray

        check_nodes(store, compute, files)
        pool = capacity(compute).workers()
        progress.note(f"{title} ({pool.size} on {pool.device})")
        with progress.task("Training", epochs, "epochs") as advance:
            return train_on_ray(start, checkpoints, pool, _listener(advance, on_epoch))

    import torch

    device = local_device(compute.gpus)
    progress.note(f"{title} (1 on {device})")
    with (
        as_a_worker(compute.threads or local_threads(), device),
        progress.task("Training", epochs, "epochs") as advance,
    ):
        return start(torch.device(device)).fit(checkpoints, _listener(advance, on_epoch))


def _listener(advance: progress.Advance, on_epoch: Callable[[History], None]) -> Listener:
    counted = 0

    def listen(update: Update) -> None:
        nonlocal counted
        done, status = len(update.history), ""
        if update.event == "resumed":
            progress.note(f"Resuming after epoch {done}{f' and {update.step} steps' if update.step else ''}")
        elif update.event == "epoch":
            on_epoch(update.history)
            latest = update.history[-1]
            status = f"loss {latest['loss']:.4f}, dev {TITLES[epoch_metric(latest)]} {percent(dev_score(latest))}"
        else:
            status = f"step {update.step} of {update.steps}"
        advance(done - counted, status)
        counted = done

    return listen


def train_many(experiments: Mapping[str, Experiment]) -> Iterator[tuple[str, Outcome | UserError]]:
    """Each on one thread, wherever it runs, so that a seed gives the same weights. The keys name the checkpoints."""
    first = next(iter(experiments.values()))
    compute = first.recipe.compute
    rows = sum(map(len, first.manifest.dialogues)) * sum(each.recipe.train.epochs for each in experiments.values())
    if rows > SMALL_JOB_ROWS or ray_is_running() or has_cluster():
        from erc_platform.distributed.side_by_side import train_on_tasks

        check_nodes(first.store, compute)
        pool = capacity(compute).trials()
        where, outcomes = f"up to {pool.size} on {pool.device}", train_on_tasks(experiments, pool)
    else:
        from erc_platform.training.local import train_in_turn

        where, outcomes = f"1 on {(device := local_device(compute.gpus))}", train_in_turn(experiments, device)
    with progress.task(f"Training ({where})", len(experiments), "runs") as advance:
        for outcome in outcomes:
            yield outcome
            advance(1)
