"""Runs linear layers and convolutions on an x86 CPU through oneDNN, with weights prepacked in its blocked layout.

A plain call copies the weight into that layout each time. In fp32 a plain linear layer goes to MKL instead, which is
the faster with AVX2, and has half the speed on AMD's cores with AVX-512.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, reduce
from typing import Any

import torch
from torch import Tensor, nn

from erc_models.kernels import HAS_ONEDNN, ONEDNN_BEATS_MKL
from erc_platform.extractors.inference.runtime import torch_is_tested

Step = Callable[[Tensor], Tensor]
onednn = torch.ops.mkldnn
PostOp = tuple[str, list[float], str]
"""An activation that oneDNN fuses into a layer: its name, its parameters and its algorithm."""
USUAL_ROWS = 256
"""The batch size that oneDNN optimises a weight's layout for. Any other size works too."""


def is_supported() -> bool:
    """If not, networks run on torch's public operators."""
    return HAS_ONEDNN and torch_is_tested()


def pack(network: nn.Module) -> None:
    """The layers keep their weights too, since some networks read them directly."""
    for module in network.modules():
        if _packable(module):
            module.forward = _packed_layer(module, None)
        elif type(module) is nn.Sequential:
            module.forward = _fused(list(module))  # type: ignore[method-assign]


def _packable(layer: nn.Module) -> bool:
    if type(layer) is nn.Conv2d:
        plain = layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
    else:
        plain = type(layer) is nn.Linear and (ONEDNN_BEATS_MKL or layer.weight.dtype != torch.float32)
    supported = plain and (layer.weight.dtype == torch.float32 or onednn._is_mkldnn_bf16_supported())
    return supported and "forward" not in vars(layer)


def _fused(layers: Sequence[nn.Module]) -> Step:
    """Fuses each ReLU into the layer before it, which saves a pass over the activations."""
    steps: list[Step] = []
    for before, layer in zip([None, *layers], layers, strict=False):
        if before is not None and _packable(before) and type(layer) in (nn.ReLU, nn.LeakyReLU):
            steps[-1] = _packed_layer(before, layer)
        else:
            steps.append(layer)
    return lambda x: reduce(lambda value, step: step(value), steps, x)


def _packed_layer(layer: nn.Module, activation: nn.Module | None) -> Step:
    """Packs the weight at the first call, so that a layer that is never called takes no memory."""
    post_op: PostOp = ("relu" if activation else "none", [], "")
    if isinstance(activation, nn.LeakyReLU):
        post_op = ("leaky_relu", [activation.negative_slope], "")
    return _convolution(layer, post_op) if isinstance(layer, nn.Conv2d) else _linear(layer, post_op)


def _linear(layer: Any, post_op: PostOp) -> Step:
    matrix = cache(lambda: onednn._reorder_linear_weight(layer.weight.movedim(1, -1).flatten(1), USUAL_ROWS))
    return lambda x: onednn._linear_pointwise(x.to(layer.weight.dtype), matrix(), layer.bias, *post_op)


def _convolution(layer: nn.Conv2d, post_op: PostOp) -> Step:
    settings, linear = (layer.padding, layer.stride, layer.dilation, layer.groups), _linear(layer, post_op)
    filters = lru_cache(1)(lambda *size: onednn._reorder_convolution_weight(layer.weight, *settings, [1, *size]))

    def convolve(x: Tensor) -> Tensor:
        # timm writes VGG's fully connected layers as filters that cover their input.
        if x.shape[2:] == layer.kernel_size and layer.padding == (0, 0) and layer.groups == 1:
            return linear(x.movedim(1, -1).flatten(1))[..., None, None]
        return onednn._convolution_pointwise(
            x.to(layer.weight.dtype), filters(*x.shape[1:]), layer.bias, *settings, *post_op
        )

    return convolve
