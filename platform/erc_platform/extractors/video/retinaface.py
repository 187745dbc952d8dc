"""RetinaFace (Deng et al., 2020), with a MobileNet-0.25 or a ResNet-50 body."""

from __future__ import annotations

import io
import warnings
import zipfile
from functools import lru_cache
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import batched_nms

from erc_platform.errors import UserError

ANCHOR_SIZES = {8: (16, 32), 16: (64, 128), 32: (256, 512)}
"""By the stride of the feature map."""
CENTRE_VARIANCE, SIZE_VARIANCE = 0.1, 0.2
OVERLAP = 0.4
CONVOLUTIONS = 59
SLOPE = 0.1


def _read_convolutions(path: Path) -> list[nn.Conv2d]:
    """In the order in which the graph runs them. The export has folded the batch norms in."""
    graph = onnx.load(path).graph
    tensors = {item.name: torch.tensor(onnx.numpy_helper.to_array(item)) for item in graph.initializer}
    convolutions = []
    for node in graph.node:
        if node.op_type == "Identity" and node.input[0] in tensors:
            tensors[node.output[0]] = tensors[node.input[0]]
        elif node.op_type == "Conv":
            settings = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
            weight, bias = (tensors[name] for name in node.input[1:])
            outputs, inputs, kernel, _ = weight.shape
            groups = settings["group"]
            layer = nn.Conv2d(inputs * groups, outputs, kernel, settings["strides"][0], kernel // 2, groups=groups)
            layer.load_state_dict({"weight": weight, "bias": bias})
            convolutions.append(layer)
    if len(convolutions) != CONVOLUTIONS:
        raise ValueError(f"it has {len(convolutions)} convolutions, and RetinaFace MobileNet-0.25 has {CONVOLUTIONS}")
    return convolutions


def _activated(*convolutions: nn.Conv2d) -> nn.Sequential:
    return nn.Sequential(*(layer for conv in convolutions for layer in (conv, nn.LeakyReLU(SLOPE, inplace=True))))


class Context(nn.Module):
    """Joins views of a feature map that are 3, 5 and 7 cells wide."""

    def __init__(self, convolutions: list[nn.Conv2d]) -> None:
        super().__init__()
        # The export repeats the shared first layer of the two wider views.
        self.near, shared, self.middle, _, inner, outer = convolutions
        self.shared = _activated(shared)
        self.far = nn.Sequential(_activated(inner), outer)

    def forward(self, x: Tensor) -> Tensor:
        shared = self.shared(x)
        return torch.cat([self.near(x), self.middle(shared), self.far(shared)], dim=1).relu()


class RetinaFace(nn.Module):
    """Maps standardised BGR [B, 3, H, W] to box offsets [B, A, 4], scores [B, A] and landmark offsets [B, A, 10]."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def detect(self, pixels: Tensor, threshold: float) -> list[Tensor]:
        """For each picture, its faces [F, 15] by falling score: left, top, right, bottom, five (x, y), the score."""
        offsets, scores, landmarks = self(pixels)
        picture, anchor = (scores >= threshold).nonzero(as_tuple=True)
        centres, sizes = _anchors(pixels.shape[2], pixels.shape[3], pixels.device)[anchor].split([2, 1], dim=1)
        offset, score = offsets[picture, anchor], scores[picture, anchor]
        middle = centres + offset[:, :2] * CENTRE_VARIANCE * sizes
        half = sizes * (offset[:, 2:] * SIZE_VARIANCE).exp() / 2
        boxes = torch.cat([middle - half, middle + half], dim=1)
        points = centres.repeat(1, 5) + landmarks[picture, anchor] * CENTRE_VARIANCE * sizes
        # Non-maximum suppression runs on the device for the whole batch, so only the kept boxes are copied back.
        kept = batched_nms(boxes.double(), score.double(), picture, OVERLAP)
        faces, picture = torch.cat([boxes, points, score[:, None]], dim=1)[kept].cpu(), picture[kept].cpu()
        return [faces[picture == index] for index in range(len(pixels))]


class MobileNet(RetinaFace):
    """Built from the convolutions of its ONNX file."""

    mean, std = (104, 117, 123), (1, 1, 1)

    def __init__(self, path: Path) -> None:
        super().__init__()
        remaining = iter(_read_convolutions(path))

        def take(count: int) -> list[nn.Conv2d]:
            return [next(remaining) for _ in range(count)]

        self.stages = nn.ModuleList(_activated(*take(count)) for count in (11, 12, 4))
        self.laterals = nn.ModuleList(map(_activated, take(3)))
        self.merges = nn.ModuleList(map(_activated, reversed(take(2))))
        self.contexts = nn.ModuleList(Context(take(6)) for _ in range(3))
        self.score_heads, self.box_heads, self.landmark_heads = (nn.ModuleList(take(3)) for _ in range(3))

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        maps = []
        for stage, lateral in zip(self.stages, self.laterals, strict=True):
            pixels = stage(pixels)
            maps.append(lateral(pixels))
        for level in (1, 0):
            maps[level] = self.merges[level](maps[level] + F.interpolate(maps[level + 1], maps[level].shape[2:]))
        maps = [context(x) for context, x in zip(self.contexts, maps, strict=True)]

        def gather(heads: nn.ModuleList, width: int) -> Tensor:
            levels = (head(x).permute(0, 2, 3, 1) for head, x in zip(heads, maps, strict=True))
            return torch.cat([level.reshape(len(level), -1, width) for level in levels], dim=1)

        scores = gather(self.score_heads, 2).diff()[..., 0].sigmoid()
        return gather(self.box_heads, 4), scores, gather(self.landmark_heads, 10)


class ResNet50(RetinaFace):
    """The network of the `retinaface-pytorch` package, which was trained on RGB with ImageNet's scaling."""

    mean, std = (103.53, 116.28, 123.675), (57.375, 57.12, 58.395)

    def __init__(self, path: Path) -> None:
        super().__init__()
        try:
            from retinaface.network import RetinaFace as Network
        except ModuleNotFoundError as error:
            raise UserError(
                "The detector retinaface-pytorch is not installed. Its pins are out of date, so install it with "
                "`pip install --no-deps retinaface-pytorch==0.0.8`, on every node."
            ) from error
        levels = {"layer2": 1, "layer3": 2, "layer4": 3}
        with warnings.catch_warnings(action="ignore"):  # It calls torchvision in a deprecated way.
            self.network = Network("Resnet50", False, in_channels=256, return_layers=levels, out_channels=256)
        self.network.load_state_dict(torch.load(_unzipped(path), map_location="cpu", weights_only=True))

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        offsets, logits, landmarks = self.network(pixels.flip(1))
        return offsets, logits.softmax(dim=-1)[..., 1], landmarks


def _unzipped(path: Path) -> Path | io.BytesIO:
    """The published file is a zip of one checkpoint. A newer checkpoint is itself a zip, of several files."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if len(names := archive.namelist()) == 1:
                return io.BytesIO(archive.read(names[0]))
    return path


@lru_cache(8)
def _anchors(height: int, width: int, device: torch.device) -> Tensor:
    """[A, 3]: each square anchor's x, y and side, in pixels."""
    levels = []
    for stride, sizes in ANCHOR_SIZES.items():
        rows, columns = (torch.arange(0, extent, stride, device=device) + stride / 2 for extent in (height, width))
        levels.append(torch.cartesian_prod(rows, columns, rows.new_tensor(sizes))[:, [1, 0, 2]])
    return torch.cat(levels)
