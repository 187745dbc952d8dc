"""What all models' settings share. Settings import no torch, so that a recipe can be checked without it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, ClassVar, Literal

if TYPE_CHECKING:
    from torch import nn

MODALITIES = ("text", "audio", "video")
Task = Literal["classes", "multilabel", "continuous"]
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
class ModelConfig:
    """The base of a model's settings, which are the recipe's `model` section.

    A subclass is a frozen dataclass. It gives `kind` a default, adds its own settings, and implements `build`.
    """

    __pydantic_config__: ClassVar = {"extra": "forbid", "allow_inf_nan": False}
    reads_knowledge: ClassVar[bool] = False
    """Whether `inputs.knowledge` may be set."""

    dropout: float = 0.2
    frame_size: int = 256
    """Width of the LSTM that reads a sequence of frames."""
    kind: str = ""

    def __post_init__(self) -> None:
        if not 0 <= self.dropout < 1:
            raise ValueError("dropout must be at least 0 and below 1")
        for field in fields(self):
            if field.name.endswith("size") and getattr(self, field.name) < 1:
                raise ValueError(f"{field.name} must be at least 1")

    def check_inputs(self, roles: Sequence[str]) -> None:
        """Raises ValueError if the model cannot be built on these."""

    def build(self, inputs: Inputs, classes: int) -> nn.Module:
        """A module from an `erc_models.batch.Batch` to logits [utterances, classes]."""
        raise NotImplementedError(f"{type(self).__name__} must implement build(inputs, classes)")

    def build_for(self, inputs: Inputs, classes: int, task: Task) -> nn.Module:
        """Most models give one output for each target, whatever the task, so that only the loss differs."""
        return self.build(inputs, classes)
