"""Kim's sentence CNN, and the utterance vectors that all three baselines start from."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from erc_models.baselines import BaselineConfig
from erc_models.batch import Batch
from erc_models.config import MODALITIES, FeatureShape, Inputs
from erc_models.layers import FeatureReader, Standardize

WIDTHS = (3, 4, 5)


class Convolutions(nn.Module):
    """c_i = relu(w . x_{i:i+h-1} + b) for a window at each token i, with zeros past the end; then max_i c_i."""

    def __init__(self, shape: FeatureShape, filters: int, dropout: float) -> None:
        super().__init__()
        self.standardize = Standardize(shape)
        self.dropout = nn.Dropout1d(dropout / 2)
        self.filters = nn.ModuleList(nn.Conv1d(shape.size, filters, width) for width in WIDTHS)
        self.size = filters * len(WIDTHS)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Vectors [N, size], zero where there are no tokens, and which are present [N]."""
        feature = batch.features[self.standardize.name]
        counts = feature.mask.sum(dim=1)
        # Most of a padded batch is padding, so the filters meet the real tokens alone, one offset at a time.
        tokens = self.dropout(self.standardize.scale(feature.values[feature.mask]))
        remaining = (counts[:, None] - feature.mask.cumsum(dim=1))[feature.mask][:, None]
        maps = []
        for convolution in self.filters:
            assert isinstance(convolution, nn.Conv1d) and convolution.bias is not None
            products = F.linear(tokens, convolution.weight.permute(2, 0, 1).flatten(0, 1))
            offsets = enumerate(products.split(convolution.out_channels, dim=1))
            maps.append(convolution.bias + sum(part.roll(-k, dims=0) * (remaining >= k) for k, part in offsets))
        return torch.segment_reduce(torch.cat(maps, dim=1), "max", lengths=counts, initial=0), counts > 0


class UtteranceEncoder(nn.Module):
    """A vector per modality, concatenated. Token sequences go through the CNN, and other features are read as usual."""

    def __init__(self, config: BaselineConfig, inputs: Inputs) -> None:
        super().__init__()
        self.readers, self.linears = nn.ModuleDict(), nn.ModuleDict()
        for modality in (m for m in MODALITIES if m in inputs):
            readers = [
                Convolutions(shape, config.filter_size, config.dropout)
                if modality == "text" and shape.sequence
                else FeatureReader(shape, config.frame_size)
                for shape in inputs[modality]
            ]
            self.readers[modality] = nn.ModuleList(readers)
            self.linears[modality] = nn.Linear(sum(reader.size for reader in readers), config.utterance_size)
        self.dropout = nn.Dropout(config.dropout)
        self.size = config.utterance_size * len(self.linears)

    def forward(self, batch: Batch) -> Tensor:
        """[N, size], zero for a modality that is missing."""
        parts = []
        for modality, linear in self.linears.items():
            vectors, masks = zip(*(reader(batch) for reader in self.readers[modality].children()), strict=True)
            present = torch.stack(masks).any(dim=0)
            parts.append(linear(self.dropout(torch.cat(vectors, dim=-1))).relu() * present[:, None])
        return torch.cat(parts, dim=-1)


class TextCNN(nn.Module):
    """Each utterance alone."""

    def __init__(self, config: BaselineConfig, inputs: Inputs, classes: int) -> None:
        super().__init__()
        self.utterances = UtteranceEncoder(config, inputs)
        self.classifier = nn.Linear(self.utterances.size, classes)

    def forward(self, batch: Batch) -> Tensor:
        """Logits [N, classes]."""
        return self.classifier(self.utterances(batch))
