"""Runs VGG's stack of 3x3 convolutions through ncnn, whose Winograd kernels need a quarter of the multiplications.

They compute in fp32, and agree with the direct convolution to about five digits.
"""

from __future__ import annotations

import tempfile
from pathlib import Path

import ncnn
import numpy as np
import torch
from torch import Tensor, nn

FILE_MAGIC = "7767517"
FP32_TAG = bytes(4)


def is_stack(module: nn.Module) -> bool:
    """Whether it is only plain 3x3 convolutions, ReLUs and 2x2 max pools."""
    return type(module) is nn.Sequential and len(module) > 0 and all(map(_line, module))


def _line(layer: nn.Module) -> tuple[str, str] | None:
    """The layer's type and numbered settings in ncnn's model format."""
    if type(layer) is nn.Conv2d and layer.bias is not None:
        shape = layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups, layer.padding_mode
        if shape == ((3, 3), (1, 1), (1, 1), (1, 1), 1, "zeros"):
            return "Convolution", f"0={layer.out_channels} 1=3 4=1 5=1 6={layer.weight.numel()}"
    elif type(layer) is nn.MaxPool2d:
        if (layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.ceil_mode) == (2, 2, 0, 1, False):
            return "Pooling", "0=0 1=2 2=2 5=1"
    elif type(layer) is nn.ReLU:
        return "ReLU", ""
    return None


class Stack(nn.Module):
    """Stands in for such layers, from [B, C, H, W] to [B, C', H', W']."""

    def __init__(self, layers: nn.Sequential) -> None:
        super().__init__()
        steps: list[tuple[str, str]] = []
        for kind, settings in filter(None, map(_line, layers)):
            if kind == "ReLU" and steps and steps[-1][0] == "Convolution":
                steps[-1] = "Convolution", f"{steps[-1][1]} 9=1"
            else:
                steps.append((kind, settings))
        lines = [f"{kind} layer{n} 1 1 maps{n} maps{n + 1} {settings}" for n, (kind, settings) in enumerate(steps)]
        lines = [FILE_MAGIC, f"{len(steps) + 1} {len(steps) + 1}", "Input pixels 0 1 maps0", *lines, ""]
        self.output, self.net = f"maps{len(steps)}", ncnn.Net()
        options = self.net.opt
        options.num_threads = torch.get_num_threads()
        # On Arm, ncnn would by default compute in half precision.
        options.use_fp16_packed = options.use_fp16_storage = options.use_fp16_arithmetic = False
        options.use_bf16_storage = False
        with tempfile.TemporaryDirectory() as folder:
            with (weights := Path(folder, "weights")).open("wb") as file:
                for layer in (layer for layer in layers if isinstance(layer, nn.Conv2d)):
                    file.writelines([FP32_TAG, *(values.detach().numpy().tobytes() for values in layer.parameters())])
            _require(self.net.load_param_mem("\n".join(lines)) or self.net.load_model(str(weights)))

    def forward(self, maps: Tensor) -> Tensor:
        return torch.from_numpy(np.stack([self._one(one) for one in maps.contiguous().numpy()]))

    def _one(self, maps: np.ndarray) -> np.ndarray:
        with self.net.create_extractor() as extractor:
            # A Mat only borrows an array, whose channels are not aligned as ncnn's kernels need.
            extractor.input("maps0", ncnn.Mat(maps).clone())
            status, result = extractor.extract(self.output)
        _require(status)
        return np.array(result)


def _require(status: int) -> None:
    if status:
        raise RuntimeError(f"ncnn failed with status {status}")
