"""A linear model of each utterance by itself, fitted by penalised least squares in closed form.

It suits features with far more values than there are rows. Shapes: N labelled rows, D inputs, C targets.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from erc_models.batch import Batch, in_parts, labelled_rows
from erc_models.config import MODALITIES, Inputs
from erc_models.kernels import linear
from erc_models.layers import Standardize
from erc_models.losses import Objective
from erc_models.ridge import RidgeConfig

LIMIT = 5.0
"""Deviations. Least squares gives an outlier more say than other losses do."""
PENALTIES = [10 ** (power / 2) for power in range(-4, 7)]
FIRST_TRIED = PENALTIES.index(1)
LOGIT = 6.0
"""The target for a row's label is this much above the others', so that outputs are about the size of logits."""
MARGIN_POWER = 0.25
"""Few rows are fitted exactly, whatever their weights. So a class's target grows with this power of its weight."""
BLOCK = 1024


class Ridge(nn.Module):
    without_dev: Tensor
    """[C, D]: the weights that train alone gives. Dev is scored with these."""
    penalty: Tensor

    def __init__(self, config: RidgeConfig, inputs: Inputs, classes: int) -> None:
        super().__init__()
        shapes = [shape for modality in MODALITIES for shape in inputs.get(modality, ())]
        self.config, self.scalers = config, nn.ModuleList(map(Standardize, shapes))
        self.weight = nn.Parameter(torch.zeros(classes, sum(shape.size for shape in shapes) + 1))
        self.register_buffer("without_dev", torch.zeros_like(self.weight))
        self.register_buffer("penalty", torch.zeros(()))

    def forward(self, batch: Batch) -> Tensor:
        """Outputs [N, C]."""
        return F.linear(self.vectors(batch), self.weight)

    def vectors(self, batch: Batch) -> Tensor:
        """[N, D]: each feature with the same length whatever its size, a sequence as its mean, and then a 1."""
        parts = []
        for values, mask in (scaler(batch) for scaler in self.scalers):
            divisor = mask.sum(dim=1, keepdim=True).clamp_min(1) * math.sqrt(values.shape[2] * len(self.scalers))
            parts.append(values.clamp_(-LIMIT, LIMIT).sum(dim=1).div_(divisor))
        return torch.cat([*parts, torch.ones_like(parts[0][:, :1])], dim=1)

    def before_refit(self) -> Ridge:
        other = copy.deepcopy(self)
        other.weight.data = other.without_dev
        return other

    @torch.no_grad()
    def fit(self, train: Sequence[Batch], dev: Sequence[Batch], objective: Objective) -> float:
        """Sets the weights, and returns the mean squared error on train.

        The penalty is chosen by how closely dev's outputs follow its targets, at their best scale. On a few dozen
        rows that is far steadier than a count of right answers.
        """
        rows, targets, weights = self._least_squares([*train, *dev], objective)
        count = labelled_rows(train)
        solver = _Solver(rows, targets, weights)
        solve = cache(lambda penalty: solver.solve(count, penalty))

        def agreement(place: int) -> float:
            roots = weights[count:].sqrt()
            outputs = F.linear(rows[count:], solve(PENALTIES[place])) * roots
            return float(((outputs * targets[count:] * roots).sum() / outputs.norm()).nan_to_num(-math.inf))

        penalty = self.config.penalty or PENALTIES[_climb(agreement, FIRST_TRIED, len(PENALTIES))]
        self.penalty.fill_(penalty)
        self.without_dev.copy_(solve(penalty))
        self.weight.copy_(solver.solve(len(rows), penalty) if self.config.refit else self.without_dev)
        errors = F.linear(rows[:count], self.without_dev) - targets[:count]
        return float((errors.square() * weights[:count]).mean() / weights[:count].mean())

    def _least_squares(self, dialogues: Sequence[Batch], objective: Objective) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the rows [N, D], their targets [N, C], and what each row weighs for each target [N, C].

        With one class to a row, all targets share the row's weight. Its root is then multiplied into the row and its
        targets instead, so that one factorisation serves them all.
        """
        classes, size = self.weight.shape
        rows = self.weight.new_empty(labelled_rows(dialogues), size)
        labels, done = [], 0
        for batch in (part.to(rows.device) for part in in_parts(dialogues, BLOCK // 4)):
            labels.append(batch.labels[batch.labelled])
            rows[done : done + len(labels[-1])] = self.vectors(batch)[batch.labelled]
            done += len(labels[-1])
        wanted = torch.cat(labels)
        if objective.task == "continuous":
            return rows, objective.standardised(wanted).nan_to_num(), (~wanted.isnan()).float()
        if objective.task == "multilabel":
            weights = torch.where(wanted == 1, objective.weights, 1)
            return rows, LOGIT * weights**MARGIN_POWER * (wanted - 0.5), weights
        roots = objective.weights[wanted, None].sqrt()
        margins = LOGIT * objective.weights[wanted, None] ** MARGIN_POWER
        targets = margins * (F.one_hot(wanted, classes) - 1 / classes) * roots
        return rows.mul_(roots), targets, torch.ones_like(targets)


class _Solver:
    """Solves for any number of leading rows, in the space of the rows or of the inputs, whichever is smaller."""

    def __init__(self, rows: Tensor, targets: Tensor, weights: Tensor) -> None:
        self.rows, self.targets, self.by_rows = rows, targets, len(rows) <= rows.shape[1]
        self.weights = weights
        """[N, C]. A row that lacks a target weighs 0 for it."""
        self.products, self.counted = _gram(rows) if self.by_rows else rows.new_zeros(()), 0

    def solve(self, count: int, penalty: float) -> Tensor:
        """[C, D], or NaN if the penalty is too small for the precision. `count` never falls from call to call."""
        if not self.by_rows:
            for block in self.rows[self.counted : count].split(4 * BLOCK) if count > self.counted else ():
                self.products = self.products + _gram(block.T.contiguous())
            self.counted = count
        solve_group = self._solve_by_rows if self.by_rows else self._solve_by_inputs
        solution = self.rows.new_empty(self.targets.shape[1], self.rows.shape[1])
        # Targets that weigh the rows alike share one factorisation.
        distinct_weights, groups = self.weights[:count].T.unique(dim=0, return_inverse=True)
        for group, weights in enumerate(distinct_weights):
            members = groups == group
            solution[members] = solve_group(self.rows[:count], self.targets[:count, members], weights, penalty)
        return solution

    def _solve_by_rows(self, rows: Tensor, targets: Tensor, weights: Tensor, penalty: float) -> Tensor:
        roots = weights.sqrt()[:, None]
        system = (self.products[: len(rows), : len(rows)] * roots).mul_(roots.T)
        return (roots * _solve_penalised(system, roots * targets, penalty)).T @ rows

    def _solve_by_inputs(self, rows: Tensor, targets: Tensor, weights: Tensor, penalty: float) -> Tensor:
        system = self.products.clone()
        # The products count every row once, so only the rows with another weight are read again.
        for places in (weights != 1).nonzero()[:, 0].split(BLOCK):
            block = rows[places]
            system.addmm_(block.T, block * (weights[places, None] - 1))
        return _solve_penalised(system, rows.T @ (weights[:, None] * targets), penalty).T


def _solve_penalised(system: Tensor, right_side: Tensor, penalty: float) -> Tensor:
    """Adds the penalty to the system's diagonal, in place, and solves it. Returns NaN if that fails."""
    system.diagonal().add_(penalty)
    factor, failed = torch.linalg.cholesky_ex(system)
    return torch.cholesky_solve(right_side, factor) * (math.nan if failed else 1)


def _gram(rows: Tensor) -> Tensor:
    """rows @ rows.T, of which only one triangle is computed."""
    products = rows.new_empty(len(rows), len(rows))
    for top in range(0, len(rows), BLOCK):
        for left in range(0, top + 1, BLOCK):
            block = linear(rows[top : top + BLOCK], rows[left : left + BLOCK])
            products[top : top + BLOCK, left : left + BLOCK] = block
            products[left : left + BLOCK, top : top + BLOCK] = block.T
    return products


def _climb(height: Callable[[int], float], start: int, places: int) -> int:
    """The top of the hill that `start` is on. Each place tried costs a factorisation."""
    for step in (1, -1):
        place = start
        while 0 <= place + step < places and height(place + step) > height(place):
            place += step
        if place != start:
            break
    return place
