"""Loads Transformers checkpoints from a local folder, and refuses those that would load only in part."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from transformers import AutoConfig, AutoTokenizer, BitsAndBytesConfig
from transformers.utils import logging

from erc_platform.process_state import on_exit, set_log_level


def quieten() -> None:
    set_log_level("transformers", logging.ERROR)
    if logging.is_progress_bar_enabled():
        on_exit(logging.enable_progress_bar)
        logging.disable_progress_bar()


def import_bitsandbytes() -> None:
    """Call this before peft or Transformers imports it. On a CPU with bf16 it would ask the hub for a kernel's code."""
    if "bitsandbytes" not in sys.modules and find_spec("bitsandbytes"):
        import kernels

        set_log_level("bitsandbytes", logging.ERROR)
        with patch.object(kernels, "get_kernel", side_effect=ImportError("no code is downloaded")):
            import bitsandbytes  # noqa: F401


def load_config(folder: Path) -> Any:
    quieten()
    return AutoConfig.from_pretrained(folder, trust_remote_code=False)


def load_tokenizer(folder: Path, **options: str) -> Any:
    quieten()
    tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False, **options)
    # Without its vocabulary files a tokenizer still loads, and maps every word to one token.
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
        raise ValueError("it has no tokenizer files")
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


def sample_tokens(tokenizer: Any, count: int = 6) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Picks two sequences of ids from across the vocabulary. Two fixed sentences might both be unknown words to it."""
    spread = torch.linspace(0, tokenizer.vocab_size - 1, 2 * count + 2).long()[1:-1].tolist()
    return tuple(spread[:count]), tuple(spread[count:])


def load_network(
    auto_class: Any,
    folder: Path,
    unused: Sequence[str] = ("pooler",),
    bf16: bool = False,
    four_bit_on: torch.device | str | None = None,
) -> Any:
    """It may lack the weights whose names contain one of `unused`. With a device, it is quantised there as it loads."""
    quieten()
    options: dict[str, Any] = {"dtype": torch.bfloat16 if bf16 else torch.float32}
    if four_bit_on:
        import_bitsandbytes()
        options["device_map"] = {"": four_bit_on}
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=options["dtype"]
        )
    # On a GPU, Transformers would by default download kernels from the hub, and run their code.
    network, report = auto_class.from_pretrained(
        folder, trust_remote_code=False, use_kernels=False, output_loading_info=True, **options
    )
    # Transformers fills what a checkpoint lacks with random values.
    if missing := sorted(key for key in report["missing_keys"] if not any(part in key for part in unused)):
        raise ValueError(f"it lacks {len(missing)} of {type(network).__name__}'s weights, such as {missing[0]}")
    if four_bit_on:
        _keep_four_bit_layout(network)
    return network


def _keep_four_bit_layout(network: torch.nn.Module) -> None:
    """Stops bitsandbytes from repacking the weights for its inference kernel, as it would on a CPU with bf16.

    It does so for good at the first call in eval mode. That kernel has no backward pass, so all gradients would then
    miss the paths through the frozen layers. It also computes in bf16, whatever precision was asked for.
    """
    from bitsandbytes.nn import Linear4bit

    for layer in network.modules():
        if isinstance(layer, Linear4bit):
            layer.support_avx512bf16_for_cpu = False
