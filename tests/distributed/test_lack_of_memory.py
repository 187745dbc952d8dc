"""A training worker that runs out of memory is told apart by which memory it was."""

from contextlib import nullcontext

import pytest
import ray
import torch
from ray.train import WorkerGroupError

from erc_platform.distributed import train
from erc_platform.distributed.capacity import Pool
from erc_platform.errors import UserError

KILLED = ray.exceptions.OutOfMemoryError(
    "1 worker(s) were killed due to the node running low on memory. "
    "Refer to the documentation on how to address the out of memory issue."
)


@pytest.mark.parametrize(
    ("failure", "cause", "attempts"),
    [(KILLED, "a node's main memory", 3), (torch.OutOfMemoryError("CUDA out of memory."), "the GPU's memory", 1)],
)
def test_the_message_names_the_memory_that_was_full(failure, cause, attempts, monkeypatch):
    made = []

    def attempt(*arguments):
        made.append(arguments)
        raise WorkerGroupError("Training failed.", {0: failure})

    monkeypatch.setattr(ray, "put", lambda value: value)
    monkeypatch.setattr(train, "_attempt", attempt)
    for name in ("_relayed", "watching_launches"):
        monkeypatch.setattr(train, name, lambda *arguments: nullcontext())
    with pytest.raises(UserError, match=cause):
        train.train_on_ray(print, None, Pool(1, 1, 0), print)
    assert len(made) == attempts
