"""The late fusion's settings. Its layers are in `network`, which imports torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from erc_models.config import Inputs, ModelConfig

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class EnsembleConfig(ModelConfig):
    kind: Literal["ensemble"] = "ensemble"
    hidden_size: int = 256
    prior: float = 1.0
    """The weight of the classes' train frequencies. Below 1, rare classes are predicted more readily."""
    moods: bool = True
    """Whether the predictions for nearby turns count too, the same speaker's and the others' with a weight each."""

    def build(self, inputs: Inputs, classes: int) -> nn.Module:
        from erc_models.ensemble.network import Ensemble

        return Ensemble(self, inputs, classes)
