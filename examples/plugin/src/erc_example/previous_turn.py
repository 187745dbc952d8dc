"""A model that classifies each utterance together with the one before it."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from erc_models.batch import Batch
from erc_models.config import Inputs, ModelConfig
from erc_models.layers import ModalityProjection


@dataclass(frozen=True)
class PreviousTurnConfig(ModelConfig):
    kind: str = "previous_turn"
    hidden_size: int = 64

    def build(self, inputs: Inputs, classes: int) -> nn.Module:
        return PreviousTurn(self, inputs, classes)


class PreviousTurn(nn.Module):
    def __init__(self, config: PreviousTurnConfig, inputs: Inputs, classes: int) -> None:
        super().__init__()
        shapes = [shape for own in inputs.values() for shape in own]
        self.project = ModalityProjection(shapes, config.hidden_size, config.frame_size, config.dropout)
        self.classify = nn.Linear(2 * config.hidden_size, classes)

    def forward(self, batch: Batch) -> Tensor:
        """Logits [N, classes], for the N utterances of the batch's dialogues."""
        own = self.project(batch)[0].relu()  # [N, size]
        by_dialogue = batch.pad(own)  # [dialogues, turns, size]
        previous = nn.functional.pad(by_dialogue, (0, 0, 1, -1))[batch.turns]
        return self.classify(torch.cat([own, previous], dim=1))
