"""SSEAN's settings. Its layers are in `network`, which imports torch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

from erc_models.config import Inputs, ModelConfig

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class SSEANConfig(ModelConfig):
    """The four input sizes are those of the paper's table 3 for MELD."""

    reads_knowledge: ClassVar = True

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
        from erc_models.ssean.network import SSEAN

        return SSEAN(self, inputs, classes)
