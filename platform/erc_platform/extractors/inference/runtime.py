"""Where and how an extractor's network runs."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

import numpy as np

from erc_platform.extractors.inference.handover import Handover
from erc_platform.hardware.gpu import use_prebuilt_kernels

if TYPE_CHECKING:
    from torch import Tensor, nn

Precision = Literal["fp32", "bf16", "int8"]
"""From exact to roughest. "int8" is bf16 with some layers in int8, and only a feature that asks for it is given it."""
TESTED_TORCH = ("2.14",)
"""The operators in `onednn` and `int8_vgg` are private, and may change in any other version."""
CPU_INFO = Path("/proc/cpuinfo")
M = TypeVar("M", bound="nn.Module")


def best_precision(device: str) -> Precision:
    """bf16 where the hardware has instructions for it; emulated, it is slower than fp32."""
    if device == "cuda":
        import torch

        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    if os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper() == "AVX2":
        return "fp32"
    # torch knows this too, but takes seconds to import.
    flags = CPU_INFO.read_text().split() if CPU_INFO.exists() else []
    return "bf16" if "avx512_bf16" in flags or "amx_bf16" in flags else "fp32"


def torch_is_tested() -> bool:
    return ".".join(version("torch").split(".")[:2]) in TESTED_TORCH


def roughest_precision(device: str) -> Precision:
    """For extraction. Without VNNI, which every CPU with bf16 has, the int8 accumulators would saturate."""
    best = best_precision(device)
    return "int8" if (device, best) == ("cpu", "bf16") and torch_is_tested() else best


@dataclass
class Runtime:
    models: Mapping[str, Path] = field(default_factory=dict)
    """Local files, by the extractor's field that names them."""
    device: str = "cpu"
    precision: Precision = "fp32"
    batch_size: int = 16
    """It may be lowered between calls, so extractors read it each time."""
    readers: int = 1
    """Threads that decode clips. With more than one, they run ahead of the network."""
    handover: Handover = field(default_factory=Handover)

    def place(self, network: M) -> M:
        """On the device, for inference, with image convolutions in the faster memory layout."""
        import torch

        from erc_platform.extractors.inference import bf16, cpu

        network.eval().requires_grad_(False)
        convolutions = [module for module in network.modules() if isinstance(module, torch.nn.Conv2d)]
        # With channels last, cuDNN takes over a second to prepare a MobileNet for each new size of batch.
        channels_first = self.device == "cuda" and any(layer.groups > 1 for layer in convolutions)
        for layer in convolutions:
            if channels_first:
                layer.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
            else:
                layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
        if self.device == "cpu":
            cpu.accelerate(network, self.precision)
        elif self.precision == "bf16":
            bf16.convert(network)
        return self.move(network)

    def move(self, network: M) -> M:
        """On the device, for inference, with its weights in the form that they have."""
        import torch

        network.eval().requires_grad_(False)
        if self.device == "cuda":
            torch.backends.cudnn.allow_tf32 = False  # TF32 keeps only ten bits of an fp32 mantissa.
            use_prebuilt_kernels()
        return network.to(self.device)

    @contextmanager
    def inference(self) -> Iterator[None]:
        import torch

        with torch.inference_mode(), torch.autocast(self.device, torch.bfloat16, enabled=self.precision != "fp32"):
            yield

    def pixels(self, images: Sequence[np.ndarray], mean: Sequence[float], std: Sequence[float]) -> Tensor:
        """Byte images [..., H, W, 3] to (value - mean) / std as [N, 3, ..., H, W], channels-last in memory."""
        import torch

        # uint8 is a quarter of the size of float32, and pinned memory lets the copy overlap the GPU's work.
        staged = torch.empty((len(images), *images[0].shape), dtype=torch.uint8, pin_memory=self.device == "cuda")
        np.stack(images, out=staged.numpy())
        values = staged.to(self.device, non_blocking=True).float()
        # Along whole rows, which is several times faster than along three channels.
        shift, scale = (values.new_tensor(each).repeat(values.shape[-2]) for each in (mean, std))
        values.flatten(-2).sub_(shift).div_(scale)
        return values.movedim(-1, 1)


def to_numpy(values: Tensor) -> np.ndarray:
    return values.float().cpu().numpy()
