"""Runs a Transformer over passages: a passage is one utterance, or consecutive turns read as one sequence.

A passage takes a dialogue's place in a `Batch`, and its feature `tokens` holds each utterance's ids, [N, S, 1].
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from erc_models.batch import UNLABELLED, Batch, Feature
from erc_models.kernels import use_quick_dropout

Passage = tuple[tuple[int, ...], ...]
"""The token ids of each of its utterances."""
Position = Literal["mean", "first", "mask", "last"]
"""Which of an utterance's tokens stand for it. The mask is the last but one, and "last" is for a decoder."""


def passage_batch(passages: Sequence[Passage], labels: Tensor | None = None) -> Batch:
    rows, turns = [tokens for passage in passages for tokens in passage], list(map(len, passages))
    longest = max(map(len, rows))
    ids = torch.tensor([[*tokens, *[-1] * (longest - len(tokens))] for tokens in rows])
    return Batch(
        {"tokens": Feature(ids[..., None], ids >= 0)},
        turns=torch.arange(max(turns)) < torch.tensor(turns)[:, None],
        speakers=torch.zeros(len(rows), dtype=torch.long),
        labels=torch.full((len(rows),), UNLABELLED) if labels is None else labels,
    )


def encode(network: Any, batch: Batch, layers: int, position: Position) -> Tensor:
    """[N, size]: the mean of the last `layers` layers."""
    output, real = _run(network, batch, position, output_hidden_states=True)
    states = torch.stack([layer[real] for layer in output.hidden_states[-layers:]]).float().mean(dim=0)
    return _pooled(states, batch, position)


def _run(network: Any, batch: Batch, position: Position, **options: bool) -> tuple[Any, Tensor]:
    """The network's output, and which places [B, tokens] are not padding."""
    tokens = batch.features["tokens"]
    lengths = batch.pad(tokens.mask.sum(dim=1)).sum(dim=1)
    real = torch.arange(int(lengths.max()), device=lengths.device) < lengths[:, None]
    ids = torch.zeros_like(real, dtype=torch.long).masked_scatter(real, tokens.values[tokens.mask])
    # A decoder never sees the padding after it, and with no mask it takes the faster causal kernels.
    masking = {"use_cache": False} if position == "last" else {"attention_mask": real.long()}
    return network(input_ids=ids, **masking, **options), real


def _pooled(states: Tensor, batch: Batch, position: Position) -> Tensor:
    """From a row for each token to a row for each utterance."""
    counts = batch.features["tokens"].mask.sum(dim=1)
    if position == "mean":
        return torch.segment_reduce(states, "mean", lengths=counts)
    from_the_end: dict[str, Any] = {"first": counts, "mask": 2, "last": 1}
    return states[counts.cumsum(dim=0) - from_the_end[position]]


def layer_stack(network: Any) -> list[nn.Module]:
    """From the lowest up. It is empty if the layers share their weights."""
    depth = network.config.num_hidden_layers
    return list(next((m for m in network.modules() if isinstance(m, nn.ModuleList) and len(m) == depth), []))


def upper_layers(network: Any, frozen_layers: int) -> list[nn.Module]:
    """Those that fine-tuning changes. The embeddings and the lowest layers stay as they are."""
    if frozen_layers >= (depth := network.config.num_hidden_layers):
        raise ValueError(f"frozen_layers is {frozen_layers}, and the model has {depth} layers")
    if not (stack := layer_stack(network)):
        raise ValueError("its layers share their weights")
    return stack[frozen_layers:]


class UtteranceClassifier(nn.Module):
    """An encoder under a linear layer, for fine-tuning."""

    def __init__(self, network: Any, classes: int, position: Position, bf16: bool) -> None:
        super().__init__()
        use_quick_dropout(network)
        self.network, self.position, self.bf16 = network, position, bf16
        self.head: nn.Module = nn.Sequential(nn.Dropout(0.1), nn.Linear(network.config.hidden_size, classes))

    def keep_all_attention(self) -> None:
        """Dropping attention weights rules out the CPU's fused kernel, which matters on long passages."""
        for name, module in self.network.named_modules():
            if isinstance(module, nn.Dropout) and name.endswith(("attention.self.dropout", "attention.dropout")):
                module.p = 0.0

    def forward(self, batch: Batch) -> Tensor:
        """Logits [N, classes]."""
        with torch.autocast(batch.turns.device.type, torch.bfloat16, enabled=self.bf16):
            vectors = encode(self.network, batch, 1, self.position)
        return self.head(vectors)


class QueryClassifier(UtteranceClassifier):
    """A language model that answers each turn's query, with its vocabulary cut down to the labels' words."""

    head: nn.Linear

    def __init__(
        self, language_model: Any, network: Any, words: Sequence[Sequence[int]], position: Position, bf16: bool
    ) -> None:
        """`network` is the Transformer under the language model's head, and `words` has each label's token ids."""
        super().__init__(network, len(words), position, bf16)
        vocabulary = language_model.get_output_embeddings().weight.detach()
        rows = torch.stack([vocabulary[list(ids)].float().mean(dim=0) for ids in words])
        self.head = nn.Linear(rows.shape[1], len(words))
        self.head.load_state_dict({"weight": rows - rows.mean(dim=0), "bias": torch.zeros(len(words))})
        language_model.set_output_embeddings(self.head)
        self.language_model = language_model

    def forward(self, batch: Batch) -> Tensor:
        with torch.autocast(batch.turns.device.type, torch.bfloat16, enabled=self.bf16):
            output, real = _run(self.language_model, batch, self.position)
        return _pooled(output.logits[real].float(), batch, self.position)
