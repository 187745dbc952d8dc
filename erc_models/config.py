"""The models' settings. They stand apart from the models so that a recipe is checked without importing torch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from torch import nn

MODALITIES = ("text", "audio", "video")
ClassWeights = Literal["none", "log", "inverse", "inverse_sqrt", "effective_number"]


@dataclass(frozen=True)
class FeatureShape:
    """One stored feature: a vector per utterance, or a sequence of vectors."""

    name: str
    size: int
    sequence: bool = False


Inputs = Mapping[str, Sequence[FeatureShape]]
"""The features of each input that a model has: "text", "audio", "video" or "knowledge"."""


@dataclass(frozen=True)
class _Config:
    dropout: float = 0.2
    frame_size: int = 256
    """Width of the LSTM that reads a sequence of frames."""

    def __post_init__(self) -> None:
        if not 0 <= self.dropout < 1:
            raise ValueError("dropout must be at least 0 and below 1")
        for field in fields(self):
            if field.name.endswith("size") and getattr(self, field.name) < 1:
                raise ValueError(f"{field.name} must be at least 1")

    def check_inputs(self, roles: Sequence[str]) -> None:
        """Raises ValueError if the model cannot be built on these."""


@dataclass(frozen=True)
class SSEANConfig(_Config):
    """The four input sizes are those of the paper's table 3 for MELD."""

    kind: Literal["ssean"] = "ssean"
    text_size: int = 600
    audio_size: int = 300
    video_size: int = 300
    knowledge_size: int = 600
    emotion_size: int = 100
    hidden_size: int = 300
    # The ablations of the paper's table 8.
    screening: bool = True
    speaker_identity: bool = True
    speaker_vector: bool = True
    scene_vector: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hidden_size % 2:
            raise ValueError("hidden_size must be even: each direction of the Bi-LSTM takes half")

    def check_inputs(self, roles: Sequence[str]) -> None:
        scene = self.scene_vector and {"text", "video"} & set(roles)
        if not (scene or (self.speaker_vector and {"audio", "knowledge"} & set(roles))):
            raise ValueError("SSEAN needs scene_vector with text or video, or speaker_vector with audio or knowledge")

    def build(self, inputs: Inputs, classes: int) -> nn.Module:
        from erc_models.ssean import SSEAN

        return SSEAN(self, inputs, classes)


@dataclass(frozen=True)
class M2ERConfig(_Config):
    kind: Literal["m2er"] = "m2er"
    hidden_size: int = 256
    fusion: Literal["concat", "interaction", "attention"] = "attention"
    """Fusions 1 to 3 of the paper's table 7: neither part, part 1 alone, and both."""

    def build(self, inputs: Inputs, classes: int) -> nn.Module:
        from erc_models.m2er import M2ER

        return M2ER(self, inputs, classes)


@dataclass(frozen=True)
class EnsembleConfig(_Config):
    kind: Literal["ensemble"] = "ensemble"
    hidden_size: int = 256
    prior: float = 1.0
    """The weight of the classes' train frequencies. Below 1, rare classes are predicted more readily."""
    moods: bool = True
    """Whether the predictions for nearby turns count too, the same speaker's and the others' with a weight each."""

    def build(self, inputs: Inputs, classes: int) -> nn.Module:
        from erc_models.ensemble import Ensemble

        return Ensemble(self, inputs, classes)


@dataclass(frozen=True)
class BaselineConfig(_Config):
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


ModelConfig = SSEANConfig | M2ERConfig | EnsembleConfig | TextCNNConfig | BcLSTMConfig | DialogueRNNConfig
