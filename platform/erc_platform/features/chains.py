"""Divides extraction into shards. A shard takes some dialogues through a feature and all that read it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from erc_platform.corpora.dialogues import Dialogue
from erc_platform.features.identity import Method
from erc_platform.features.plan import Pass, shards

GPU_SHARD_FACTOR = 8

Shard = list[tuple[int, list[Dialogue]]]
"""In order, the place of a feature within its chain, and the dialogues that lack it."""


@dataclass(frozen=True)
class Chain:
    """The passes that stem from one feature, each after the one that it reads."""

    passes: tuple[Pass, ...]

    @property
    def methods(self) -> list[Method]:
        return [step.method for step in self.passes]

    @property
    def uses_gpu(self) -> bool:
        return any(method.uses_gpu for method in self.methods)

    @property
    def weight_bytes(self) -> int:
        return sum(model.size for method in self.methods for model in method.models.values())

    @property
    def shard_rows(self) -> int:
        return min(method.extractor.shard_rows for method in self.methods)

    @property
    def dialogues(self) -> list[Dialogue]:
        return list({d[0].dialogue_id: d for step in self.passes for d in step.todo}.values())

    def shards(self, actors: int, on_gpu: bool) -> list[Shard]:
        size = self.shard_rows * (GPU_SHARD_FACTOR if on_gpu else 1)
        # As many for each actor, and the longest dialogues first, so that all of them end together.
        rows = sum(map(len, dialogues := sorted(self.dialogues, key=len, reverse=True)))
        size = math.ceil(rows / (actors * math.ceil(rows / size / actors)))
        lacking = [{d[0].dialogue_id for d in step.todo} for step in self.passes]
        return [
            [
                (place, todo)
                for place, ids in enumerate(lacking)
                if (todo := [d for d in group if d[0].dialogue_id in ids])
            ]
            for group in shards(dialogues, size)
        ]


def chains(passes: Sequence[Pass]) -> list[Chain]:
    """Of the passes that have work. Two features that are defined alike share a folder, and are computed once."""
    groups: dict[str, dict[str, Pass]] = {}
    for step in (step for step in passes if step.todo):
        root = step.method
        while root.upstream:
            root = root.upstream
        groups.setdefault(root.folder, {}).setdefault(step.method.folder, step)
    # The slowest go first, and the quick ones fill the gaps at the end.
    return sorted((Chain(tuple(group.values())) for group in groups.values()), key=lambda chain: chain.shard_rows)
