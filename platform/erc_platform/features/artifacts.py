"""Artifacts are the Weights that a feature needs and that are made from the corpus: encoders and face galleries."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Protocol

from erc_platform.features.store import Store


class Builder(Protocol):
    """The work that an artifact may ask for, which may need a cluster."""

    def compute_features(self) -> None:
        """Stores every feature that waits for no artifact."""

    def train_encoder(self, job: Any) -> None: ...


class Artifact(ABC):
    is_quick: ClassVar[bool]
    """Whether it is also built for a try on a few dialogues."""

    @property
    @abstractmethod
    def folder(self) -> str:
        """Under the store's `weights`. The name is a hash of all that the artifact depends on."""

    @property
    @abstractmethod
    def task(self) -> str:
        """What building it does, in a few words."""

    @abstractmethod
    def build(self, store: Store, builder: Builder) -> None: ...
