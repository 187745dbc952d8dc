"""A CUDA device that computes on the CPU. It finds tensors on the wrong device, and counts the memory of the others.

It says nothing of CUDA's kernels, their rounding, their workspaces or their speed.
"""

import contextlib
import threading
import weakref
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

PLACE = {"device": torch.device("cuda", 0), "is_cuda": True, "is_cpu": False}
ACROSS_DEVICES = {"copy_", "_has_compatible_shallow_copy_type"}
LENGTHS_ARGUMENT = {"_pack_padded_sequence": 1, "_pad_packed_sequence": 1, "lstm": 1, "gru": 1}
"""Where these take their lengths, which must be on the CPU. The first two return lengths there too."""


def on_device(tensor):
    return tensor.layout == torch.strided and hasattr(tensor.untyped_storage(), "pretend")


def tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def is_cuda(device):
    return isinstance(device, int) or torch.device(device).type == "cuda"


class Card:
    def __init__(self, total=24e9, name="Pretend GPU", capability=(8, 6)):
        self.total, self.name, self.capability = total, name, capability
        self.allocated = self.peak = self.releases = 0
        self.taken_by_others, self.fraction = 0, 1.0

    def hold(self, result):
        if self.capability < (7, 5):
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nSearch for...")
        for tensor in tensors(result):
            if not on_device(tensor):
                storage = tensor.untyped_storage()
                if self.allocated + storage.nbytes() > min(
                    self.fraction * self.total, self.total - self.taken_by_others
                ):
                    raise torch.OutOfMemoryError("CUDA out of memory.")
                storage.pretend = True
                self.count(storage.nbytes())
                weakref.finalize(storage, self.count, -storage.nbytes())
        return result

    def count(self, size):
        self.allocated += size
        self.peak = max(self.peak, self.allocated)

    def functions(self):
        """In place of those of `torch.cuda`."""
        return {
            "is_available": lambda: True,
            "device_count": lambda: 1,
            "current_device": lambda: 0,
            "is_current_stream_capturing": lambda: False,
            "is_bf16_supported": lambda including_emulation=True: self.capability >= (8, 0),
            "get_device_name": lambda device=None: self.name,
            "get_device_capability": lambda device=None: self.capability,
            "get_arch_list": lambda: ["sm_75", "sm_80", "sm_90"],
            "mem_get_info": lambda: (self.total - self.taken_by_others - self.allocated, self.total),
            "memory_allocated": lambda: self.allocated,
            "memory_reserved": lambda: self.allocated,
            "get_rng_state": lambda: torch.get_rng_state(),
            "set_rng_state": lambda state: torch.set_rng_state(state),
            "empty_cache": lambda: setattr(self, "releases", self.releases + 1),
            "set_per_process_memory_fraction": lambda fraction: setattr(self, "fraction", fraction),
            "get_per_process_memory_fraction": lambda: self.fraction,
        }


class Mode(TorchFunctionMode):
    def __init__(self, card):
        super().__init__()
        self.card = card

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name in ("__get__", "__set__"):
            return self.attribute(func, *args)
        if name in ("to", "cuda", "cpu") and isinstance(args[0], Tensor):
            return self.moved(args[0], *(args[1:] if name == "to" else [name]), **kwargs)
        if name in ACROSS_DEVICES or name == "_parse_to":
            return func(*args, **kwargs)
        given = self.checked(name, args, kwargs)
        cuda = any(map(on_device, given))
        if cuda and name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        kwargs.pop("pin_memory", None)
        if kwargs.get("device") is not None and (cuda := is_cuda(kwargs["device"])):
            kwargs["device"] = "cpu"
        result = func(*args, **kwargs)
        if cuda:
            self.card.hold(result[0] if name in ("_pack_padded_sequence", "_pad_packed_sequence") else result)
        return result

    def checked(self, name, args, kwargs):
        """The arguments that decide the result's device."""
        given = tensors(args, kwargs)
        if name in LENGTHS_ARGUMENT and isinstance(lengths := args[LENGTHS_ARGUMENT[name]], Tensor):
            if on_device(lengths):
                raise RuntimeError(f"{name}: the lengths should be a CPU tensor")
            given = [tensor for tensor in given if tensor is not lengths]
        elif name in ("__getitem__", "__setitem__") and on_device(args[0]):
            given = tensors(args[0], args[2:])
        # A CPU tensor with no dimension counts as a number, unless the result is written into it.
        written = given[:1] if name.startswith("__i") or (name.endswith("_") and not name.endswith("__")) else []
        if any(map(on_device, given)) and not all(map(on_device, [*written, *(t for t in given if t.ndim)])):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device, but found cuda:0 and cpu")
        return given

    def attribute(self, func, tensor, *value):
        name, result = func.__self__.__name__, func(tensor, *value)
        if not on_device(tensor):
            return result
        return PLACE[name] if name in PLACE else self.card.hold(result)

    def moved(self, tensor, *args, copy=False, **kwargs):
        device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
        cuda = on_device(tensor) if device is None else is_cuda(device)
        if args and isinstance(args[0], Tensor):
            cuda = on_device(args[0])
        options = {"copy": copy or cuda != on_device(tensor), "memory_format": layout or torch.preserve_format}
        result = tensor.to(None if cuda else device, dtype, **options)
        return self.card.hold(result) if cuda else result


@contextlib.contextmanager
def pretending(card):
    """In this thread, and in those that start meanwhile."""
    run, autocast = threading.Thread.run, torch.autocast.__init__

    def run_on_card(thread):
        with Mode(card):
            run(thread)

    with (
        mock.patch.multiple(torch.cuda, **card.functions()),
        mock.patch.object(torch.accelerator, "current_accelerator", lambda check_available=False: None),
        mock.patch.object(
            torch.autocast, "__init__", lambda self, device_type, *a, **k: autocast(self, "cpu", *a, **k)
        ),
        mock.patch.object(torch.backends.cudnn, "is_acceptable", lambda tensor: False),
        mock.patch.object(threading.Thread, "run", run_on_card),
        Mode(card),
    ):
        yield card
