"""Trains epoch by epoch, and keeps the weights of the epoch that scores best on dev."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from erc_models.batch import Batch
from erc_models.losses import Objective
from erc_platform.corpora.targets import Targets
from erc_platform.errors import UserError
from erc_platform.hardware.gpu import use_prebuilt_kernels
from erc_platform.recipe import Schedule
from erc_platform.runs.calibration import Calibration
from erc_platform.runs.metrics import DEFAULT, dev_score, measure, tallies
from erc_platform.training.steps import EVALUATION_BATCH, MicroBatcher, backward, gathered, outputs, rank_and_size

if TYPE_CHECKING:
    from erc_platform.training.checkpoints import Checkpoints

UPDATE_SECONDS = 2
SAVE_MEMORY = (
    "a smaller model, or for an encoder set frozen_layers, gradient_checkpointing or lora under finetune.<feature>."
)
TOO_LARGE = (
    f"The model and its optimiser do not fit in the GPU's memory. End other programs on the GPU, use {SAVE_MEMORY}"
)
NODE_IS_FULL = (
    f"Training does not fit in a node's main memory. End other programs on it, use fewer workers or {SAVE_MEMORY}"
)
History = list[dict[str, Any]]
Outcome = tuple[dict[str, Tensor], History]
"""The best epoch's weights, and every epoch's scores."""


@dataclass(frozen=True)
class Update:
    """What a running trainer tells its launcher."""

    event: Literal["resumed", "step", "checkpoint", "epoch"]
    history: History
    step: int = 0
    steps: int = 0


Listener = Callable[[Update], None]
Start = Callable[[torch.device], "Trainer"]


class Diverged(UserError):
    pass


def best_epoch(history: History) -> dict[str, Any]:
    """The earliest of the epochs with the highest dev score."""
    return max(history, key=dev_score)


def read_best(checkpoint: Path) -> tuple[dict[str, Tensor], History]:
    return read_tensors(checkpoint / "best.safetensors"), json.loads((checkpoint / "history.json").read_bytes())


def read_tensors(path: Path) -> dict[str, Tensor]:
    # Clones, because the loaded tensors map files that later checkpoints replace.
    return {name: value.clone() for name, value in load_file(path).items()}


def _labels(dialogues: Sequence[Batch]) -> np.ndarray:
    return torch.cat([dialogue.labels for dialogue in dialogues]).numpy()


def _generators(device: torch.device) -> dict[str, Any]:
    return {"cpu": torch, **({"cuda": torch.cuda} if device.type == "cuda" else {})}


class Trainer:
    """What training a classifier and fine-tuning an encoder share. Each says how it batches, steps and validates."""

    evaluation_batch = EVALUATION_BATCH

    def __init__(
        self,
        settings: Schedule,
        key: str,
        seed: int,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        targets: Targets,
        train: Sequence[Batch],
        dev: Sequence[Batch],
    ) -> None:
        """`key` is the recipe's name for the settings."""
        self.settings, self.key, self.seed, self.model, self.optimizer = settings, key, seed, model, optimizer
        self.targets, self.train, self.dev, self.metric = targets, train, dev, settings.metric or DEFAULT
        self.device = next(model.parameters()).device
        objective = Objective.of(targets.task, train, len(targets), settings.class_weights, settings.focal_gamma)
        self.objective = objective.to(self.device)
        if self.objective.weights.is_cuda:
            use_prebuilt_kernels()
        self.parts = MicroBatcher()
        self.history: History = []
        self.best: dict[str, Tensor] = {}
        self.losses: list[float] = []
        """Of the steps so far in an unfinished epoch."""
        self.generators: dict[str, Tensor] = {}
        """By device type, each worker's random state at the last checkpoint within an epoch."""

    @property
    def done(self) -> bool:
        stale = len(self.history) - best_epoch(self.history)["epoch"] if self.history else 0
        return len(self.history) >= self.settings.epochs or stale >= (self.settings.patience or math.inf)

    def fit(self, checkpoints: Checkpoints | None = None, listen: Listener = lambda update: None) -> Outcome:
        """Trains to the end, from the latest checkpoint if there is one. Every launcher calls this, on every worker."""
        for _ in self.epochs(checkpoints, listen):
            pass
        return self.best, self.history

    def epochs(self, checkpoints: Checkpoints | None = None, listen: Listener = lambda update: None) -> Iterator[None]:
        """`fit`, pausing after each epoch, for a sweep that may stop it there."""
        if checkpoints and checkpoints.restore(self):
            listen(Update("resumed", self.history, len(self.losses)))
        updated = monotonic()

        def on_step(done: int, total: int) -> None:
            nonlocal updated
            saved = checkpoints and checkpoints.save_if_due(self)
            if saved or monotonic() - updated > UPDATE_SECONDS:
                updated = monotonic()
                listen(Update("checkpoint" if saved else "step", self.history, done, total))

        while not self.done:
            self.run_epoch(on_step)
            if checkpoints and checkpoints.every_epoch:
                checkpoints.save(self)
            listen(Update("epoch", self.history))
            yield

    def run_epoch(self, on_step: Callable[[int, int], None] = lambda done, total: None) -> dict[str, Any]:
        epoch = len(self.history) + 1
        # Randomness is a function of the seed and the epoch, so only a checkpoint within one needs a generator's state.
        random = np.random.default_rng([self.seed, epoch])
        batches = self.batches(random)
        torch.manual_seed(int(random.integers(2**62)) + rank_and_size()[0])
        if losses := self.losses:
            self._resume_generators()

        self.model.train()
        for index, batch in list(enumerate(batches))[len(losses) :]:
            losses.append(backward(self.model, batch, self.objective, self.parts))
            self._require_finite(math.isfinite(losses[-1]))
            self.step(index, (epoch - 1 + (index + 0.5) / len(batches)) / self.settings.epochs)
            on_step(index + 1, len(batches))
        return self.end_epoch(sum(losses) / len(losses))

    def end_epoch(self, loss: float) -> dict[str, Any]:
        scores, weights = self.validate()
        self.history.append({"epoch": len(self.history) + 1, "loss": loss, **scores})
        self.losses = []
        if best_epoch(self.history) is self.history[-1]:
            self.best = weights
        return self.history[-1]

    def batches(self, random: np.random.Generator) -> list[list[Batch]]:
        raise NotImplementedError

    def step(self, index: int, progress: float) -> None:
        """Apply the gradients of the epoch's `index`th batch; `progress` runs from 0 to 1 over all the epochs."""
        self.optimizer.step()

    def validate(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """The epoch's scores, and the weights that earned them."""
        return {f"dev_{self.metric}": self.score(self.dev)}, self.weights()

    def score(self, dialogues: Sequence[Batch], model: nn.Module | None = None) -> float:
        found = outputs(model or self.model, dialogues, len(self.targets), self.evaluation_batch)
        return self.score_outputs(found, dialogues)

    def score_outputs(self, found: Tensor, dialogues: Sequence[Batch], mix: np.ndarray | None = None) -> float:
        """`mix` has the weight of a row of each class."""
        self._require_finite(bool(found.isfinite().all()))
        truth, calibration = _labels(dialogues), Calibration(self.targets, {})
        if self.targets.task != "classes":  # A temperature would change no class.
            calibration = Calibration.fit(self.targets, found.numpy(), truth, _labels(self.train), self.metric)
        rows = tallies(truth, calibration.decide(found.numpy()), self.targets)
        if mix is not None and self.targets.task == "classes":
            rows *= mix[truth, None, None]
        return float(measure(self.metric, rows.sum(axis=0), self.targets))

    def weights(self) -> dict[str, Tensor]:
        """A copy of all that training changes."""
        frozen = {name for name, parameter in self.model.named_parameters() if not parameter.requires_grad}
        return {
            name: value.to("cpu", copy=True) for name, value in self.model.state_dict().items() if name not in frozen
        }

    def load(self, weights: dict[str, Tensor]) -> None:
        self.model.load_state_dict(self.model.state_dict() | weights)

    def note_generators(self) -> None:
        """Before `save`, on every worker."""
        kinds = _generators(self.device) if self.losses else {}
        self.generators = {kind: gathered(module.get_rng_state(), self.device) for kind, module in kinds.items()}

    def _resume_generators(self) -> None:
        """A worker or a device that the checkpoint did not have starts from the epoch's seed."""
        rank = rank_and_size()[0]
        for kind, module in _generators(self.device).items():
            if rank < len(self.generators.get(kind, ())):
                module.set_rng_state(self.generators[kind][rank].clone())

    def save(self, checkpoint: Path) -> None:
        state = self.optimizer.state_dict()["state"]
        moments = {f"{index}.{name}": value.cpu() for index, entry in state.items() for name, value in entry.items()}
        save_file(self.weights(), checkpoint / "model.safetensors")
        save_file(self.best, checkpoint / "best.safetensors")
        save_file(moments, checkpoint / "optimizer.safetensors")
        progress = {"losses": torch.tensor(self.losses, dtype=torch.float64), **self.generators}
        save_file(progress, checkpoint / "progress.safetensors")
        (checkpoint / "history.json").write_text(json.dumps(self.history))

    def restore(self, checkpoint: Path) -> None:
        self.best, self.history = read_best(checkpoint)
        self.generators = read_tensors(checkpoint / "progress.safetensors")
        self.losses = self.generators.pop("losses").tolist()
        self.load(load_file(checkpoint / "model.safetensors"))
        state: dict[int, dict[str, Tensor]] = {}
        for key, value in read_tensors(checkpoint / "optimizer.safetensors").items():
            index, name = key.split(".")
            state.setdefault(int(index), {})[name] = value
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": state})

    def _require_finite(self, finite: bool) -> None:
        if not finite:
            raise Diverged(f"Training diverged in epoch {len(self.history) + 1}. Lower {self.key}.learning_rate.")
