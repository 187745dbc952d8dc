"""The two hashes. A folder's fingerprint covers how a feature is computed, and a file's key covers the input.

Paths, labels, splits, batch sizes and worker counts are in neither.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from erc_platform.corpora.dialogues import Compressed, Dialogue, Utterance
from erc_platform.corpora.manifest import MEDIA
from erc_platform.extractors.base import Extractor
from erc_platform.extractors.inference.runtime import Precision
from erc_platform.io.digests import digest
from erc_platform.io.media import Segment
from erc_platform.pretrained import Pretrained

HASH_LENGTH = 16


@dataclass(frozen=True)
class FeatureSpec:
    """A recipe's feature, with everything settled that its values depend on."""

    name: str
    extractor: Extractor
    models: Mapping[str, Pretrained]
    precision: Precision
    upstream: FeatureSpec | None = None
    code: Mapping[str, str] = field(default_factory=dict)
    """For a plug-in, the digest of its code."""

    @cached_property
    def definition(self) -> dict[str, Any]:
        extractor = self.extractor
        return {
            "kind": extractor.kind,
            "version": extractor.rows_version,
            "settings": extractor.fingerprinted(),
            "weights": {name: model.digest for name, model in self.models.items()},
            "precision": self.precision,
            "upstream": self.upstream and self.upstream.folder,
            **self.code,
        }

    @cached_property
    def folder(self) -> str:
        return f"{self.extractor.kind}-{digest(self.definition)[:HASH_LENGTH]}"

    @property
    def uses_gpu(self) -> bool:
        return self.extractor.uses_gpu and bool(self.models)

    def describe(self) -> dict[str, Any]:
        """The definition, with the names that its models went by."""
        names = {name: model.describe() for name, model in self.models.items()}
        return {"folder": self.folder, **self.definition, "models": names}

    def inputs(self, utterance: Utterance) -> dict[str, Any]:
        """All that the extractor is shown of a manifest row."""
        return {
            name: utterance.segment(name) if name in MEDIA else getattr(utterance, name)
            for name in self.extractor.reads
        }

    def stem(self, dialogue: Dialogue) -> str:
        """The file name `<dialogue>.<key>`. The first part is safe on any file system, and unique to the id."""
        if type(dialogue) is not Compressed:
            return self._stem(dialogue)
        if not (stem := dict(dialogue.stems).get(self.keyed_by)):
            dialogue.stems += ((self.keyed_by, stem := self._stem(dialogue)),)
        return stem

    @cached_property
    def keyed_by(self) -> str:
        """Equal for two features if their files have the same names."""
        return f"{self.extractor.reads} {self.upstream and self.upstream.keyed_by}"

    def _stem(self, dialogue: Dialogue) -> str:
        name = dialogue[0].dialogue_id
        rows = [[u.utterance_id, *map(_content, self.inputs(u).values())] for u in dialogue]
        key = digest([name, rows, self.upstream and self.upstream.stem(dialogue)])[:HASH_LENGTH]
        readable = re.sub(r"[^A-Za-z0-9]+", "_", name)[:40].strip("_")
        return f"{readable}-{digest(name)[:8]}.{key}"


def _content(value: object) -> object:
    return [value.digest, value.start, value.end, value.region] if isinstance(value, Segment) else value
