"""One vector per utterance from a Transformer: an encoder such as RoBERTa, or a decoder-only language model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from erc_platform.extractors.base import Dialogues, Extract, Extractor, Input, ModelName, Row
from erc_platform.extractors.inference.batching import by_tokens
from erc_platform.extractors.inference.runtime import Runtime, to_numpy
from erc_platform.extractors.text.architectures import check_pooling, is_decoder
from erc_platform.extractors.windows import MAX_WINDOWS
from erc_platform.pretrained.weights import BASE, Weights

if TYPE_CHECKING:
    from erc_models.encoder import Passage

Context = Literal["utterance", "dialogue", "past"]
Pooling = Literal["mean", "first", "query"]
TOKENS_TO_AN_ITEM = 16
"""A batch size counts utterances of about the usual length."""
PADDING = 1 / 32
"""The share of a full batch that may be padding."""


def checkpoint(models: Mapping[str, Path]) -> Path:
    """The folder with the tokenizer and the network, which for an adapter is the model that it adapts."""
    return models.get(BASE, models["model"])


class TextEncoder(Extractor):
    """The settings and the encoder that text and knowledge share."""

    model: ModelName = "FacebookAI/roberta-large"
    layers: PositiveInt = 4
    """How many of the last hidden layers are averaged."""
    max_tokens: PositiveInt = 256
    """Longer text is read in windows of up to this many tokens, whose vectors are averaged."""
    max_windows: PositiveInt = MAX_WINDOWS
    bf16_layers: NonNegativeInt = 6
    """How many of the last layers run in bf16. The first half never does.

    Some tokens are close to becoming attention sinks. For them, each layer triples the rounding error of the last.
    """

    batch_sizes: ClassVar = (128, 1024)
    gpu_item_bytes: ClassVar = 4e6

    def place(self, network: Any, runtime: Runtime) -> Any:
        """Puts the last layers in bf16 and the rest in fp32. Call the result without autocast."""
        from erc_models.encoder import layer_stack

        stack = layer_stack(network) if runtime.precision == "bf16" else []
        for layer in stack[len(stack) - min(self.bf16_layers, len(stack) // 2) :]:
            layer.forward = runtime.inference()(runtime.place(layer).forward)
        return replace(runtime, precision="fp32").place(network)

    def _network(self, runtime: Runtime, answers_queries: bool) -> Any:
        """A decoder or an adapted model may be too large for fp32, so in bf16 all of it is loaded so."""
        from erc_platform.extractors.text.networks import load_headless, text_network

        weights = Weights.at(runtime.models["model"])
        lora = weights.lora if weights else None
        bf16, four_bit = runtime.precision == "bf16" and bool(answers_queries or lora), bool(lora and lora["four_bit"])
        network = text_network(load_headless(checkpoint(runtime.models), bf16, runtime.device if four_bit else None))
        if lora:
            from erc_platform.extractors.text.adapters import with_adapter

            network = with_adapter(network, runtime.models["model"], merge=not (bf16 or four_bit))
        return runtime.move(network) if bf16 or four_bit else self.place(network, runtime)

    def load_encoder(
        self, runtime: Runtime, context: Context, pooling: Pooling, queries: int | None = None
    ) -> Callable[[Dialogues], list[Input[np.ndarray]]]:
        import torch

        from erc_models.encoder import encode, passage_batch
        from erc_platform.extractors.text.networks import check_text_network
        from erc_platform.extractors.text.passages import Reader

        reader = Reader(checkpoint(runtime.models), self.max_tokens, self.max_windows, context, pooling, queries)
        network = self._network(runtime, answers_queries=reader.position == "last")
        if self.layers > network.config.num_hidden_layers:
            raise ValueError(f"layers is {self.layers}, and the model has {network.config.num_hidden_layers}")
        check_text_network(network, reader, self.layers)

        def vectors(dialogues: Dialogues) -> list[Input[np.ndarray]]:
            readings = [reader.read(turns) for turns in dialogues]
            passages = [passage for reading in readings for passage in reading.passages]
            found: dict[Passage, Sequence[np.ndarray]] = {}
            lengths, most = {p: sum(map(len, p)) for p in passages}, runtime.batch_size * TOKENS_TO_AN_ITEM
            for group in by_tokens(lengths, most, most_padding=PADDING * most):
                batch = passage_batch(group).to(network.device)
                with torch.inference_mode():
                    rows = iter(to_numpy(encode(network, batch, self.layers, reader.position)))
                found.update({passage: [next(rows) for _ in passage] for passage in group})
            windows = (vector for passage in passages for vector in found[passage])
            return [
                Input(np.mean(list(islice(windows, count)), axis=0), cut)
                for reading in readings
                for count, cut in zip(reading.windows, reading.cuts, strict=True)
            ]

        return vectors


class Text(TextEncoder):
    kind: Literal["text"] = "text"
    context: Context | None = None
    """An utterance is read alone, in its dialogue, or after its past. By default as Weights were trained, or alone."""
    pooling: Pooling | None = None
    """By default as Weights were trained, or else the mean of the tokens. A decoder in a dialogue is asked a query."""
    queries: PositiveInt | None = None
    """The most turns that one prompt asks a decoder about. By default as Weights were trained, or else all that fit."""

    version: ClassVar = 3
    shard_rows: ClassVar = 2048

    @property
    def reads(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("speaker", "text") if self.context in ("dialogue", "past") else ("text",)

    def settled(self, models: Mapping[str, Path], source: Extractor | None = None) -> Self:
        trained = weights.record if (weights := Weights.at(models["model"])) else {}
        defaults = {"context": "utterance", "pooling": "mean", "queries": None}
        reads_prompts = self.context in ("dialogue", "past") or self.queries
        if reads_prompts and not trained and is_decoder(checkpoint(models)):
            defaults["pooling"] = "query"
        settings: dict[str, Any] = {key: getattr(self, key) or trained.get(key, defaults[key]) for key in defaults}
        check_pooling(settings["pooling"], checkpoint(models))
        return self.model_copy(update=settings)

    def load(self, runtime: Runtime) -> Extract:
        encode = self.load_encoder(runtime, self.context or "utterance", self.pooling or "mean", self.queries)

        def extract(dialogues: Dialogues) -> list[Row]:
            vectors = encode([[turn for turn in turns if turn.text.strip()] for turns in dialogues])
            rows = (Row({"values": vector.item}, reason=vector.cut) for vector in vectors)
            return [
                next(rows) if turn.text.strip() else Row(status="absent", reason="no text")
                for turns in dialogues
                for turn in turns
            ]

        return extract
