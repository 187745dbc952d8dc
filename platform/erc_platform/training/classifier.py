"""Trains a classifier on stored features."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from erc_models.batch import Batch
from erc_models.config import Inputs
from erc_models.ensemble.network import Ensemble
from erc_models.layers import fit_scalers
from erc_platform.recipe import Recipe
from erc_platform.training.data import load_split
from erc_platform.training.experiment import Experiment
from erc_platform.training.shared_arrays import remove_unused
from erc_platform.training.trainer import Trainer

_loaded: dict[str, tuple[list[Batch], list[Batch]]] = {}
"""A process that trains several settings keeps the train and dev features from one to the next."""


def forget_features() -> None:
    _loaded.clear()
    remove_unused()


class ClassifierTrainer(Trainer):
    def __init__(
        self,
        recipe: Recipe,
        inputs: Inputs,
        labels: Sequence[str],
        train: Sequence[Batch],
        dev: Sequence[Batch],
        device: torch.device | str = "cpu",
    ) -> None:
        settings = recipe.train
        torch.manual_seed(settings.seed)
        model = recipe.model.build(inputs, len(labels))
        fit_scalers(model, train)
        if isinstance(model, Ensemble):
            model.count_classes(train)
        model.to(device)
        optimizer = torch.optim.Adam(
            model.parameters(), settings.learning_rate, weight_decay=settings.weight_decay, fused=True
        )
        super().__init__(settings, "train", settings.seed, model, optimizer, labels, train, dev)
        self.batch_size = settings.batch_size

    @classmethod
    def of(cls, experiment: Experiment, device: torch.device | str = "cpu") -> ClassifierTrainer:
        if experiment.data_identity not in _loaded:
            _loaded.clear()
            _loaded[experiment.data_identity] = load_split(experiment, "train"), load_split(experiment, "dev")
        train, dev = _loaded[experiment.data_identity]
        return cls(experiment.recipe, experiment.inputs, experiment.manifest.labels, train, dev, device)

    def batches(self, random: np.random.Generator) -> list[list[Batch]]:
        dialogues = [self.train[index] for index in random.permutation(len(self.train))]
        return [dialogues[start : start + self.batch_size] for start in range(0, len(dialogues), self.batch_size)]

    def validate(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        if isinstance(self.model, Ensemble):
            self.model.weigh(self.dev)
        return super().validate()
