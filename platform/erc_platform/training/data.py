"""Reads stored features into tensors, a batch for each dialogue."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial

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
from erc_platform.training.steps import Assigned, rank_and_size

SHARED_FROM_BYTES = 2**27
USUAL_STEPS = 16
"""Of a sequence, for a guess at its size."""
COPIED_SHARE = 0.25
"""Of a node's memory, for one split of one feature."""
COPY_FORMAT = 2
"""A copy may be left over from another release."""

Source = Padded | Callable[[], Padded]
"""A dialogue's feature, or what reads it from the store."""


class _OnDemand(Mapping[str, Feature]):
    def __init__(self, sources: Mapping[str, Source]) -> None:
        self.sources = sources

    def __getitem__(self, name: str) -> Feature:
        return Feature(*map(torch.from_numpy, source() if callable(source := self.sources[name]) else source))

    def __iter__(self) -> Iterator[str]:
        return iter(self.sources)

    def __len__(self) -> int:
        return len(self.sources)


def load_split(experiment: Experiment, split: str) -> list[Batch]:
    """With large features and several workers, each dialogue is assigned to the worker that has copied it."""
    dialogues, workers = experiment.manifest.split(split).dialogues, rank_and_size()[1]
    features = [_load(experiment, shape, split) for shape in experiment.shapes.values()]
    batches = [
        to_batch(dialogue, dict(zip(experiment.shapes, sources, strict=True)), experiment.manifest.targets)
        for dialogue, *sources in zip(dialogues, *features, strict=True)
    ]
    if workers > 1 and any(_is_large(shape, dialogues) for shape in experiment.shapes.values()):
        return [Assigned(**vars(batch), worker=place % workers) for place, batch in enumerate(batches)]
    return batches


def _row_bytes(shape: FeatureShape) -> int:
    return 4 * shape.size * (USUAL_STEPS if shape.sequence else 1)


def _is_large(shape: FeatureShape, dialogues: Sequence[Dialogue]) -> bool:
    return sum(map(len, dialogues)) * _row_bytes(shape) > SHARED_FROM_BYTES


def _copied_places(shape: FeatureShape, dialogues: Sequence[Dialogue]) -> range:
    """This worker's dialogues, as far as they fit. A copy that memory cannot cache is no faster than the store."""
    rank, workers = rank_and_size()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    own = range(rank, len(dialogues), workers)
    rows = np.cumsum([len(dialogues[place]) for place in own])
    return own[: np.searchsorted(rows * _row_bytes(shape), COPIED_SHARE * memory, side="right")]


def _load(experiment: Experiment, shape: FeatureShape, split: str) -> Sequence[Source]:
    spec, manifest = experiment.specs[shape.name], experiment.manifest
    dialogues = manifest.split(split).dialogues
    # A split is centred with its own rows and those of the splits before it, so training never depends on test.
    centred = experiment.recipe.train.centre_speakers
    known = [d for name in SPLITS[: SPLITS.index(split) + 1] for d in manifest.split(name).dialogues] if centred else []

    def stored(wanted: Sequence[Dialogue]) -> Iterator[Padded]:
        return (padded(table, shape) for table in experiment.store.read_each(spec, wanted))

    centres = cache(lambda: Centres.of(zip(known, stored(known), strict=True)))

    def read(wanted: Sequence[Dialogue]) -> Iterator[Padded]:
        return map(centres().apply, wanted, stored(wanted)) if centred else stored(wanted)

    if not _is_large(shape, dialogues):
        return list(read(dialogues)) if dialogues else []
    copied: dict[int, Source] = {}
    if places := _copied_places(shape, dialogues):
        own, speakers = [dialogues[n] for n in places], [[spec.stem(d), [u.speaker for u in d]] for d in known]
        key = digest([experiment.store.uri, spec.folder, list(map(spec.stem, own)), speakers, COPY_FORMAT])
        copied.update(zip(places, shared(key, shape.size, partial(read, own)), strict=True))

    def read_one(dialogue: Dialogue) -> Padded:
        (found,) = read([dialogue])
        return found

    return [copied.get(place) or partial(read_one, dialogue) for place, dialogue in enumerate(dialogues)]


def label_tensor(rows: Iterable[Utterance], targets: Targets) -> torch.Tensor:
    """A row whose label is not among the classes is only context."""
    labels = torch.from_numpy(targets.encode(u.label for u in rows))
    return labels.float() if labels.is_floating_point() else labels


def to_batch(dialogue: Dialogue, arrays: Mapping[str, Source], targets: Targets) -> Batch:
    speakers = list(dict.fromkeys(u.speaker for u in dialogue))
    return Batch(
        _OnDemand(arrays) if any(map(callable, arrays.values())) else dict(_OnDemand(arrays)),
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
