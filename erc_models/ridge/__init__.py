"""Ridge regression's settings. Its layers and its solver are in `network`, which imports torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from erc_models.config import Inputs, ModelConfig

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class RidgeConfig(ModelConfig):
    kind: Literal["ridge"] = "ridge"
    penalty: float | None = None
    """On the squared weights, where a row's inputs have a squared length of about 1. By default it is chosen on dev."""
    refit: bool = True
    """Whether the final weights are learnt from train and dev together, once the penalty is chosen."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.penalty is not None and self.penalty <= 0:
            raise ValueError("penalty must be above 0")

    def build(self, inputs: Inputs, classes: int) -> nn.Module:
        from erc_models.ridge.network import Ridge

        return Ridge(self, inputs, classes)
