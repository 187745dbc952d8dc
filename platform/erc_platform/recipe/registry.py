"""The built-in kinds of extractor and model, and how a recipe's `kind` chooses the class that reads its settings."""

from __future__ import annotations

from functools import cache, partial
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, SerializationInfo, TypeAdapter
from pydantic_core import PydanticCustomError

from erc_models.baselines import BcLSTMConfig, DialogueRNNConfig, TextCNNConfig
from erc_models.config import ModelConfig
from erc_models.ensemble import EnsembleConfig
from erc_models.m2er import M2ERConfig
from erc_models.ridge import RidgeConfig
from erc_models.ssean import SSEANConfig
from erc_platform.extractors import BUILT_IN
from erc_platform.extractors.base import Extractor
from erc_platform.plugins.registry import EXTRACTORS, MODELS, Registry

BUILT_IN_MODELS = (SSEANConfig, M2ERConfig, EnsembleConfig, TextCNNConfig, BcLSTMConfig, DialogueRNNConfig, RidgeConfig)


def kind_of(settings_class: Any) -> object:
    return settings_class.model_fields["kind"].default if issubclass(settings_class, Extractor) else settings_class.kind


EXTRACTORS.built_in |= {str(kind_of(extractor)): extractor for extractor in BUILT_IN}
MODELS.built_in |= {config.kind: config for config in BUILT_IN_MODELS}


@cache
def _adapter(settings_class: type) -> TypeAdapter:
    return TypeAdapter(settings_class)


def _validated(registry: Registry, settings: Any) -> Any:
    if isinstance(settings, Extractor | ModelConfig):
        return settings
    if not isinstance(settings, dict) or "kind" not in settings:
        raise PydanticCustomError("no_kind", "it needs a kind")
    if not (settings_class := registry.find(kind := str(settings["kind"]))):
        raise ValueError(
            f"there is no {registry.noun} of the kind {kind!r}. Choose from {', '.join(registry.kinds())}, "
            "or add it with --plugin FILE"
        )
    return _adapter(settings_class).validate_python(settings)


def _dumped(settings: Any, info: SerializationInfo) -> Any:
    settings_class: type = type(settings)
    return _adapter(settings_class).dump_python(settings, mode="json" if info.mode_is_json() else "python")


AnyExtractor = Annotated[Extractor, PlainValidator(partial(_validated, EXTRACTORS)), PlainSerializer(_dumped)]
AnyModel = Annotated[ModelConfig, PlainValidator(partial(_validated, MODELS)), PlainSerializer(_dumped)]
