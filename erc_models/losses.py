"""The loss of each task, and class weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from erc_models.batch import UNLABELLED, Batch, class_counts
from erc_models.config import ClassWeights, Task

EFFECTIVE_NUMBER_BETA = 0.999


@dataclass(frozen=True)
class Objective:
    """Focal loss over classes, or over each label by itself; or the squared error of standardised targets."""

    weights: Tensor
    """[C]"""
    gamma: float = 0
    task: Task = "classes"
    moments: Tensor | None = None
    """[2, C]: the mean and the deviation of continuous targets on train."""

    @classmethod
    def of(cls, task: Task, train: Sequence[Batch], classes: int, scheme: ClassWeights, gamma: float) -> Objective:
        if task != "continuous":
            return cls(class_weights(class_counts(train, classes), scheme), gamma, task)
        values = torch.cat([batch.labels for batch in train])
        mean = values.nanmean(dim=0)
        deviation = (values - mean).square().nanmean(dim=0).sqrt().clamp_min(1e-12)
        return cls(torch.ones(classes), 0, task, torch.stack([mean, deviation]))

    def to(self, device: torch.device) -> Objective:
        moments = None if self.moments is None else self.moments.to(device)
        return replace(self, weights=self.weights.to(device), moments=moments)

    def standardised(self, labels: Tensor) -> Tensor:
        return labels if self.moments is None else (labels - self.moments[0]) / self.moments[1]

    def __call__(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """The sum over labelled rows, as in `focal_loss`."""
        if self.task == "classes":
            return focal_loss(outputs, labels, self.weights, self.gamma)
        known, wanted = ~labels.isnan(), self.standardised(labels).nan_to_num()
        if self.task == "continuous":
            losses = (outputs - wanted).square() / 2
        else:
            log_p = F.logsigmoid(outputs * (2 * wanted - 1))
            losses = -(wanted * (self.weights - 1) + 1) * _focus(log_p, self.gamma) * log_p
        return (losses * known).sum(dim=(-2, -1)).mean()


def _focus(log_p: Tensor, gamma: float) -> Tensor:
    # With gamma below 1 the slope of the power is infinite at p = 1.
    return (-log_p.expm1()).clamp_min(1e-12).pow(gamma)


def focal_loss(logits: Tensor, labels: Tensor, weights: Tensor, gamma: float) -> Tensor:
    """The sum of -w_y (1 - p_y)^gamma log p_y over labelled rows: logits [N, C], labels [N], weights [C].

    It is a sum so that workers with unequal shares of a batch can all divide by the batch's row count. For the logits
    of an ensemble's members, [members, N, C], it is the mean of their losses.
    """
    labelled = labels != UNLABELLED
    labels = labels[labelled]
    log_p = logits.log_softmax(dim=-1)[..., labelled.nonzero()[:, 0], labels]
    return -(weights[labels] * _focus(log_p, gamma) * log_p).sum(dim=-1).mean()


def class_weights(counts: Tensor, scheme: ClassWeights) -> Tensor:
    """Weights [C] from the train split's counts [C]. A class with no rows never enters the loss, and gets 1."""
    seen = counts > 0
    n = counts[seen].double()
    if scheme == "log":
        # SSEAN eq. 8-9. A count of 1 is read as 2, since 1 / log(1) is infinite.
        compressed = (1 / n.clamp_min(2).log()).log1p()
        weights = 0.5 * compressed / compressed.max() + 0.5
    else:
        weights = {
            "none": torch.ones_like(n),
            "inverse": 1 / n,
            "inverse_sqrt": n.rsqrt(),
            "effective_number": 1 / (1 - EFFECTIVE_NUMBER_BETA**n),
        }[scheme]
        # The mean train row weighs 1, so a change of scheme does not also change the loss's scale.
        weights = weights * n.sum() / (weights * n).sum()
    return torch.ones(len(counts)).masked_scatter(seen, weights.float())
