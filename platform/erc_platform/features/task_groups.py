"""Divides extraction into shards. A shard takes some dialogues through all the features of a group."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from erc_platform.corpora.dialogues import Dialogue, id_of, shards
from erc_platform.features.graph import FeatureTask
from erc_platform.features.spec import FeatureSpec

GPU_SHARD_FACTOR = 8

Shard = list[tuple[Dialogue, list[int]]]
"""Dialogues, each with the places in the group of the features that it lacks."""


@dataclass(frozen=True)
class TaskGroup:
    """The tasks that stem from one feature, or from the corpus's media. Each comes after the one that it reads."""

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

    @cached_property
    def dialogues(self) -> list[Dialogue]:
        return list({id_of(d): d for step in self.tasks for d in step.todo}.values())

    def shards(self, actors: int, on_gpu: bool) -> Iterator[Shard]:
        size = self.shard_rows * (GPU_SHARD_FACTOR if on_gpu else 1)
        # As many for each actor, and the longest dialogues first, so that all of them end together.
        rows = sum(map(len, dialogues := sorted(self.dialogues, key=len, reverse=True)))
        size = math.ceil(rows / (actors * math.ceil(rows / size / actors)))
        lacking = [set(map(id_of, step.todo)) for step in self.tasks]
        for group in shards(dialogues, size):
            yield [(d, [place for place, ids in enumerate(lacking) if id_of(d) in ids]) for d in group]


def task_groups(tasks: Sequence[FeatureTask]) -> list[TaskGroup]:
    """Of the tasks that have work. Two features that are defined alike share a folder, and are computed once.

    All that stem from media are one group, so that a worker decodes each clip once for them.
    """
    groups: dict[str, dict[str, FeatureTask]] = {}
    # A feature that decodes both tracks goes first, since it can hand its work over to the others.
    for step in sorted((step for step in tasks if step.todo), key=lambda step: -len(step.spec.extractor.decodes)):
        root = step.spec
        while root.upstream:
            root = root.upstream
        groups.setdefault("media" if root.extractor.decodes else root.folder, {}).setdefault(step.spec.folder, step)
    # The slowest go first, and the quick ones fill the gaps at the end.
    return sorted((TaskGroup(tuple(group.values())) for group in groups.values()), key=lambda group: group.shard_rows)
