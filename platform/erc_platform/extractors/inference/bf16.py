"""Prepares a network for inference in bf16. Under autocast alone, every call would convert every weight again."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn

AUTOCAST_LAYERS = (nn.Linear, nn.Conv2d, nn.Conv3d)
"""The layers that autocast runs in bf16. Norms and embeddings stay in fp32."""
COLOURS = 3


def convert(network: nn.Module) -> None:
    """Converts all but the first layer. Rounding the pixels would make VGG16's error ten times as large."""
    for layer in (module for module in network.modules() if type(module) in AUTOCAST_LAYERS):
        if getattr(layer, "in_channels", None) == COLOURS:
            layer.forward = _in_fp32(layer.forward)
            continue
        # New parameters, since an embedding may share the old one.
        for name, parameter in list(layer.named_parameters()):
            setattr(layer, name, nn.Parameter(parameter.bfloat16(), requires_grad=False))


def _in_fp32(forward: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    def exact(pixels: Tensor) -> Tensor:
        with torch.autocast(pixels.device.type, enabled=False):
            return forward(pixels.float()).bfloat16()

    return exact
