"""Everything that decides a fine-tuning's result."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from erc_platform.corpora.manifest import Manifest
from erc_platform.extractors.text.architectures import check_pooling, is_decoder, is_encoder_decoder
from erc_platform.extractors.text.encoder import Context, Pooling, Text
from erc_platform.extractors.windows import MAX_WINDOWS
from erc_platform.features.artifacts import Artifact, Builder
from erc_platform.features.store import Store
from erc_platform.io.digests import digest
from erc_platform.io.fingerprints import hashed_settings
from erc_platform.pretrained import Pretrained, require_peft
from erc_platform.recipe import FineTuning, Recipe

FOUR_BIT_VERSION = 2
"""In the identity of a four-bit adapter. Version 1 had wrong gradients on a CPU with bf16, and recorded no device."""


def _default_pooling(folder: Path, context: Context) -> Pooling:
    """Only an encoder such as BERT has a first token that is meant to stand for the utterance."""
    if is_decoder(folder):
        return "query"
    if context == "utterance" and not is_encoder_decoder(folder):
        return "first"
    return "mean"


@dataclass(frozen=True)
class EncoderJob(Artifact):
    is_quick: ClassVar = False

    feature: str
    base: Pretrained
    context: Context
    pooling: Pooling
    max_tokens: int
    settings: FineTuning
    seed: int
    precision: str
    manifest: Manifest
    """Train and dev alone."""
    max_windows: int = MAX_WINDOWS
    queries: int | None = None

    @classmethod
    def of(cls, recipe: Recipe, feature: str, base: Pretrained, manifest: Manifest) -> EncoderJob:
        text, settings = recipe.features[feature], recipe.finetune[feature]
        assert isinstance(text, Text)
        context = text.context or "utterance"
        pooling = text.pooling or settings.pooling or _default_pooling(base.path, context)
        check_pooling(pooling, base.path)
        if settings.lora:
            require_peft(f"finetune.{feature}.lora", dict(settings.lora))
        seed = recipe.train.seed if settings.seed is None else settings.seed
        known, precision = manifest.without_test(), recipe.compute.precision
        reading = context, pooling, text.max_tokens
        return cls(feature, base, *reading, settings, seed, precision, known, text.max_windows, text.queries)

    @property
    def task(self) -> str:
        return f"fine-tune {self.base.name}"

    def describe(self) -> dict[str, Any]:
        return {
            "context": self.context,
            "pooling": self.pooling,
            "max_tokens": self.max_tokens,
            **({} if self.max_windows == MAX_WINDOWS else {"max_windows": self.max_windows}),
            **({"queries": self.queries} if self.queries else {}),
            "settings": {**hashed_settings(self.settings, exclude={"pooling"}), "seed": self.seed},
            "labels": self.manifest.labels,
            **({} if self.manifest.task == "classes" else {"task": self.manifest.task}),
            **({"version": FOUR_BIT_VERSION} if self.settings.lora and self.settings.lora.four_bit else {}),
        }

    @cached_property
    def identity(self) -> str:
        rows = [[u.split, u.dialogue_id, u.speaker, u.text, u.label] for u in self.manifest]
        return digest([self.base.digest, self.describe(), rows])

    @property
    def folder(self) -> str:
        return f"text-{self.identity[:16]}"

    def build(self, store: Store, builder: Builder) -> None:
        builder.train_encoder(self)
