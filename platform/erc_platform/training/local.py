"""Trains in this process, where there is nothing to distribute."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import torch

from erc_platform.errors import UserError, is_out_of_memory
from erc_platform.hardware.gpu import release_memory
from erc_platform.training.checkpoints import Checkpoints
from erc_platform.training.classifier import ClassifierTrainer, forget_features
from erc_platform.training.experiment import Experiment
from erc_platform.training.trainer import TOO_LARGE, Outcome

CHECKPOINT_SECONDS = 30
"""For one of many runs, most of whose epochs are shorter than writing a checkpoint."""


@contextmanager
def as_a_worker(threads: int, device: str) -> Iterator[None]:
    """With the threads that Ray would give a worker, so that the results are the same. Then it frees the memory."""
    before = torch.get_num_threads()
    torch.set_num_threads(before if "OMP_NUM_THREADS" in os.environ else threads)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise UserError(TOO_LARGE) from None
        raise
    finally:
        torch.set_num_threads(before)
        forget_features()
        release_memory(device)


def train_one_of_many(experiment: Experiment, name: str, device: Callable[[], str]) -> Outcome | UserError:
    """A failure is returned, so that the other runs go on. `name` is that of its checkpoints."""
    checkpoints = Checkpoints(experiment.store, name, CHECKPOINT_SECONDS, every_epoch=False)
    try:
        return ClassifierTrainer.of(experiment, device()).fit(checkpoints)
    except UserError as error:
        return error


def train_in_turn(experiments: Mapping[str, Experiment], device: str) -> Iterator[tuple[str, Outcome | UserError]]:
    with as_a_worker(1, device):
        for name, experiment in experiments.items():
            yield name, train_one_of_many(experiment.without_test(), name, lambda: device)
