"""Reads stored features into tensors, a batch for each dialogue."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import torch

from erc_models.batch import Batch, Feature
from erc_models.config import FeatureShape
from erc_platform.corpora.dialogues import Dialogue, Utterance
from erc_platform.corpora.manifest import SPLITS
from erc_platform.corpora.targets import Targets
from erc_platform.io.digests import digest
from erc_platform.training.centring import Centres
from erc_platform.training.experiment import Experiment
from erc_platform.training.shared_arrays import Padded, shared

SHARED_FROM_BYTES = 2**27
USUAL_STEPS = 16
"""Of a sequence, for a guess at its size."""


def load_split(experiment: Experiment, split: str) -> list[Batch]:
    dialogues = experiment.manifest.split(split).dialogues
    features = [_load(experiment, shape, split) for shape in experiment.shapes.values()]
    return [
        to_batch(dialogue, dict(zip(experiment.shapes, arrays, strict=True)), experiment.manifest.targets)
        for dialogue, *arrays in zip(dialogues, *features, strict=True)
    ]


def _load(experiment: Experiment, shape: FeatureShape, split: str) -> list[Padded]:
    spec, manifest = experiment.specs[shape.name], experiment.manifest
    dialogues = manifest.split(split).dialogues
    # A split is centred with its own rows and those of the splits before it, so training never depends on test.
    centred = experiment.recipe.train.centre_speakers
    known = [d for name in SPLITS[: SPLITS.index(split) + 1] for d in manifest.split(name).dialogues] if centred else []

    def stored(wanted: Sequence[Dialogue]) -> Iterator[Padded]:
        return (padded(table, shape) for table in experiment.store.read_each(spec, wanted))

    def read() -> Iterator[Padded]:
        if not centred:
            return stored(dialogues)
        return map(Centres.of(zip(known, stored(known), strict=True)).apply, dialogues, stored(dialogues))

    if 4 * sum(map(len, dialogues)) * shape.size * (USUAL_STEPS if shape.sequence else 1) <= SHARED_FROM_BYTES:
        return list(read()) if dialogues else []
    speakers = [[spec.stem(d), [u.speaker for u in d]] for d in known]
    key = digest([experiment.store.uri, spec.folder, list(map(spec.stem, dialogues)), speakers])
    return shared(key, shape.size, read)


def label_tensor(rows: Iterable[Utterance], targets: Targets) -> torch.Tensor:
    """A row whose label is not among the classes is only context."""
    labels = torch.from_numpy(targets.encode(u.label for u in rows))
    return labels.float() if labels.is_floating_point() else labels


def to_batch(dialogue: Dialogue, arrays: Mapping[str, Padded], targets: Targets) -> Batch:
    speakers = list(dict.fromkeys(u.speaker for u in dialogue))
    return Batch(
        {name: Feature(*map(torch.from_numpy, pair)) for name, pair in arrays.items()},
        turns=torch.ones(1, len(dialogue), dtype=torch.bool),
        speakers=torch.tensor([speakers.index(u.speaker) for u in dialogue]),
        labels=label_tensor(dialogue, targets),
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
