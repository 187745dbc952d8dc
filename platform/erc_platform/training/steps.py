"""One update and one evaluation, shared among the processes of torch's default group if there is one."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby

import torch
import torch.distributed as dist
from torch import Tensor, nn

from erc_models.batch import Batch, in_parts, labelled_rows
from erc_models.layers import fit_scalers
from erc_models.losses import Objective
from erc_platform.errors import within_memory

EVALUATION_BATCH = 32
BUCKET_VALUES = 2**24
TOO_LARGE = (
    "One dialogue does not fit in the GPU's memory. Lower compute.trials_per_gpu or the model's sizes, "
    "or cut the longest dialogues."
)


@dataclass(frozen=True)
class Assigned(Batch):
    """A dialogue with large features, which only one worker keeps at hand and so always runs."""

    worker: int


class MicroBatcher:
    """Splits a batch into smaller forward passes when a GPU runs out of memory. Their gradients are accumulated."""

    most = sys.maxsize

    def fitting(self, work: Callable[[int], Tensor], wanted: int) -> Tensor:
        def remembered(size: int) -> Tensor:
            if size < wanted:
                self.most = size
            return work(size)

        return within_memory(remembered, min(self.most, wanted), TOO_LARGE)


def rank_and_size() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def _summed(tensor: Tensor) -> Tensor:
    if rank_and_size()[1] > 1:
        dist.all_reduce(tensor)
    return tensor


def own_share(dialogues: Sequence[Batch]) -> list[Batch]:
    """This worker's, shortest first."""
    return worker_share(dialogues, *rank_and_size())


def worker_share(dialogues: Sequence[Batch], rank: int, size: int) -> list[Batch]:
    """Selects the dialogues that worker `rank` of `size` runs, shortest first."""
    ordered = sorted(dialogues, key=lambda dialogue: len(dialogue.labels))
    if assigned := [dialogue for dialogue in ordered if isinstance(dialogue, Assigned)]:
        return [dialogue for dialogue in assigned if dialogue.worker == rank]
    return ordered[rank::size]


def fit_scalers_together(model: nn.Module, train: Sequence[Batch], device: torch.device | str) -> None:
    if isinstance(train[0], Assigned):
        fit_scalers(model, own_share(train), lambda own: _summed(own.to(device, copy=True)).cpu())
    else:
        fit_scalers(model, train)


def on_first_worker(flag: bool, device: torch.device) -> bool:
    """The first worker's value, on every worker."""
    rank, size = rank_and_size()
    return flag if size == 1 else bool(_summed(torch.tensor(int(flag and rank == 0), device=device)))


def gathered(state: Tensor, device: torch.device) -> Tensor:
    """Each worker's vector of bytes as a row, on every worker."""
    rank, size = rank_and_size()
    rows = torch.zeros(size, len(state), dtype=torch.int32)
    rows[rank] = state
    return _summed(rows.to(device)).to("cpu", torch.uint8)


def _sum_in_place(tensors: Sequence[Tensor]) -> None:
    """A bucket at a time: one call for each would be slow, and one for all would need a second copy of them all."""
    ends = accumulate(tensor.numel() for tensor in tensors)
    for _, members in groupby(zip(tensors, ends, strict=True), lambda member: member[1] // BUCKET_VALUES):
        bucket = [tensor for tensor, _ in members]
        sums = _summed(torch.cat([tensor.flatten() for tensor in bucket])).split([t.numel() for t in bucket])
        for tensor, total in zip(bucket, sums, strict=True):
            tensor.copy_(total.view_as(tensor))


def backward(
    model: nn.Module, dialogues: Sequence[Batch], objective: Objective, parts: MicroBatcher | None = None
) -> float:
    """Set the gradients of the mean loss over the dialogues' labelled rows, and return that loss.

    Every worker is given all the dialogues, and runs its share. Averaging the workers' own means, as
    DistributedDataParallel does, would give rows in short dialogues more weight; and a share may be empty.
    """
    rows, share = labelled_rows(dialogues), own_share(dialogues)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]

    def accumulated(most: int) -> Tensor:
        model.zero_grad()
        total = objective.weights.new_zeros(())
        for batch in in_parts(share, most):
            batch = batch.to(total.device)
            part = objective(model(batch), batch.labels) / max(rows, 1)
            part.backward()
            total += part.detach()
        return total

    loss = (parts or MicroBatcher()).fitting(accumulated, len(share))
    gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
    if rank_and_size()[1] > 1:
        _sum_in_place([*gradients, loss])
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient
    return float(loss)


@torch.no_grad()
def outputs(model: nn.Module, dialogues: Sequence[Batch], classes: int, batch: int = EVALUATION_BATCH) -> Tensor:
    """Logits [rows, classes] on every worker, in the dialogues' order. Each dialogue is run by exactly one worker."""
    rank, size = rank_and_size()
    device = next(model.parameters()).device
    starts = [0, *accumulate(len(dialogue.labels) for dialogue in dialogues)]
    result = torch.zeros(starts[-1], classes, device=device)

    def logits(most: int) -> Tensor:
        return torch.cat([model(part.to(device)) for part in in_parts(dialogues[rank::size], most)])

    model.eval()
    if share := range(rank, len(dialogues), size):
        places = [place for index in share for place in range(starts[index], starts[index + 1])]
        result[places] = within_memory(logits, batch, TOO_LARGE)
    return _summed(result).cpu()
