"""One vector per utterance from a Transformer encoder such as RoBERTa or BERT."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal, Self

import numpy as np
from pydantic import PositiveInt

from erc_platform.extractors.contract import Dialogues, Extract, Extractor, ModelName, Row
from erc_platform.extractors.runtime import Runtime, to_numpy
from erc_platform.weights import Weights

if TYPE_CHECKING:
    from erc_models.encoder import Passage

Context = Literal["utterance", "dialogue"]
Pooling = Literal["mean", "first"]
TOKENS_TO_AN_ITEM = 16
"""A batch size counts utterances of about the usual length."""


class TextEncoder(Extractor):
    """The settings and the encoder that text and knowledge share."""

    model: ModelName = "FacebookAI/roberta-large"
    layers: PositiveInt = 4
    """How many of the last hidden layers are averaged."""
    max_tokens: PositiveInt = 256

    batch_sizes: ClassVar = (32, 1024)

    def load_encoder(
        self, runtime: Runtime, context: Context, pooling: Pooling
    ) -> Callable[[Dialogues], list[np.ndarray]]:
        from erc_models.batch import collate
        from erc_models.encoder import encode, passage_batch
        from erc_platform.extractors.passages import Reader

        reader = Reader(runtime.models["model"], self.max_tokens)
        network = runtime.place(reader.network)
        if self.layers > network.config.num_hidden_layers:
            raise ValueError(f"layers is {self.layers}, and the model has {network.config.num_hidden_layers}")

        def vectors(dialogues: Dialogues) -> list[np.ndarray]:
            passages = [passage for turns in dialogues for passage in reader.passages(turns, context)]
            found: dict[Passage, Sequence[np.ndarray]] = {}
            for group in _by_tokens(set(passages), runtime.batch_size * TOKENS_TO_AN_ITEM):
                batch = collate([passage_batch(passage) for passage in group]).to(network.device)
                with runtime.inference():
                    rows = iter(to_numpy(encode(network, batch, self.layers, pooling)))
                found.update({passage: [next(rows) for _ in passage] for passage in group})
            return [vector for passage in passages for vector in found[passage]]

        return vectors


def _by_tokens(passages: Iterable[Passage], most: int) -> Iterator[list[Passage]]:
    """Batches of similar lengths, each with at most so many tokens once it is padded."""
    group: list[Passage] = []
    for length, passage in sorted((sum(map(len, passage)), passage) for passage in passages):
        if group and (len(group) + 1) * length > most:
            yield group
            group = []
        group.append(passage)
    if group:
        yield group


class Text(TextEncoder):
    kind: Literal["text"] = "text"
    context: Context | None = None
    """Whether an utterance is read alone, or within its dialogue. By default as Weights were trained, or else alone."""
    pooling: Pooling | None = None
    """By default as Weights were trained, or else the mean of the utterance's tokens."""

    version: ClassVar = 2
    shard_rows: ClassVar = 1024

    @property
    def fields(self) -> tuple[str, ...]:
        return ("speaker", "text") if self.context == "dialogue" else ("text",)

    def settled(self, models: Mapping[str, Path]) -> Self:
        trained = weights.record if (weights := Weights.at(models["model"])) else {}
        context, pooling = trained.get("context", "utterance"), trained.get("pooling", "mean")
        return self.model_copy(update={"context": self.context or context, "pooling": self.pooling or pooling})

    def load(self, runtime: Runtime) -> Extract:
        encode = self.load_encoder(runtime, self.context or "utterance", self.pooling or "mean")

        def extract(dialogues: Dialogues) -> list[Row]:
            vectors = iter(encode([[turn for turn in turns if turn.text.strip()] for turns in dialogues]))
            return [
                Row({"values": next(vectors)}) if turn.text.strip() else Row(status="absent", reason="no text")
                for turns in dialogues
                for turn in turns
            ]

        return extract
