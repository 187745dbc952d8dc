"""The calls that add an extractor, a model or a corpus. `erc_platform` exports them."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import erc_platform.corpora  # noqa: F401  It registers the built-in readers, whose names are taken.
from erc_models.config import ModelConfig
from erc_platform.errors import UserError
from erc_platform.extractors.base import Extractor
from erc_platform.plugins.registry import CORPORA, EXTRACTORS, MODELS, load_file
from erc_platform.recipe.registry import kind_of

Class = TypeVar("Class", bound=type)
Reader = TypeVar("Reader", bound=Callable[..., Any])


def register(settings_class: Class) -> Class:
    """Makes an extractor or a model available to recipes, under its `kind`. Ray's workers are sent its code.

    Args:
        settings_class: A subclass of `Extractor`, or a frozen dataclass that inherits from `ModelConfig`.

    Returns:
        The same class, so that this serves as a decorator.

    Raises:
        UserError: If it is neither, or its `kind` is missing or is a built-in one.

    Example:
        >>> @erc.register
        ... class Length(erc.Extractor):
        ...     kind: str = "length"
        ...     reads = ("text",)
        ...     def load(self, runtime):
        ...         return erc.per_turn(lambda turn: {"values": [len(turn.words())]}, lambda rows: rows)
    """
    if not isinstance(settings_class, type) or not issubclass(settings_class, Extractor | ModelConfig):
        raise UserError(f"{settings_class!r} cannot be registered: it must inherit from Extractor or ModelConfig.")
    is_model = issubclass(settings_class, ModelConfig)
    if is_model and "__dataclass_fields__" not in vars(settings_class):
        raise UserError(f"{settings_class.__name__} needs @dataclass(frozen=True), below @erc.register.")
    (MODELS if is_model else EXTRACTORS).add(kind_of(settings_class), settings_class)
    return settings_class


def register_corpus(kind: str) -> Callable[[Reader], Reader]:
    """A decorator that makes a function the reader for `load_corpus(path, kind)` and `--corpus KIND`.

    The function takes the path, and returns a DataFrame or an Arrow table with the columns of a table of your own.

    Args:
        kind: The corpus's name.

    Raises:
        UserError: If that name is a built-in one.

    Example:
        >>> @erc.register_corpus("chats")
        ... def read_chats(path):
        ...     return pd.read_json(path / "chats.json")
    """

    def add(reader: Reader) -> Reader:
        CORPORA.add(kind, reader)
        return reader

    return add


def load_plugin(file: Path | str) -> None:
    """Runs a Python file that registers plug-ins, as `--plugin FILE` does.

    Args:
        file: The file. It is read afresh each time.

    Raises:
        UserError: If it is missing, raises an exception, or registers nothing.

    Example:
        >>> erc.load_plugin("my_extractor.py")
    """
    load_file(file)
