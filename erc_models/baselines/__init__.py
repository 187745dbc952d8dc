"""The baselines' settings. Each baseline's layers are in its own file, which imports torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from erc_models.config import Inputs, ModelConfig

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class BaselineConfig(ModelConfig):
    dropout: float = 0.3
    filter_size: int = 50
    """The text CNN's filters for each of its widths."""
    utterance_size: int = 100
    """Of each modality's vector."""


@dataclass(frozen=True)
class TextCNNConfig(BaselineConfig):
    kind: Literal["text_cnn"] = "text_cnn"

    def build(self, inputs: Inputs, classes: int) -> nn.Module:
        from erc_models.baselines.text_cnn import TextCNN

        return TextCNN(self, inputs, classes)


@dataclass(frozen=True)
class BcLSTMConfig(BaselineConfig):
    kind: Literal["bclstm"] = "bclstm"
    hidden_size: int = 100

    def build(self, inputs: Inputs, classes: int) -> nn.Module:
        from erc_models.baselines.bclstm import BcLSTM

        return BcLSTM(self, inputs, classes)


@dataclass(frozen=True)
class DialogueRNNConfig(BaselineConfig):
    kind: Literal["dialogue_rnn"] = "dialogue_rnn"
    state_size: int = 150
    """Of the global and the party states."""
    hidden_size: int = 100
    """Of the emotion state."""

    def build(self, inputs: Inputs, classes: int) -> nn.Module:
        from erc_models.baselines.dialogue_rnn import DialogueRNN

        return DialogueRNN(self, inputs, classes)
