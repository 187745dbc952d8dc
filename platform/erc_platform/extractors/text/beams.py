"""Shares the cross-attention keys and values among a prompt's beams, which Transformers computes for each."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from transformers import DynamicCache, EncoderDecoderCache

CROSS_PROJECTIONS = ("encoder_attn.k_proj", "encoder_attn.v_proj", "EncDecAttention.k", "EncDecAttention.v")
"""As BART and T5 name them."""


def project_once(network: nn.Module, beams: int) -> None:
    def shared(project: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
        return lambda states: project(states[::beams]).repeat_interleave(beams, dim=0)

    for name, layer in network.named_modules():
        if name.endswith(CROSS_PROJECTIONS):
            layer.forward = shared(layer.forward)


class BeamCache(EncoderDecoderCache):
    def __init__(self) -> None:
        super().__init__(DynamicCache(), DynamicCache())

    def reorder_cache(self, beam_idx: Any) -> None:
        """A beam only ever descends from one of the same prompt, so the encoder's keys and values stay."""
        self.self_attention_cache.reorder_cache(beam_idx)
