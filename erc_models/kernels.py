"""torch's linear layer and dropout by quicker routes on a CPU, and a batched product that needs no compiler."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
ONEDNN_BEATS_MKL = HAS_ONEDNN and torch.backends.cpu.get_cpu_capability() == "AVX512"
"""In fp32 matrix products. MKL, torch's default, uses no AVX-512 on AMD's cores, and is a sixth faster with AVX2."""
LARGE_PRODUCT = 10**8
"""Multiplications. oneDNN compiles a kernel for each shape, which a smaller product would not repay."""
LEVELS = 2**16


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if ONEDNN_BEATS_MKL and x.is_cpu and x.dtype == torch.float32 and x.numel() * len(weight) >= LARGE_PRODUCT:
        return F.linear(x.flatten(0, -2).to_mkldnn(), weight, bias).to_dense().unflatten(0, x.shape[:-1])
    return F.linear(x, weight, bias)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """a [..., I, K] @ b [..., K, J].

    With a side of 1, the product or one of its gradients is an outer product. On CUDA torch sends those to Triton,
    which needs gcc and Python's headers, so they are multiplied and summed instead.
    """
    if 1 in (*a.shape[-2:], b.shape[-1]):
        return (a[..., None] * b[..., None, :, :]).sum(dim=-2)
    return a @ b


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class Dropout(nn.Dropout):
    """Decides for four values with each random number, so `p` is rounded down to a multiple of 1/65,536."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p and x.is_cpu):
            return super().forward(x)
        dropped = int(self.p * LEVELS)
        bits = torch.empty(math.ceil(x.numel() / 4), dtype=torch.int64).random_(-(2**63), None)
        draws = bits.view(torch.int16)[: x.numel()].view(x.shape).float()
        return x * draws.ge_(dropped - LEVELS // 2).mul_(LEVELS / (LEVELS - dropped)).to(x.dtype)


def use_quick_dropout(network: nn.Module) -> None:
    """In place of torch's own, which takes a tenth of a Transformer's training step on a CPU with bf16."""
    for name, module in list(network.named_modules()):
        if type(module) is nn.Dropout:
            network.set_submodule(name, Dropout(module.p))
