"""What another process needs in order to label as this one does."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from erc_platform.corpora.manifest import Manifest
from erc_platform.predict.predictor import Predictor


@dataclass(frozen=True)
class Labelling:
    run: str
    average: bool = False
    allow_changed_plugins: bool = False
    gallery: str | None = None
    vectors: Mapping[str, str] | None = None

    def predictor(self, device: str | None = None) -> Predictor:
        return Predictor.load(self.run, device, self.allow_changed_plugins, self.average)

    def start(self, device: str, threads: int) -> Callable[[Manifest], pa.Table]:
        return partial(self.predictor(device).predict_quietly, gallery=self.gallery, vectors=self.vectors)

    def for_nodes(self) -> tuple[Labelling, dict[str, str]]:
        """With absolute paths, and those paths, which every node must see."""
        named = {"run": self.run, "gallery": None if self.gallery == "run" else self.gallery}
        paths = {key: Path(name).expanduser() for key, name in named.items() if name}
        local = {key: str(path.absolute()) for key, path in paths.items() if path.exists()}
        moved = replace(self, run=local.get("run", self.run), gallery=local.get("gallery", self.gallery))
        return moved, {path: path for path in local.values()}
