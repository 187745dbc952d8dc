"""One vector per utterance from a Transformer encoder such as RoBERTa or BERT."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import ClassVar, Literal

import numpy as np
from pydantic import PositiveInt

from erc_platform.extractors.contract import Extract, Extractor, ModelName, Turn, by_length, per_turn
from erc_platform.extractors.runtime import Runtime, to_numpy


class TextEncoder(Extractor):
    """The settings and the encoder that text and knowledge share."""

    model: ModelName = "FacebookAI/roberta-large"
    layers: PositiveInt = 4
    """How many of the last hidden layers are averaged."""
    pooling: Literal["mean", "first"] = "mean"
    """The token mean suits a frozen encoder, and the first token a fine-tuned one."""
    max_tokens: PositiveInt = 256

    batch_sizes: ClassVar = (32, 256)

    def load_encoder(self, runtime: Runtime) -> Callable[[Sequence[str]], list[np.ndarray]]:
        import torch
        from transformers import AutoModel

        from erc_platform.extractors.hugging_face import load_network, load_tokenizer

        tokenizer = load_tokenizer(runtime.models["model"], padding_side="right")
        network = runtime.place(load_network(AutoModel, runtime.models["model"]))
        if self.layers > network.config.num_hidden_layers:
            raise ValueError(f"layers is {self.layers}, and the model has {network.config.num_hidden_layers}")
        limit = min(self.max_tokens, tokenizer.model_max_length)

        def encode(texts: list[str]) -> np.ndarray:
            # An utterance that spells "<s>" or "[SEP]" is still text.
            tokens = tokenizer(
                texts, padding=True, truncation=True, max_length=limit, split_special_tokens=True, return_tensors="pt"
            ).to(runtime.device)
            with runtime.inference():
                hidden = network(**tokens, output_hidden_states=True).hidden_states
            states = torch.stack(hidden[-self.layers :]).float().mean(dim=0)
            if self.pooling == "first":
                return to_numpy(states[:, 0])
            mask = tokens["attention_mask"][..., None]
            return to_numpy((states * mask).sum(dim=1) / mask.sum(dim=1))

        return lambda texts: by_length(texts, runtime.batch_size, encode)


class Text(TextEncoder):
    kind: Literal["text"] = "text"

    reads: ClassVar = ("text",)
    shard_rows: ClassVar = 512

    def load(self, runtime: Runtime) -> Extract:
        encode = self.load_encoder(runtime)
        return per_turn(Turn.words, lambda texts: ({"values": vector} for vector in encode(list(texts))))
