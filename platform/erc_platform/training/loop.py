"""Trains epoch by epoch, and keeps the weights of the epoch that scores best on dev."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from erc_models.batch import UNLABELLED, Batch
from erc_models.config import Inputs
from erc_models.layers import fit_scalers
from erc_models.losses import class_weights
from erc_platform.errors import UserError
from erc_platform.metrics import score
from erc_platform.recipe import Recipe
from erc_platform.training.steps import backward, probabilities, rank_and_size

History = list[dict[str, Any]]


class Diverged(UserError):
    pass


def best_epoch(history: History) -> dict[str, Any]:
    """The earliest of the epochs with the highest dev score."""
    return max(history, key=lambda epoch: epoch["dev_weighted_f1"])


def read_best(checkpoint: Path) -> tuple[dict[str, Tensor], History]:
    return load_file(checkpoint / "best.safetensors"), json.loads((checkpoint / "history.json").read_bytes())


class Fit:
    def __init__(
        self,
        recipe: Recipe,
        inputs: Inputs,
        labels: Sequence[str],
        train: Sequence[Batch],
        dev: Sequence[Batch],
        device: torch.device | str = "cpu",
    ) -> None:
        self.settings, self.labels, self.train, self.dev = recipe.train, labels, train, dev
        torch.manual_seed(self.settings.seed)
        self.model = recipe.model.build(inputs, len(labels))
        fit_scalers(self.model, train)
        self.model.to(device)
        self.optimizer = torch.optim.Adam(
            self.model.parameters(), self.settings.learning_rate, weight_decay=self.settings.weight_decay, fused=True
        )
        train_labels = torch.cat([dialogue.labels for dialogue in train])
        counts = train_labels[train_labels != UNLABELLED].bincount(minlength=len(labels))
        self.class_weights = class_weights(counts, self.settings.class_weights).to(device)
        self.history: History = []
        self.best: dict[str, Tensor] = {}

    @property
    def done(self) -> bool:
        stale = len(self.history) - best_epoch(self.history)["epoch"] if self.history else 0
        return len(self.history) >= self.settings.epochs or stale >= (self.settings.patience or math.inf)

    def run_epoch(self) -> dict[str, Any]:
        epoch, size = len(self.history) + 1, self.settings.batch_size
        # Randomness is a function of the seed and the epoch, so a checkpoint needs no generator's state.
        random = np.random.default_rng([self.settings.seed, epoch])
        order = random.permutation(len(self.train))
        torch.manual_seed(int(random.integers(2**62)) + rank_and_size()[0])

        self.model.train()
        losses = []
        for start in range(0, len(order), size):
            dialogues = [self.train[index] for index in order[start : start + size]]
            losses.append(backward(self.model, dialogues, self.class_weights, self.settings.focal_gamma))
            self.optimizer.step()

        predicted = probabilities(self.model, self.dev, len(self.labels))
        if not (math.isfinite(sum(losses)) and predicted.isfinite().all()):
            raise Diverged(f"Training diverged in epoch {epoch}. Lower train.learning_rate.")
        truth = torch.cat([dialogue.labels for dialogue in self.dev])
        dev = score(truth.numpy(), predicted.argmax(dim=1).numpy(), self.labels)
        self.history.append({"epoch": epoch, "loss": sum(losses) / len(losses), "dev_weighted_f1": dev["weighted_f1"]})
        if best_epoch(self.history)["epoch"] == epoch:
            self.best = self._weights()
        return self.history[-1]

    def save(self, checkpoint: Path) -> None:
        state = self.optimizer.state_dict()["state"]
        moments = {f"{index}.{name}": value.cpu() for index, entry in state.items() for name, value in entry.items()}
        save_file(self._weights(), checkpoint / "model.safetensors")
        save_file(self.best, checkpoint / "best.safetensors")
        save_file(moments, checkpoint / "optimizer.safetensors")
        (checkpoint / "history.json").write_text(json.dumps(self.history))

    def restore(self, checkpoint: Path) -> None:
        # Clones, because the loaded tensors map files that later checkpoints replace.
        best, self.history = read_best(checkpoint)
        self.best = {name: value.clone() for name, value in best.items()}
        self.model.load_state_dict(load_file(checkpoint / "model.safetensors"))
        state: dict[int, dict[str, Tensor]] = {}
        for key, value in load_file(checkpoint / "optimizer.safetensors").items():
            index, name = key.split(".")
            state.setdefault(int(index), {})[name] = value.clone()
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": state})

    def _weights(self) -> dict[str, Tensor]:
        return {name: value.to("cpu", copy=True) for name, value in self.model.state_dict().items()}
