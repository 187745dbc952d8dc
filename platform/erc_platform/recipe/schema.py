"""What a recipe may say. Unknown keys are errors."""

from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from erc_models.config import MODALITIES, ClassWeights
from erc_platform.extractors.text.encoder import Pooling
from erc_platform.recipe.registry import AnyExtractor, AnyModel
from erc_platform.recipe.search import Search
from erc_platform.recipe.section import Section

Name = Annotated[str, Field(pattern=r"^\w[\w-]*$")]


class Inputs(Section):
    """The features that feed each of the model's inputs. An empty list leaves that input out."""

    text: tuple[str, ...] = ()
    audio: tuple[str, ...] = ()
    video: tuple[str, ...] = ()
    knowledge: tuple[str, ...] = ()

    @field_validator("*", mode="before")
    @classmethod
    def _listed(cls, value: object) -> object:
        return () if value is None else (value,) if isinstance(value, str) else value

    def names(self) -> list[str]:
        return list(dict.fromkeys(name for _, names in self for name in names))


Metric = Literal["weighted_f1", "uar", "macro_f1", "accuracy", "micro_f1", "micro_f1_without_neutral", "ccc"]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Schedule(Section):
    epochs: PositiveInt = 30
    patience: PositiveInt | None = None
    """Stop after this many epochs with no better dev score."""
    learning_rate: PositiveFloat = 1e-4
    weight_decay: NonNegativeFloat = 0
    focal_gamma: NonNegativeFloat = 0
    class_weights: ClassWeights = "none"
    metric: Metric | None = None
    """It chooses the epoch and the trial. By default it is weighted F1, unless the corpus or the task has its own."""

    @field_validator("metric", mode="before")
    @classmethod
    def _lower_case(cls, value: object) -> object:
        return value.lower() if isinstance(value, str) else value


class Training(Schedule):
    batch_size: PositiveInt = 64
    """Dialogues per update, over all workers."""
    seed: Seed = 0
    centre_speakers: bool = False
    """Whether each speaker's mean is subtracted from the features. In test, that reads the speaker's other rows."""


class LoRA(Section):
    rank: PositiveInt = 32
    alpha: PositiveFloat = 128
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.05
    four_bit: bool = False
    """Whether the frozen linear layers are held as NF4, in training and afterwards."""


class FineTuning(Schedule):
    epochs: PositiveInt = 4
    learning_rate: PositiveFloat = 3e-5
    weight_decay: NonNegativeFloat = 0.01
    head_learning_rate: PositiveFloat = 5e-4
    batch_tokens: PositiveInt = 700
    """The approximate number of tokens per update, over all workers."""
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0.08
    """The share of training over which the rates rise; they then fall linearly to zero."""
    frozen_layers: NonNegativeInt = 0
    averaging: Annotated[float, Field(ge=0, le=1)] = 0.6
    """The last share of training over which weights are averaged. The average is kept only if it wins on dev."""
    seed: Seed | None = None
    """By default train.seed, so that each seed of a run has its own encoder."""
    pooling: Pooling | None = None
    """For a feature that names none. It does not apply to a frozen encoder, or to given Weights."""
    clip_norm: PositiveFloat = 1.0
    lora: LoRA | None = None
    """With this, the model stays as it is, and an adapter of its linear layers is trained and stored."""
    gradient_checkpointing: bool = False
    """Each layer is computed again for its gradients, which takes about half as long again and far less memory."""


class Compute(Section):
    gpus: NonNegativeInt | None = None
    """How many to use; by default all that the cluster has."""
    workers: PositiveInt = 1
    threads: PositiveInt | None = None
    """CPUs for each training worker."""
    actors: PositiveInt | None = None
    """The most extraction actors at once."""
    actors_per_gpu: PositiveInt = 4
    """At most; fewer where a node lacks the CPUs or the memory to feed them."""
    trials_per_gpu: PositiveInt = 8
    stall_seconds: PositiveFloat = 60
    """A decoder that gives no frame for so long has hung."""
    checkpoint_seconds: PositiveFloat = 120
    """Between the checkpoints within a long epoch."""
    batch_size: PositiveInt | None = None
    """The batch size of extraction."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"


class Recipe(Section):
    name: Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
    features: dict[Name, AnyExtractor]
    finetune: dict[Name, FineTuning] = Field(default_factory=dict)
    """The text features whose encoders are first fine-tuned on the train split."""
    inputs: Inputs
    optional_inputs: tuple[Literal["audio", "video"], ...] = ()
    """These are left out for a corpus that has no such files at all."""
    ignore_labels: tuple[str, ...] = ()
    model: AnyModel
    train: Training = Training()
    search: Search = Search()
    compute: Compute = Compute()

    @field_validator("finetune", mode="before")
    @classmethod
    def _unless_null(cls, value: object) -> object:
        return {k: v for k, v in value.items() if v is not None} if isinstance(value, dict) else value or {}

    @model_validator(mode="after")
    def _connected(self) -> Self:
        texts = [name for name, extractor in self.features.items() if extractor.kind == "text"]
        if wrong := [name for name in self.finetune if name not in texts]:
            raise ValueError(f"finetune.{wrong[0]} is not a feature of kind text; those are {texts}")
        for name, extractor in self.features.items():
            if extractor.upstream is not None:
                source = self.features.get(extractor.upstream)
                if source is None or source.kind not in extractor.upstream_kinds:
                    kinds = " or ".join(extractor.upstream_kinds)
                    raise ValueError(f"features.{name}.input is {extractor.upstream!r}, not a feature of kind {kinds}")
        for role, names in self.inputs:
            usable = [
                name
                for name, extractor in self.features.items()
                if "values" in extractor.columns and (extractor.kind == "knowledge") == (role == "knowledge")
            ]
            if wrong := [name for name in names if name not in usable]:
                raise ValueError(f"inputs.{role} cannot read {wrong[0]!r}; it can read {usable}")
        if not any(getattr(self.inputs, modality) for modality in MODALITIES):
            raise ValueError("inputs needs at least one of text, audio and video")
        knowledge = self.inputs.knowledge
        if knowledge and not (self.model.reads_knowledge and self.inputs.text and len(knowledge) == 1):
            raise ValueError("inputs.knowledge is one feature, for SSEAN with text to screen it by; else set it to []")
        self.model.check_inputs([role for role, names in self.inputs if names])
        return self
