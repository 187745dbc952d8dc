"""VGG16's convolutions on bytes. A CPU with bf16 instructions multiplies those twice as fast again."""

from __future__ import annotations

import torch
from torch import Tensor, nn

MEASURED = ("vgg16", "tv_in1k")
"""The weights whose features are known to keep their cosine with fp32. All others stay in bf16."""
FEWEST_CHANNELS = 128
"""The layers before these lose the most by rounding, and gain the least."""
LEVELS = 126
"""On each side of zero, with one to spare for `_rounded`."""
UNIT_STEPS = torch.tensor(2.0**23)
"""From here on a float counts in ones, so a sum with it has the other term, rounded, in its lowest bits."""


def quantize(network: nn.Module) -> None:
    """Any other network is left as it is."""
    source = getattr(network, "pretrained_cfg", {})
    if (source.get("architecture"), source.get("tag")) == MEASURED:
        layers = network.get_submodule("features")
        for place, layer in enumerate(list(layers.children())):
            if isinstance(layer, nn.Conv2d) and layer.in_channels >= FEWEST_CHANNELS:
                layers.set_submodule(str(place), Int8Convolution(layer))
                layers.set_submodule(str(place + 1), nn.Identity())


class Int8Convolution(nn.Module):
    """A convolution and the ReLU after it, in bf16 [B, C, H, W], of an input that is nowhere negative."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        weight, self.bias = layer.weight.detach(), layer.get_parameter("bias").detach()
        self.scales = weight.abs().amax(dim=(1, 2, 3)).clamp_min(1e-12) / LEVELS
        self.zeros = torch.zeros(len(weight), dtype=torch.long)
        self.shape = (layer.stride, layer.padding, layer.dilation, layer.groups)
        levels = _rounded(weight / self.scales[:, None, None, None])
        self.filters = torch.ops.onednn.qconv_prepack(levels, self.scales, 1.0, 0, *self.shape, None)

    def forward(self, maps: Tensor) -> Tensor:
        """Each picture has its own scale, so that none depends on its batch."""
        return torch.cat([self._convolved(one) for one in maps.bfloat16().split(1)])

    def _convolved(self, maps: Tensor) -> Tensor:
        # Such floats are in the order of their bits, among which the largest is found much sooner.
        step = max(float(maps.view(torch.int16).amax().view(torch.bfloat16)), 1e-12) / 255
        levels = torch.add(UNIT_STEPS, maps.float(), alpha=1 / step).view(torch.int32).to(torch.uint8)
        given = (levels, step, 0, self.filters, self.scales, self.zeros, self.bias, *self.shape)
        return torch.ops.onednn.qconv_pointwise(*given, 1.0, 0, torch.bfloat16, "relu", [], "")


def _rounded(weight: Tensor) -> Tensor:
    """So that each 3x3 filter keeps its sum, to the nearest whole. Neighbouring inputs are alike, so errors cancel."""
    taps = weight.flatten(2)
    nearest = taps.round()
    lost = (taps - nearest).sum(dim=2, keepdim=True).round()
    ranks = ((nearest - taps) * lost.sign()).argsort(dim=2).argsort(dim=2)
    return (nearest + lost.sign() * (ranks < lost.abs())).view(weight.shape).to(torch.int8)
