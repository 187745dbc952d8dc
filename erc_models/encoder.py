"""Runs a Transformer over passages: a passage is one utterance, or consecutive turns read as one sequence.

A passage takes a dialogue's place in a `Batch`, and its feature `tokens` holds each utterance's ids, [N, S, 1].
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from erc_models.batch import UNLABELLED, Batch, Feature

Passage = tuple[tuple[int, ...], ...]
"""The token ids of each of its utterances."""


def passage_batch(passage: Passage, labels: Tensor | None = None) -> Batch:
    ids = pad_sequence([torch.tensor(tokens) for tokens in passage], batch_first=True, padding_value=-1)
    return Batch(
        {"tokens": Feature(ids[..., None], ids >= 0)},
        turns=torch.ones(1, len(passage), dtype=torch.bool),
        speakers=torch.zeros(len(passage), dtype=torch.long),
        labels=torch.full((len(passage),), UNLABELLED) if labels is None else labels,
    )


def encode(network: Any, batch: Batch, layers: int, pooling: str) -> Tensor:
    """[N, size]: the mean of the last `layers` layers, over an utterance's tokens or at its "first"."""
    tokens = batch.features["tokens"]
    counts = tokens.mask.sum(dim=1)
    lengths = batch.pad(counts).sum(dim=1)
    real = torch.arange(int(lengths.max()), device=lengths.device) < lengths[:, None]
    ids = torch.zeros_like(real, dtype=torch.long).masked_scatter(real, tokens.values[tokens.mask])
    hidden = network(input_ids=ids, attention_mask=real.long(), output_hidden_states=True).hidden_states
    states = torch.stack([layer[real] for layer in hidden[-layers:]]).float().mean(dim=0)
    if pooling == "first":
        return states[counts.cumsum(dim=0) - counts]
    return torch.segment_reduce(states, "mean", lengths=counts)


def layer_stack(network: Any) -> list[nn.Module]:
    """From the lowest up. It is empty if the layers share their weights."""
    depth = network.config.num_hidden_layers
    return list(next((m for m in network.modules() if isinstance(m, nn.ModuleList) and len(m) == depth), []))


class UtteranceClassifier(nn.Module):
    """An encoder under a linear layer, for fine-tuning. Its embeddings and lowest layers stay as they are."""

    def __init__(self, network: Any, classes: int, pooling: str, frozen_layers: int, bf16: bool) -> None:
        super().__init__()
        self.network, self.pooling, self.bf16 = network, pooling, bf16
        depth = network.config.num_hidden_layers
        if frozen_layers >= depth:
            raise ValueError(f"frozen_layers is {frozen_layers}, and the model has {depth} layers")
        if not (stack := layer_stack(network)):
            raise ValueError("its layers share their weights")
        network.requires_grad_(False)
        for layer in stack[frozen_layers:]:
            layer.requires_grad_(True)
        self.head = nn.Sequential(nn.Dropout(0.1), nn.Linear(network.config.hidden_size, classes))

    def keep_all_attention(self) -> None:
        """Dropping attention weights rules out the CPU's fused kernel, which matters on long passages."""
        for name, module in self.network.named_modules():
            if isinstance(module, nn.Dropout) and name.endswith(("attention.self.dropout", "attention.dropout")):
                module.p = 0.0

    def forward(self, batch: Batch) -> Tensor:
        """Logits [N, classes]."""
        with torch.autocast(batch.turns.device.type, torch.bfloat16, enabled=self.bf16):
            vectors = encode(self.network, batch, 1, self.pooling)
        return self.head(vectors)
