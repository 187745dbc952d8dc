"""What a model reads.

Shapes: N utterances in all, B dialogues, T turns in the longest, S steps of a feature (1 for a plain vector).
Utterances are stored flat, dialogue after dialogue, so per-utterance layers do no work on padding.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

UNLABELLED = -1
PADDED_TURNS = 4096


@dataclass(frozen=True)
class Feature:
    values: Tensor
    """[N, S, size]"""
    mask: Tensor
    """[N, S], true for real steps. An utterance with none lacks this feature."""

    def to(self, device: torch.device) -> Feature:
        return Feature(self.values.to(device), self.mask.to(device))


@dataclass(frozen=True)
class Batch:
    features: Mapping[str, Feature]
    turns: Tensor
    """[B, T], true for each dialogue's leading turns; N in all."""
    speakers: Tensor
    """[N], numbered from 0 within each dialogue."""
    labels: Tensor
    """[N], UNLABELLED for an utterance that is only context. For other tasks than classes, [N, targets] with NaN."""

    @property
    def labelled(self) -> Tensor:
        """[N]"""
        return self.labels != UNLABELLED if self.labels.ndim == 1 else ~self.labels.isnan().all(dim=1)

    def pad(self, rows: Tensor) -> Tensor:
        """[N, ...] to [B, T, ...], zero after a dialogue's end. Indexing by `turns` undoes it."""
        padded = rows.new_zeros(*self.turns.shape, *rows.shape[1:])
        padded[self.turns] = rows
        return padded

    def following(self, rows: Tensor) -> Tensor:
        """[N, ...] to the next turn's row, zero on a dialogue's last turn."""
        padded = self.pad(rows)
        return torch.cat([padded[:, 1:], torch.zeros_like(padded[:, :1])], dim=1)[self.turns]

    def to(self, device: torch.device) -> Batch:
        features = {name: feature.to(device) for name, feature in self.features.items()}
        return Batch(features, self.turns.to(device), self.speakers.to(device), self.labels.to(device))


def collate(batches: Sequence[Batch]) -> Batch:
    """Join batches, usually of one dialogue each, in order."""
    features = {}
    for name in batches[0].features:
        parts = [batch.features[name] for batch in batches]
        features[name] = Feature(_join([part.values for part in parts]), _join([part.mask for part in parts]))
    return Batch(
        features,
        _join([batch.turns for batch in batches]),
        torch.cat([batch.speakers for batch in batches]),
        torch.cat([batch.labels for batch in batches]),
    )


def in_parts(dialogues: Sequence[Batch], most: float = math.inf) -> Iterator[Batch]:
    """Collated in order, `most` at a time, and fewer where a long one would have the others padded to its length."""
    part: list[Batch] = []
    longest = 0
    for dialogue in dialogues:
        if part and (len(part) >= most or (len(part) + 1) * max(longest, len(dialogue.labels)) > PADDED_TURNS):
            yield collate(part)
            part, longest = [], 0
        part.append(dialogue)
        longest = max(longest, len(dialogue.labels))
    if part:
        yield collate(part)


def labelled_rows(batches: Sequence[Batch]) -> int:
    return sum(int(batch.labelled.sum()) for batch in batches)


def class_counts(batches: Sequence[Batch], classes: int) -> Tensor:
    """[classes]: the labelled rows of each."""
    labels = torch.cat([batch.labels for batch in batches])
    return labels[labels != UNLABELLED].bincount(minlength=classes) if labels.ndim == 1 else labels.nansum(dim=0)


def _join(tensors: Sequence[Tensor]) -> Tensor:
    """Concatenate along axis 0, padding axis 1 with zeros."""
    first, longest = tensors[0], max(tensor.shape[1] for tensor in tensors)
    if all(tensor.shape[1] == longest for tensor in tensors):
        return torch.cat(list(tensors))
    joined = first.new_zeros(sum(map(len, tensors)), longest, *first.shape[2:])
    for part, tensor in zip(joined.split(list(map(len, tensors))), tensors, strict=True):
        part[:, : tensor.shape[1]] = tensor
    return joined
