"""Focal loss and class weights."""

from __future__ import annotations

import torch
from torch import Tensor

from erc_models.batch import UNLABELLED
from erc_models.config import ClassWeights

EFFECTIVE_NUMBER_BETA = 0.999


def focal_loss(logits: Tensor, labels: Tensor, weights: Tensor, gamma: float) -> Tensor:
    """The sum of -w_y (1 - p_y)^gamma log p_y over labelled rows: logits [N, C], labels [N], weights [C].

    It is a sum so that workers with unequal shares of a batch can all divide by the batch's row count. For the logits
    of an ensemble's members, [members, N, C], it is the mean of their losses.
    """
    labelled = labels != UNLABELLED
    labels = labels[labelled]
    log_p = logits.log_softmax(dim=-1)[..., labelled.nonzero()[:, 0], labels]
    # With gamma below 1 the slope of the power is infinite at p = 1.
    miss = (-log_p.expm1()).clamp_min(1e-12)
    return -(weights[labels] * miss.pow(gamma) * log_p).sum(dim=-1).mean()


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
