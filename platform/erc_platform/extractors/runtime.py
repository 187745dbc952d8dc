"""Where and how an extractor's network runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor, nn

Precision = Literal["fp32", "bf16"]
M = TypeVar("M", bound="nn.Module")


def usable(device: str) -> str:
    """The CPU where torch finds no GPU, as on a node whose GPUs exist only in Ray's books."""
    if device == "cuda":
        import torch

        return "cuda" if torch.cuda.is_available() else "cpu"
    return device


def best_precision(device: str) -> Precision:
    """bf16 where the hardware has instructions for it; emulated, it is slower than fp32."""
    import torch

    if device == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        capabilities = torch.cpu.get_capabilities()
        native = any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))
    return "bf16" if native else "fp32"


@dataclass
class Runtime:
    models: Mapping[str, Path] = field(default_factory=dict)
    """Local files, by the extractor's field that names them."""
    device: str = "cpu"
    precision: Precision = "fp32"
    batch_size: int = 16
    """It may be lowered between calls, so extractors read it each time."""

    def place(self, network: M) -> M:
        """On the device, for inference, with image convolutions channels-last."""
        import torch

        for module in network.modules():
            if isinstance(module, torch.nn.Conv2d):
                module.weight.data = module.weight.data.contiguous(memory_format=torch.channels_last)
        return network.eval().requires_grad_(False).to(self.device)

    @contextmanager
    def inference(self) -> Iterator[None]:
        import torch

        with torch.inference_mode(), torch.autocast(self.device, torch.bfloat16, enabled=self.precision == "bf16"):
            yield

    def pixels(self, images: Sequence[np.ndarray], mean: Sequence[float], std: Sequence[float]) -> Tensor:
        """Byte images [..., H, W, 3] to (value - mean) / std as [N, 3, ..., H, W], channels-last in memory."""
        import torch

        values = torch.from_numpy(np.stack(images)).to(self.device).float()
        return ((values - values.new_tensor(mean)) / values.new_tensor(std)).movedim(-1, 1)


def to_numpy(values: Tensor) -> np.ndarray:
    return values.float().cpu().numpy()
