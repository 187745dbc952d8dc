"""Reads stored features into tensors, a batch for each dialogue."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import torch

from erc_models.batch import UNLABELLED, Batch, Feature
from erc_models.config import FeatureShape
from erc_platform.corpora.manifest import Dialogue
from erc_platform.training.experiment import Experiment


def load_split(experiment: Experiment, split: str) -> list[Batch]:
    return [_load_dialogue(experiment, dialogue) for dialogue in experiment.manifest.split(split).dialogues]


def _load_dialogue(experiment: Experiment, dialogue: Dialogue) -> Batch:
    features = {
        name: _to_feature(experiment.store.read(experiment.methods[name], dialogue), shape)
        for name, shape in experiment.shapes.items()
    }
    speakers = list(dict.fromkeys(u.speaker for u in dialogue))
    labels = experiment.manifest.labels
    return Batch(
        features,
        turns=torch.ones(1, len(dialogue), dtype=torch.bool),
        speakers=torch.tensor([speakers.index(u.speaker) for u in dialogue]),
        labels=torch.tensor([labels.index(u.label) if u.label else UNLABELLED for u in dialogue]),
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
