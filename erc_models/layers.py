"""Layers that the models share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from erc_models.batch import Batch
from erc_models.config import FeatureShape
from erc_models.kernels import Dropout, Linear

Summed = Callable[[Tensor], Tensor]
"""Adds up a tensor over the processes that each hold a part of the dialogues."""


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    """Softmax over the last axis among the entries that `mask` keeps; all zeros where it keeps none."""
    return scores.masked_fill(~mask, torch.finfo(scores.dtype).min).softmax(dim=-1) * mask


def over_turns(lstm: nn.LSTM, batch: Batch, rows: Tensor) -> Tensor:
    """The LSTM's states [N, ...] as it reads each dialogue's rows [N, ...], and no padding."""
    padded = batch.pad(rows)
    packed = pack_padded_sequence(padded, batch.turns.sum(dim=1).cpu(), batch_first=True, enforce_sorted=False)
    return pad_packed_sequence(lstm(packed)[0], batch_first=True, total_length=padded.shape[1])[0][batch.turns]


class Standardize(nn.Module):
    """Reads one feature from a batch and scales it by the train split's mean and deviation, which are buffers."""

    MIN_DEVIATION = 1e-6
    # ComParE has values near 1e12, and some that are constant in a small train split and nowhere else.
    LIMIT = 10.0

    mean: Tensor
    deviation: Tensor

    def __init__(self, shape: FeatureShape) -> None:
        super().__init__()
        self.name = shape.name
        self.register_buffer("mean", torch.zeros(shape.size))
        self.register_buffer("deviation", torch.ones(shape.size))

    def fit(self, dialogues: Sequence[Batch], summed: Summed = lambda own: own) -> None:
        def steps() -> Iterable[Tensor]:
            features = (dialogue.features[self.name] for dialogue in dialogues)
            return (feature.values[feature.mask].double() for feature in features)

        zero = torch.zeros(len(self.mean) + 1, dtype=torch.float64)
        sums = summed(sum((torch.cat([p.sum(dim=0), p.new_tensor([len(p)])]) for p in steps()), zero))
        if count := int(sums[-1]):
            mean = sums[:-1] / count
            variance = summed(sum(((part - mean).square().sum(dim=0) for part in steps()), zero[1:])) / count
            self.mean.copy_(mean)
            self.deviation.copy_(variance.sqrt().clamp_min(self.MIN_DEVIATION))

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Values [N, S, size], zero where masked, and the mask [N, S]."""
        feature = batch.features[self.name]
        return self.scale(feature.values).masked_fill_(~feature.mask[..., None], 0), feature.mask

    def scale(self, values: Tensor) -> Tensor:
        return (values - self.mean).div_(self.deviation).clamp_(-self.LIMIT, self.LIMIT)


def fit_scalers(model: nn.Module, train: Sequence[Batch], summed: Summed = lambda own: own) -> None:
    for module in model.modules():
        if isinstance(module, Standardize):
            module.fit(train, summed)


class FeatureReader(nn.Module):
    """One vector per utterance: the feature itself, or an LSTM's state after the last real frame."""

    def __init__(self, shape: FeatureShape, frame_size: int) -> None:
        super().__init__()
        self.standardize = Standardize(shape)
        self.lstm = nn.LSTM(shape.size, frame_size, batch_first=True) if shape.sequence else None
        self.size = frame_size if shape.sequence else shape.size

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Vectors [N, size], zero where missing, and which are present [N]."""
        values, mask = self.standardize(batch)
        present = mask.any(dim=1)
        if self.lstm is None:
            return values[:, 0], present
        lengths = mask.sum(dim=1).clamp_min(1).cpu()
        _, (state, _) = self.lstm(pack_padded_sequence(values, lengths, batch_first=True, enforce_sorted=False))
        return state[0] * present[:, None], present


class ModalityProjection(nn.Module):
    """A modality's features, concatenated and projected to one width."""

    def __init__(self, shapes: Sequence[FeatureShape], size: int, frame_size: int, dropout: float) -> None:
        super().__init__()
        readers = [FeatureReader(shape, frame_size) for shape in shapes]
        self.readers = nn.ModuleList(readers)
        self.dropout = Dropout(dropout)
        self.linear = Linear(sum(reader.size for reader in readers), size)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Vectors [N, size], zero where the modality is missing, and which are present [N]."""
        vectors, masks = zip(*(reader(batch) for reader in self.readers), strict=True)
        present = torch.stack(masks).any(dim=0)
        return self.linear(self.dropout(torch.cat(vectors, dim=-1))) * present[:, None], present
