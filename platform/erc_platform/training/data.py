"""Reads stored features into tensors, a batch for each dialogue."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import torch

from erc_models.batch import UNLABELLED, Batch, Feature
from erc_models.config import FeatureShape
from erc_platform.corpora.dialogues import Dialogue
from erc_platform.io.digests import digest
from erc_platform.training.experiment import Experiment
from erc_platform.training.shared_arrays import Padded, shared

SHARED_FROM_BYTES = 2**27
USUAL_STEPS = 16
"""Of a sequence, for a guess at its size."""


def load_split(experiment: Experiment, split: str) -> list[Batch]:
    dialogues = experiment.manifest.split(split).dialogues
    features = [_load(experiment, shape, dialogues) for shape in experiment.shapes.values()]
    return [
        to_batch(dialogue, dict(zip(experiment.shapes, arrays, strict=True)), experiment.manifest.labels)
        for dialogue, *arrays in zip(dialogues, *features, strict=True)
    ]


def _load(experiment: Experiment, shape: FeatureShape, dialogues: Sequence[Dialogue]) -> list[Padded]:
    spec = experiment.specs[shape.name]

    def read() -> Iterator[Padded]:
        return (padded(table, shape) for table in experiment.store.read_each(spec, dialogues))

    if 4 * sum(map(len, dialogues)) * shape.size * (USUAL_STEPS if shape.sequence else 1) <= SHARED_FROM_BYTES:
        return list(read())
    return shared(digest([experiment.store.uri, spec.folder, list(map(spec.stem, dialogues))]), shape.size, read)


def to_batch(dialogue: Dialogue, arrays: Mapping[str, Padded], labels: Sequence[str]) -> Batch:
    """A row whose label is not among `labels` is only context."""
    speakers = list(dict.fromkeys(u.speaker for u in dialogue))
    return Batch(
        {name: Feature(*map(torch.from_numpy, pair)) for name, pair in arrays.items()},
        turns=torch.ones(1, len(dialogue), dtype=torch.bool),
        speakers=torch.tensor([speakers.index(u.speaker) for u in dialogue]),
        labels=torch.tensor([labels.index(u.label) if u.label in labels else UNLABELLED for u in dialogue]),
    )


def padded(table: pa.Table, shape: FeatureShape) -> Padded:
    """A row that is not `ok` has null values, and so no steps."""
    column = table["values"].combine_chunks()
    if shape.sequence:
        steps, flat = column.value_lengths().fill_null(0).to_numpy(), column.flatten().flatten()
    else:
        steps, flat = column.is_valid().cast(pa.int32()).to_numpy(), column.flatten()
    mask = np.arange(max(steps.max(), 1)) < steps[:, None]
    values = np.zeros((*mask.shape, shape.size), np.float32)
    values[mask] = flat.to_numpy().reshape(-1, shape.size)
    if "mask" in table.column_names:
        mask[mask] = table["mask"].combine_chunks().flatten().to_numpy(zero_copy_only=False)
    return values, mask
