"""dlib's face recognition network (King, 2017), built from its `.dat` file. It needs no compiler, and runs on a GPU."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

MEAN_RGB, SPREAD = (122.782, 117.001, 104.298), (256, 256, 256)
STAGES = ((32, 3), (64, 4), (128, 3), (256, 3), (256, 1))
"""The width and the number of residual blocks. Each stage but the first begins by halving the picture."""


class _Layers:
    """Reads the parameters of a serialised dlib network, from the input onwards."""

    def __init__(self, path: Path) -> None:
        self.content, self.place = path.read_bytes(), 0

    def _integer(self) -> int:
        """Stored as its length in bytes, then those bytes."""
        start = self.place + 1
        self.place = start + (self.content[self.place] & 0x0F)
        return int.from_bytes(self.content[start : self.place], "little")

    def next(self, layer: bytes, settings: int = 0) -> Tensor:
        """The values of the next layer of this type, which come after this many integer settings."""
        if (found := self.content.find(layer, self.place)) < 0:
            raise ValueError("it is not dlib_face_recognition_resnet_model_v1.dat")
        self.place = found + len(layer)
        count = math.prod([self._integer() for _ in range(settings + 5)][-4:])
        values = np.frombuffer(self.content, "<f4", count, self.place)
        self.place += values.nbytes
        return torch.tensor(values)

    def convolution(self, inputs: int, outputs: int, side: int, stride: int) -> nn.Conv2d:
        """With the batch norm that follows it folded in."""
        layer = nn.Conv2d(inputs, outputs, side, stride, padding=side // 2 if stride == 1 else 0)
        weight, bias = self.next(b"con_4").split([layer.weight.numel(), outputs])
        scale, shift = self.next(b"affine_").chunk(2)
        weight = weight.view_as(layer.weight) * scale[:, None, None, None]
        layer.load_state_dict({"weight": weight, "bias": bias * scale + shift})
        return layer


class Block(nn.Module):
    def __init__(self, layers: _Layers, inputs: int, outputs: int, halves: bool) -> None:
        super().__init__()
        first = layers.convolution(inputs, outputs, 3, 2 if halves else 1)
        self.branch = nn.Sequential(first, nn.ReLU(inplace=True), layers.convolution(outputs, outputs, 3, 1))
        self.halves = halves

    def forward(self, x: Tensor) -> Tensor:
        branch = self.branch(x)
        if self.halves:  # dlib adds tensors of unequal shapes as if they ended in zeros.
            x = F.pad(F.avg_pool2d(x, 2), (0, 0, 0, 0, 0, branch.shape[1] - x.shape[1]))
            branch = F.pad(branch, (0, x.shape[3] - branch.shape[3], 0, x.shape[2] - branch.shape[2]))
        return (x + branch).relu()


def load_dlib_resnet(path: Path) -> nn.Module:
    """From aligned, standardised RGB faces [B, 3, 150, 150] to descriptors [B, 128]."""
    layers, width = _Layers(path), STAGES[0][0]
    network = nn.Sequential(layers.convolution(3, width, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2))
    for stage, (outputs, blocks) in enumerate(STAGES):
        for block in range(blocks):
            network.append(Block(layers, width, outputs, halves=stage > 0 and block == 0))
            width = outputs
    head = nn.Linear(width, 128, bias=False)
    head.load_state_dict({"weight": layers.next(b"fc_2", settings=2).view(width, -1).T})
    return network.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), head])
