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

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hidden_size % 2:
            raise ValueError("hidden_size must be even: each direction of the Bi-LSTM takes half")

    def build(self, inputs: Inputs, classes: int) -> nn.Module:
        from erc_models.ssean import SSEAN

        return SSEAN(self, inputs, classes)


@dataclass(frozen=True)
class M2ERConfig(_Config):
    kind: Literal["m2er"] = "m2er"
    hidden_size: int = 256

    def build(self, inputs: Inputs, classes: int) -> nn.Module:
        from erc_models.m2er import M2ER

        return M2ER(self, inputs, classes)


ModelConfig = SSEANConfig | M2ERConfig
