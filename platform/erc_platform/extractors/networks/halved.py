"""Prepares a network for inference in bf16. Under autocast alone, every call would convert every weight again."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn

PRODUCTS = (nn.Linear, nn.Conv2d, nn.Conv3d)
"""The layers that autocast runs in bf16. Norms and embeddings stay in fp32."""


def halve(network: nn.Module, device: str) -> None:
    packs = device == "cpu" and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    for layer in (module for module in network.modules() if type(module) in PRODUCTS):
        # New parameters, since an embedding may share the old one.
        for name, parameter in list(layer.named_parameters()):
            setattr(layer, name, nn.Parameter(parameter.bfloat16(), requires_grad=False))
        if packs and isinstance(layer, nn.Linear):
            layer.forward = _packed(layer)  # type: ignore[assignment]


def _packed(layer: nn.Linear) -> Callable[[Tensor], Tensor]:
    """With its weight in oneDNN's blocked layout, into which a plain call copies it each time."""
    weight, bias = torch.ops.mkldnn._reorder_linear_weight(layer.weight, 256), layer.bias
    return lambda x: torch.ops.mkldnn._linear_pointwise(x.bfloat16(), weight, bias, "none", [], "")
