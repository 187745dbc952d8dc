"""Divides extraction into shards. A shard takes some dialogues through a feature and all that read it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from erc_platform.corpora.dialogues import Dialogue, shards
from erc_platform.features.graph import FeatureTask
from erc_platform.features.spec import FeatureSpec

GPU_SHARD_FACTOR = 8

Shard = list[tuple[int, list[Dialogue]]]
"""In order, the place of a feature within its group, and the dialogues that lack it."""


@dataclass(frozen=True)
class TaskGroup:
    """The tasks that stem from one feature, each after the one that it reads."""

    tasks: tuple[FeatureTask, ...]

    @property
    def specs(self) -> list[FeatureSpec]:
        return [step.spec for step in self.tasks]

    @property
    def uses_gpu(self) -> bool:
        return any(spec.uses_gpu for spec in self.specs)

    @property
    def weight_bytes(self) -> int:
        return sum(model.size for spec in self.specs for model in spec.models.values())

    @property
    def shard_rows(self) -> int:
        return min(spec.extractor.shard_rows for spec in self.specs)

    @property
    def dialogues(self) -> list[Dialogue]:
        return list({d[0].dialogue_id: d for step in self.tasks for d in step.todo}.values())

    def shards(self, actors: int, on_gpu: bool) -> list[Shard]:
        size = self.shard_rows * (GPU_SHARD_FACTOR if on_gpu else 1)
        # As many for each actor, and the longest dialogues first, so that all of them end together.
        rows = sum(map(len, dialogues := sorted(self.dialogues, key=len, reverse=True)))
        size = math.ceil(rows / (actors * math.ceil(rows / size / actors)))
        lacking = [{d[0].dialogue_id for d in step.todo} for step in self.tasks]
        return [
            [
                (place, todo)
                for place, ids in enumerate(lacking)
                if (todo := [d for d in group if d[0].dialogue_id in ids])
            ]
            for group in shards(dialogues, size)
        ]


def task_groups(tasks: Sequence[FeatureTask]) -> list[TaskGroup]:
    """Of the tasks that have work. Two features that are defined alike share a folder, and are computed once."""
    groups: dict[str, dict[str, FeatureTask]] = {}
    for step in (step for step in tasks if step.todo):
        root = step.spec
        while root.upstream:
            root = root.upstream
        groups.setdefault(root.folder, {}).setdefault(step.spec.folder, step)
    # The slowest go first, and the quick ones fill the gaps at the end.
    return sorted((TaskGroup(tuple(group.values())) for group in groups.values()), key=lambda group: group.shard_rows)
