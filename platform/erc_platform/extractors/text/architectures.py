"""Tells from a checkpoint's config.json how its network reads text. Planning asks this, and loads no weights."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from erc_platform.errors import UserError

COMMON_ENCODERS = ("bert", "roberta")
"""The built-in recipes' model types. Knowing them here saves a rerun the seconds of importing Transformers."""
GENERATING_CLASSES = ("ForCausalLM", "GPT2LMHeadModel")


def _read_config(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / "config.json").read_bytes()))
    except (OSError, ValueError, TypeError):  # Loading it will say what is wrong.
        return {}


def is_decoder(folder: Path) -> bool:
    """Says whether each token sees only those before it, whichever class the checkpoint was saved from."""
    config = _read_config(folder)
    model_type = str(config.get("model_type", ""))
    looks_both_ways = config.get("use_bidirectional_attention") is True or config.get("is_causal") is False
    if not model_type or looks_both_ways or config.get("is_encoder_decoder"):
        return False
    if config.get("is_decoder") or any(str(n).endswith(GENERATING_CLASSES) for n in config.get("architectures") or ()):
        return True
    if model_type in COMMON_ENCODERS:
        return False

    from transformers.models.auto import modeling_auto as auto

    if model_type in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES:
        return False
    return any(
        model_type in names
        for names in (auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES)
    )


def is_encoder_decoder(folder: Path) -> bool:
    """Says whether it is of a family such as T5's or BART's, even if its encoder was saved alone."""
    config = _read_config(folder)
    if config.get("is_encoder_decoder"):
        return True
    if config.get("model_type") in (None, *COMMON_ENCODERS) or is_decoder(folder):
        return False

    from transformers.models.auto import modeling_auto as auto

    return str(config["model_type"]) in auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES


def check_pooling(pooling: str, folder: Path) -> None:
    """Refuses to pool a decoder at its first token, before any such features or Weights are reused from a store."""
    if pooling == "first" and is_decoder(folder):
        raise UserError(
            f"{folder} is a decoder-only model, whose first token sees none of the others, so pooling=first cannot "
            "stand for an utterance. Use pooling=query or pooling=mean, and train again whatever was trained that way."
        )
