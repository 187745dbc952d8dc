"""Gives each part of a network the CPU back end that was measured as its fastest. docs/performance.md has the times."""

from __future__ import annotations

import sys

from torch import nn

from erc_platform.extractors.inference import bf16, int8_vgg, onednn
from erc_platform.extractors.inference.runtime import Precision


def accelerate(network: nn.Module, precision: Precision) -> None:
    """Changes the network in place, for inference alone."""
    if precision == "fp32":
        _use_winograd(network)
    else:
        if precision == "int8":
            int8_vgg.quantize(network)
        bf16.convert(network)
    if onednn.is_supported():
        onednn.pack(network)


def _use_winograd(network: nn.Module) -> None:
    """timm keeps a VGG's convolutions under `features`."""
    if sys.platform == "linux" and isinstance(layers := getattr(network, "features", None), nn.Sequential):
        from erc_platform.extractors.inference import winograd

        if winograd.is_stack(layers):
            network.features = winograd.Stack(layers)
