"""Fits a late fusion's weights to dev, and tests each on dev rows that it was not fitted to."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from erc_models.losses import Objective

SHRINKAGE = 1.0
"""Of a normal prior on the weights; it keeps them finite when a small dev split can be fitted exactly."""


@dataclass(frozen=True)
class Part:
    """Some of dev's dialogues."""

    logits: Callable[[Tensor], Tensor]
    """From the weights to their rows' logits."""
    labels: Tensor


Fold = Sequence[Part]


def _loss(folds: Sequence[Fold], trust: Tensor, objective: Objective) -> Tensor:
    return torch.stack([objective(part.logits(trust), part.labels) for fold in folds for part in fold]).sum()


def fitted(folds: Sequence[Fold], start: Tensor, objective: Objective) -> Tensor:
    """The weights, none negative, that make the labels most likely. One that starts at zero stays there."""
    root = start.sqrt().requires_grad_()
    optimizer = torch.optim.LBFGS([root], max_iter=100, tolerance_change=1e-6, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        total = SHRINKAGE / 2 * root.pow(4).sum() + _loss(folds, root.square(), objective)
        total.backward()
        return total

    optimizer.step(loss)
    return root.detach().square()


def cross_fitted(folds: Sequence[Fold], start: Tensor, objective: Objective) -> list[Tensor]:
    """For each fold, the weights that the other folds give."""
    return [fitted([*folds[:place], *folds[place + 1 :]], start, objective) for place in range(len(folds))]


def surviving(folds: Sequence[Fold], start: Tensor, members: int, objective: Objective) -> tuple[Tensor, list[Tensor]]:
    """`start` without the terms that fail on held-out folds, and the cross-fitted weights of those that are left.

    A term stays if dropping it raises the held-out loss by more than the standard error of that rise over the folds.
    The weakest is tried first. Of the first terms, which are the `members`, one always stays.
    """

    def held_out(weights: list[Tensor]) -> Tensor:
        return torch.stack([_loss([fold], own, objective) for fold, own in zip(folds, weights, strict=True)])

    weights = cross_fitted(folds, start, objective)
    for term in torch.stack(weights).mean(dim=0).argsort().tolist():
        without = start.clone()
        without[term] = 0
        if without[:members].any():
            rise = held_out(others := cross_fitted(folds, without, objective)) - held_out(weights)
            if rise.mean() <= rise.std() / len(folds) ** 0.5:
                start, weights = without, others
    return start, weights
