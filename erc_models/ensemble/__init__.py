"""The late fusion's settings. Its layers are in `network`, which imports torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from erc_models.config import Inputs, ModelConfig, Task

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class EnsembleConfig(ModelConfig):
    kind: Literal["ensemble"] = "ensemble"
    hidden_size: int = 256
    prior: float = 1.0
    """The weight of the classes' train frequencies. Below 1, rare classes are predicted more readily."""
    moods: bool = True
    """Whether the predictions for nearby turns count too, the same speaker's and the others' with a weight each.

    Only classes have moods.
    """
    cross_fit: int = 0
    """Folds of dev. With these, dev is weighed to train's class mix, and what fails on held-out folds is dropped."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cross_fit < 0 or self.cross_fit == 1:
            raise ValueError("cross_fit must be 0, or a number of folds from 2 up")

    def build(self, inputs: Inputs, classes: int) -> nn.Module:
        return self.build_for(inputs, classes, "classes")

    def build_for(self, inputs: Inputs, classes: int, task: Task) -> nn.Module:
        from erc_models.ensemble.network import Ensemble

        return Ensemble(self, inputs, classes, task)
