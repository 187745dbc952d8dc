"""Emotion recognition in conversation, from raw video to a scored model.

>>> import erc_platform as erc
>>> result = erc.train("m2er-text-small", erc.load_corpus("MELD.Raw"), out="runs/a")
>>> erc.Predictor.load("runs/a").predict(frame)

A name's module is imported when the name is first used, so that `erc --help` starts at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from erc_models.config import ModelConfig
    from erc_platform.api import (
        doctor,
        download,
        evaluate,
        export,
        extract,
        faces,
        finetune,
        load_corpus,
        prepare,
        recipes,
        report,
        study,
        train,
        transcribe,
        tune,
    )
    from erc_platform.corpora.manifest import Manifest
    from erc_platform.errors import UserError
    from erc_platform.extractors.base import SEQUENCE, VECTOR, Extract, Extractor, Row, Turn, per_turn
    from erc_platform.extractors.inference.runtime import Runtime
    from erc_platform.io.media import Absent, Unreadable, read_audio, read_video
    from erc_platform.plugin_api import load_plugin, register, register_corpus
    from erc_platform.predict import Predictor
    from erc_platform.progress import Progress
    from erc_platform.recipe import Recipe, load_recipe
    from erc_platform.runs import Run

_NAMES = {
    "erc_models.config": "ModelConfig",
    "erc_platform.api": (
        "doctor download evaluate export extract faces finetune load_corpus prepare recipes report study train "
        "transcribe tune"
    ),
    "erc_platform.corpora.manifest": "Manifest",
    "erc_platform.errors": "UserError",
    "erc_platform.extractors.base": "SEQUENCE VECTOR Extract Extractor Row Turn per_turn",
    "erc_platform.extractors.inference.runtime": "Runtime",
    "erc_platform.io.media": "Absent Unreadable read_audio read_video",
    "erc_platform.plugin_api": "load_plugin register register_corpus",
    "erc_platform.predict": "Predictor",
    "erc_platform.progress": "Progress",
    "erc_platform.recipe": "Recipe load_recipe",
    "erc_platform.runs": "Run",
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("erc-platform")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
