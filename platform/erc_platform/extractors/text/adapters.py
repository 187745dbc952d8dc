"""LoRA adapters, in the form that `peft` reads. An adapter's Weights hold no part of the model that it adapts."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from peft import LoraConfig, PeftModel, inject_adapter_in_model
from peft.utils import SAFETENSORS_WEIGHTS_NAME
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from erc_platform.extractors.inference.hugging_face import import_bitsandbytes


def add_adapter(network: Any, layers: Sequence[nn.Module], settings: Mapping[str, Any]) -> None:
    """To every linear layer within `layers`. Nothing else in the network is trainable afterwards."""
    linear = {module for layer in layers for module in layer.modules() if isinstance(module, nn.Linear | Conv1D)}
    with _calling_peft():
        inject_adapter_in_model(_config(settings, (n for n, m in network.named_modules() if m in linear)), network)
    for parameter in network.parameters():
        if parameter.requires_grad:  # In bf16, small updates would be rounded away.
            parameter.data = parameter.data.float()


def write_adapter(weights: Mapping[str, Tensor], settings: Mapping[str, Any], base: str, folder: Path) -> None:
    """`weights` are named as in the network that `add_adapter` changed. The base model is not loaded."""
    targets = (name.partition(".lora_")[0] for name in weights)
    _config(settings, targets, base_model_name_or_path=base).save_pretrained(str(folder))
    named = {f"base_model.model.{name.replace('.default.', '.')}": value for name, value in weights.items()}
    save_file(named, folder / SAFETENSORS_WEIGHTS_NAME)


def with_adapter(network: Any, folder: Path, merge: bool) -> Any:
    """Merging is faster, but in bf16 or 4 bits it would round much of the adapter away."""
    with _calling_peft():
        adapted = PeftModel.from_pretrained(network, folder, torch_device="cpu")
    return adapted.merge_and_unload() if merge else adapted.get_base_model()


def _config(settings: Mapping[str, Any], targets: Iterable[str], **options: Any) -> LoraConfig:
    rank, alpha, dropout = (settings[key] for key in ("rank", "alpha", "dropout"))
    return LoraConfig(r=rank, lora_alpha=alpha, lora_dropout=dropout, target_modules=sorted(set(targets)), **options)


@contextmanager
def _calling_peft() -> Iterator[None]:
    """peft adjusts to GPT-2's transposed layers by itself, with a warning."""
    import_bitsandbytes()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")
        yield
