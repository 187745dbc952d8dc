"""VGG16's convolutions in int8, which a CPU with bf16 instructions runs twice as fast as in bf16."""

from __future__ import annotations

import torch
from torch import Tensor, nn

FEWEST_CHANNELS = 128
"""Layers with fewer channels lose the most accuracy from quantisation, and gain the least speed."""
LEVELS = 126
"""Quantisation levels on each side of zero. One more is kept free for `_rounded`."""
UNIT_STEPS = torch.tensor(2.0**23)
"""Floats from here on are 1 apart, so adding this rounds a value and leaves it in the lowest bits."""


def quantize(network: nn.Module) -> None:
    layers = network.get_submodule("features")
    for place, layer in enumerate(list(layers.children())):
        if isinstance(layer, nn.Conv2d) and layer.in_channels >= FEWEST_CHANNELS:
            layers.set_submodule(str(place), Int8Convolution(layer))
            layers.set_submodule(str(place + 1), nn.Identity())


class Int8Convolution(nn.Module):
    """A convolution and the ReLU after it, in bf16 [B, C, H, W], for a non-negative input."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        weight, self.bias = layer.weight.detach().contiguous(), layer.get_parameter("bias").detach()
        self.scales = weight.abs().amax(dim=(1, 2, 3)).clamp_min(1e-12) / LEVELS
        self.zeros = torch.zeros(len(weight), dtype=torch.long)
        self.shape = (layer.stride, layer.padding, layer.dilation, layer.groups)
        levels = _rounded(weight / self.scales[:, None, None, None])
        self.filters = torch.ops.onednn.qconv_prepack(levels, self.scales, 1.0, 0, *self.shape, None)

    def forward(self, maps: Tensor) -> Tensor:
        """Each picture has its own scale, so that none depends on its batch."""
        return torch.cat([self._convolved(one) for one in maps.bfloat16().split(1)])

    def _convolved(self, maps: Tensor) -> Tensor:
        # Non-negative floats sort like their bits, and the maximum of integers is much faster to find.
        step = max(float(maps.view(torch.int16).amax().view(torch.bfloat16)), 1e-12) / 255
        levels = torch.add(UNIT_STEPS, maps.float(), alpha=1 / step).view(torch.int32).to(torch.uint8)
        given = (levels, step, 0, self.filters, self.scales, self.zeros, self.bias, *self.shape)
        return torch.ops.onednn.qconv_pointwise(*given, 1.0, 0, torch.bfloat16, "relu", [], "")


def _rounded(weight: Tensor) -> Tensor:
    """Rounds so that each 3x3 filter keeps its sum. Neighbouring inputs are similar, so the errors then cancel."""
    taps = weight.flatten(2)
    nearest = taps.round()
    lost = (taps - nearest).sum(dim=2, keepdim=True).round()
    ranks = ((nearest - taps) * lost.sign()).argsort(dim=2).argsort(dim=2)
    return (nearest + lost.sign() * (ranks < lost.abs())).view(weight.shape).to(torch.int8)
