"""Weights: an immutable folder with a fine-tuned encoder and a record of the dialogues that it saw, or a face gallery.

An encoder's folder is an ordinary Transformers checkpoint with one more file, so it is named like any other model.
An adapter's folder is a `peft` checkpoint with that file, which names the model that it adapts.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from erc_platform.io.records import read_record

FORMAT_VERSION = 1
RECORD = "weights.json"
BASE = "base"
"""Among a feature's models, the one that its adapter adapts."""


@dataclass(frozen=True)
class Weights:
    folder: Path
    record: dict[str, Any]

    @classmethod
    def at(cls, path: Path) -> Weights | None:
        """None for any other model."""
        return cls(path, read_record(path / RECORD, FORMAT_VERSION)) if (path / RECORD).is_file() else None

    @property
    def kind(self) -> str:
        return self.record.get("kind", "finetuned")

    @property
    def lora(self) -> dict[str, Any] | None:
        """An adapter's settings."""
        return self.record.get("settings", {}).get("lora")

    def summary(self) -> dict[str, Any]:
        return {key: value for key, value in self.record.items() if key not in ("format_version", "kind", "seen")}
