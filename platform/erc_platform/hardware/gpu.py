"""This process's GPU: whether torch can use it, and how much of its memory is ours."""

from __future__ import annotations

import gc
import os
import socket
import warnings
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module

from erc_platform import progress
from erc_platform.errors import UserError, is_out_of_memory
from erc_platform.hardware.allocator import return_freed_memory

CONTEXT_BYTES = 0.85e9
"""What CUDA, cuBLAS and cuDNN take in each process on an H100, outside torch's allocator."""
FIRST_KERNEL_BYTES = 0.55e9
"""The part of that which a process holds once it has run one kernel."""
MAX_THREADS = 8
"""For one process on CPUs. These networks gain little from more."""
OLDEST_DRIVERS = {"12": 525, "13": 580}
"""By the major version of the CUDA that torch was built for."""
OTHER_BUILDS = "https://pytorch.org/get-started/locally/"


class UnusableGpu(UserError):
    pass


@dataclass(frozen=True)
class Gpu:
    name: str
    free_bytes: float
    bf16: bool


def inspect_gpu() -> Gpu:
    """Runs a kernel, since torch reports a card that it has no kernels for as available. Raises `UnusableGpu`."""
    import torch

    def unusable(cause: str, remedy: str) -> UnusableGpu:
        where = f"torch {torch.__version__} cannot use the GPU of {socket.gethostname()}"
        return UnusableGpu(f"{where}: {cause}. {remedy}.")

    cuda = torch.version.cuda
    with warnings.catch_warnings(action="ignore"):  # torch warns of the same things, at length.
        if not torch.cuda.is_available():
            if not cuda:
                raise unusable("it is a build for CPUs alone", f"Install one for CUDA ({OTHER_BUILDS})")
            driver = OLDEST_DRIVERS.get(cuda.partition(".")[0])
            raise unusable(
                f"the NVIDIA driver is missing, or too old for CUDA {cuda}",
                f"Install {f'driver {driver} or later' if driver else 'the latest driver'}, "
                f"or a build of torch for an older CUDA ({OTHER_BUILDS})",
            )
        try:
            torch.ones(1, device="cuda").add(1).item()
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise unusable("its memory is full", "End the programs that nvidia-smi lists") from error
            if "no kernel image" not in str(error):
                raise unusable(str(error).partition("\n")[0], "Check the card with nvidia-smi") from error
            major, minor = torch.cuda.get_device_capability()
            raise unusable(
                f"the {torch.cuda.get_device_name()} is sm_{major}{minor}, and this build has kernels for "
                f"{', '.join(torch.cuda.get_arch_list())}",
                f"Use another card, or install a build of torch that supports this one ({OTHER_BUILDS})",
            ) from error
    bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    return Gpu(torch.cuda.get_device_name(), torch.cuda.mem_get_info()[0] + FIRST_KERNEL_BYTES, bf16)


def report_fallback(problem: UnusableGpu) -> None:
    progress.note(f"{problem} Until then, the work runs on CPUs.")


def local_threads() -> int:
    if (given := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return max(int(given), 1)
    return min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, MAX_THREADS)


def local_device(most_gpus: int | None = None) -> str:
    """For work outside Ray: "cuda" if this machine has a GPU that works and may be used, or else "cpu"."""
    if most_gpus == 0:
        return "cpu"
    import torch

    # The count comes from the driver's own library, so it includes cards that torch cannot use.
    with warnings.catch_warnings(action="ignore"):
        if not torch.cuda.device_count():
            return "cpu"
    try:
        inspect_gpu()
    except UnusableGpu as problem:
        report_fallback(problem)
        return "cpu"
    return "cuda"


def claim_device(share: float) -> str:
    """The device of a worker that Ray gave this share of a GPU. Ray only counts shares, so torch is held to it."""
    if not share:
        return "cpu"
    import torch

    inspect_gpu()
    if share < 1:
        torch.cuda.set_per_process_memory_fraction(max(share - CONTEXT_BYTES / torch.cuda.mem_get_info()[1], 0.0))
    return "cuda"


def spare_bytes() -> float:
    """What this process may still allocate: the rest of its share, unless other programs have taken that."""
    import torch

    free, total = torch.cuda.mem_get_info()
    limit = min(torch.cuda.get_per_process_memory_fraction() * total, free + torch.cuda.memory_reserved())
    return limit - torch.cuda.memory_allocated()


def release_memory(device: str) -> None:
    """Frees the networks that are no longer used, and returns their memory to the system and the GPU."""
    gc.collect()  # A placed network's layers refer to themselves, so nothing else would free them in time.
    return_freed_memory()
    release_cache(device)


def release_cache(device: str) -> None:
    """Returns the blocks that torch keeps for later use to the GPU, where other processes can have them."""
    if device == "cuda":
        import torch

        torch.cuda.empty_cache()


def use_prebuilt_kernels() -> None:
    """Turns off the kernels that are compiled while a network runs.

    torch sends outer products to Triton, which needs gcc and Python's headers. The models here avoid outer products,
    but pretrained networks have them too, as in rotary positions. cuDNN compiles its attention again for each shape of
    batch, which takes longer than several training steps, and nearly every batch of text has a shape of its own.
    """
    import torch

    # Earlier versions of torch have neither this module nor the Triton kernels that it turns off.
    with suppress(ModuleNotFoundError):
        import_module("torch.backends.python_native").triton.enabled = False
    torch.backends.cuda.enable_cudnn_sdp(False)
