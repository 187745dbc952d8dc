"""M2ER's settings. Its layers are in `network`, which imports torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from erc_models.config import Inputs, ModelConfig

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class M2ERConfig(ModelConfig):
    kind: Literal["m2er"] = "m2er"
    hidden_size: int = 256
    fusion: Literal["concat", "interaction", "attention"] = "attention"
    """Fusions 1 to 3 of the paper's table 7: neither part, part 1 alone, and both."""

    def build(self, inputs: Inputs, classes: int) -> nn.Module:
        from erc_models.m2er.network import M2ER

        return M2ER(self, inputs, classes)
