"""Reads stored features into tensors, a batch for each dialogue."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import torch

from erc_models.batch import UNLABELLED, Batch, Feature
from erc_models.config import FeatureShape
from erc_platform.corpora.manifest import Dialogue
from erc_platform.training.experiment import Experiment


def load_split(experiment: Experiment, split: str) -> list[Batch]:
    shapes, dialogues = experiment.shapes, experiment.manifest.split(split).dialogues
    features = [experiment.store.read_each(experiment.methods[name], dialogues) for name in shapes]
    return [
        to_batch(dialogue, dict(zip(shapes, tables, strict=True)), shapes, experiment.manifest.labels)
        for dialogue, *tables in zip(dialogues, *features, strict=True)
    ]


def to_batch(
    dialogue: Dialogue, tables: Mapping[str, pa.Table], shapes: Mapping[str, FeatureShape], labels: Sequence[str]
) -> Batch:
    """A row whose label is not among `labels` is only context."""
    features = {name: _to_feature(tables[name], shape) for name, shape in shapes.items()}
    speakers = list(dict.fromkeys(u.speaker for u in dialogue))
    return Batch(
        features,
        turns=torch.ones(1, len(dialogue), dtype=torch.bool),
        speakers=torch.tensor([speakers.index(u.speaker) for u in dialogue]),
        labels=torch.tensor([labels.index(u.label) if u.label in labels else UNLABELLED for u in dialogue]),
    )


def _to_feature(table: pa.Table, shape: FeatureShape) -> Feature:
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
    return Feature(torch.from_numpy(values), torch.from_numpy(mask))
