"""Trains a classifier on stored features."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import isfinite
from typing import Any

import numpy as np
import torch
from torch import Tensor

from erc_models.batch import Batch, class_counts
from erc_models.config import Inputs
from erc_models.ensemble.network import Ensemble
from erc_models.ridge.network import Ridge
from erc_platform.corpora.targets import Targets
from erc_platform.recipe import Recipe
from erc_platform.training.data import load_split
from erc_platform.training.experiment import Experiment
from erc_platform.training.shared_arrays import remove_unused
from erc_platform.training.steps import fit_scalers_together
from erc_platform.training.trainer import Diverged, Trainer

_loaded: dict[tuple[str, bool], tuple[list[Batch], list[Batch]]] = {}
"""A process that trains several settings keeps the train and dev features from one to the next."""


def forget_features() -> None:
    _loaded.clear()
    remove_unused()


class ClassifierTrainer(Trainer):
    def __init__(
        self,
        recipe: Recipe,
        inputs: Inputs,
        targets: Targets,
        train: Sequence[Batch],
        dev: Sequence[Batch],
        device: torch.device | str = "cpu",
    ) -> None:
        settings = recipe.train
        torch.manual_seed(settings.seed)
        model = recipe.model.build_for(inputs, len(targets), targets.task)
        fit_scalers_together(model, train, device)
        model.to(device)
        optimizer = torch.optim.Adam(
            model.parameters(), settings.learning_rate, weight_decay=settings.weight_decay, fused=True
        )
        super().__init__(settings, "train", settings.seed, model, optimizer, targets, train, dev)
        self.batch_size = settings.batch_size

    @classmethod
    def of(cls, experiment: Experiment, device: torch.device | str = "cpu") -> ClassifierTrainer:
        if (key := (experiment.data_identity, experiment.recipe.train.centre_speakers)) not in _loaded:
            _loaded.clear()
            _loaded[key] = load_split(experiment, "train"), load_split(experiment, "dev")
        train, dev = _loaded[key]
        kind = {"ridge": RidgeTrainer, "ensemble": EnsembleTrainer}.get(experiment.recipe.model.kind, cls)
        return kind(experiment.recipe, experiment.inputs, experiment.manifest.targets, train, dev, device)

    def batches(self, random: np.random.Generator) -> list[list[Batch]]:
        dialogues = [self.train[index] for index in random.permutation(len(self.train))]
        return [dialogues[start : start + self.batch_size] for start in range(0, len(dialogues), self.batch_size)]


class EnsembleTrainer(ClassifierTrainer):
    """The members learn on train, and after each epoch their weights are fitted to dev."""

    model: Ensemble

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.model.count_classes(self.train)
        self.mix = torch.ones(len(self.targets))
        """What a dev row of each class weighs."""
        if self.model.cross_fit and self.targets.task == "classes":
            train, dev = (class_counts(split, len(self.targets)) + 1 for split in (self.train, self.dev))
            self.mix = (train / train.sum()) / (dev / dev.sum())

    def validate(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        held_out = self.model.weigh(self.dev, replace(self.objective, weights=self.mix.to(self.device), gamma=0))
        if held_out is None:
            return super().validate()
        return {f"dev_{self.metric}": self.score_outputs(held_out, self.dev, self.mix.numpy())}, self.weights()


class RidgeTrainer(ClassifierTrainer):
    """Its one epoch is the solution in closed form. Several workers would each find the same."""

    model: Ridge

    @property
    def done(self) -> bool:
        return bool(self.history)

    def run_epoch(self, on_step: Callable[[int, int], None] = lambda done, total: None) -> dict[str, Any]:
        if not isfinite(loss := self.model.fit(self.train, self.dev, self.objective)):
            raise Diverged("The ridge has no stable solution. Raise model.penalty.")
        return self.end_epoch(loss)

    def validate(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        score = self.score(self.dev, self.model.before_refit())
        return {f"dev_{self.metric}": score, "penalty": float(f"{self.model.penalty:.4g}")}, self.weights()
