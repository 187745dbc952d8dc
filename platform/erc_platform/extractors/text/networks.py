"""Loads the part of a Transformers checkpoint that reads text, alike for extraction and fine-tuning."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import MODEL_FOR_TEXT_ENCODING_MAPPING, AutoModel, AutoModelForTextEncoding

from erc_models.encoder import Passage, encode, passage_batch
from erc_platform.extractors.inference.hugging_face import load_config, load_network
from erc_platform.extractors.inference.probe import check_network
from erc_platform.extractors.inference.runtime import to_numpy
from erc_platform.extractors.text.architectures import is_encoder_decoder
from erc_platform.extractors.text.passages import Reader


def load_headless(folder: Path, bf16: bool = False, four_bit_on: torch.device | str | None = None) -> Any:
    """Loads a checkpoint with no task's head, and without its decoder if Transformers has a class for that."""
    auto_class: Any = AutoModel
    if is_encoder_decoder(folder) and type(load_config(folder)) in MODEL_FOR_TEXT_ENCODING_MAPPING:
        auto_class = AutoModelForTextEncoding
    return load_network(auto_class, folder, bf16=bf16, four_bit_on=four_bit_on)


def text_network(network: Any) -> Any:
    """Returns the encoder of a model such as T5, the language model of one such as Gemma 3, or else the whole."""
    network = network.base_model
    if hasattr(network, "language_model"):
        return network.language_model
    # BERT also has an `encoder`, but that is only its layers.
    encoder = network.get_encoder()
    return encoder if hasattr(encoder, "embed_tokens") else network


def check_text_network(network: Any, reader: Reader, layers: int) -> None:
    """Refuses a network whose vectors, pooled as `reader` asks, are constant or do not repeat."""

    @torch.no_grad()
    def vector(passage: Passage) -> np.ndarray:
        return to_numpy(encode(network, passage_batch([passage]).to(network.device), layers, reader.position))

    check_network(vector, *reader.sample_passages())
