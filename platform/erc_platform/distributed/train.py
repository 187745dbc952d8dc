"""Data-parallel training on Ray Train, with a checkpoint after each epoch."""

from __future__ import annotations

import logging
import os
import signal
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread, current_thread, main_thread
from time import monotonic
from typing import Any

import ray
import ray.train
import torch
from ray.train.torch import TorchTrainer, get_device
from ray.util.queue import Queue
from torch import Tensor

from erc_platform import console
from erc_platform.distributed.capacity import Pool
from erc_platform.errors import UserError
from erc_platform.features.store import Store
from erc_platform.training.loop import History, Loop, read_best
from erc_platform.training.steps import keep_freed_memory

SILENCE_SECONDS = 60
Start = Callable[[torch.device], Loop]


def train_on_ray(start: Start, store: Store, name: str, pool: Pool) -> tuple[dict[str, Tensor], History]:
    """The best epoch's weights. Checkpoints go under `name` in the store, and the same name resumes from them."""
    # By default every report() waits two seconds for the controller's next poll.
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.1")
    logging.getLogger("ray.train").setLevel(logging.ERROR)
    shared = ray.put(start)
    with _printed() as say:
        trainer = TorchTrainer(
            lambda: _train_worker(ray.get(shared), say),
            scaling_config=ray.train.ScalingConfig(
                num_workers=pool.size,
                use_gpu=bool(pool.gpus),
                resources_per_worker={"CPU": pool.cpus, "GPU": pool.gpus},
            ),
            run_config=ray.train.RunConfig(
                name=name,
                storage_path=store.scratch,
                storage_filesystem=store.fs,
                checkpoint_config=ray.train.CheckpointConfig(num_to_keep=2),
            ),
        )
        on_interrupt = signal.getsignal(signal.SIGINT)
        try:
            result = trainer.fit()
        except SystemExit:  # Ray Train answers Ctrl-C by exiting with status 0.
            raise KeyboardInterrupt from None
        except ray.train.TrainingFailedError as error:
            for failure in getattr(error, "worker_failures", {}).values():
                if isinstance(cause := getattr(failure, "_base_exc", failure), UserError):
                    raise cause from None
            raise
        finally:
            # It also leaves its handler in place, which would swallow Ctrl-C in whatever runs next.
            if current_thread() is main_thread():
                signal.signal(signal.SIGINT, on_interrupt)
    assert result.checkpoint is not None
    with result.checkpoint.as_directory() as folder:
        return read_best(Path(folder))


def _train_worker(start: Start, say: Callable[[str], None]) -> None:
    keep_freed_memory()
    fit = start(get_device())
    leads = ray.train.get_context().get_world_rank() == 0
    if checkpoint := ray.train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            fit.restore(Path(folder))
        if leads:
            say(f"Resuming after epoch {len(fit.history)}")
    said = monotonic()

    def on_step(done: int, total: int) -> None:
        nonlocal said
        if leads and monotonic() - said > SILENCE_SECONDS:
            said = monotonic()
            say(f"epoch {len(fit.history) + 1}: step {done} of {total}")

    while not fit.done:
        epoch = fit.run_epoch(on_step)
        said = monotonic()
        with tempfile.TemporaryDirectory() as folder:
            if leads:
                fit.save(Path(folder))
            ray.train.report(epoch, ray.train.Checkpoint.from_directory(folder) if leads else None)
        if leads:
            say(
                f"epoch {epoch['epoch']}/{fit.settings.epochs}: loss {epoch['loss']:.4f}, "
                f"dev weighted F1 {100 * epoch['dev_weighted_f1']:.2f}"
            )


@contextmanager
def _printed() -> Iterator[Callable[[Any], None]]:
    """Yields a function through which workers print on the driver, without the rest of their logs."""
    lines = Queue()

    def relay() -> None:
        with suppress(ray.exceptions.RayError):
            while (line := lines.get()) is not None:
                console.say(line, stderr=True)

    thread = Thread(target=relay, daemon=True)
    thread.start()
    try:
        yield lines.put
    finally:
        with suppress(ray.exceptions.RayError):
            lines.put(None)
            thread.join()
            lines.shutdown(force=True)
