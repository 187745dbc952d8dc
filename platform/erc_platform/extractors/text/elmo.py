"""One vector per utterance from ELMo: the mean over its words and its three layers."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import ClassVar, Literal

import numpy as np
from pydantic import PositiveInt

from erc_platform.extractors.base import Extract, Extractor, Input, ModelName, Turn, per_turn
from erc_platform.extractors.inference.batching import by_group, by_length
from erc_platform.extractors.inference.probe import check_network
from erc_platform.extractors.inference.runtime import Runtime, to_numpy
from erc_platform.extractors.windows import MAX_WINDOWS, cut_at, in_windows

WEIGHTS = (
    "https://allennlp.s3.amazonaws.com/models/elmo/2x4096_512_2048cnn_2xhighway/"
    "elmo_2x4096_512_2048cnn_2xhighway_weights.hdf5"
    "#sha256=a6b92b9ccbb13fe489faacd2221c795d4bebe84b75f8aded9d85ea464fa5c994"
)
PLAIN_PUNCTUATION = str.maketrans({"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\u2026": "..."})


def split_words(text: str) -> list[str]:
    """As in ELMo's training corpus, punctuation stands alone and "don't" is "don" and "'t"."""
    return re.findall(r"\w+(?:-\w+|[.,]\d+)*|(?<=\w)'\w+|\.\.\.|\S", text.translate(PLAIN_PUNCTUATION))


class Elmo(Extractor):
    kind: Literal["elmo"] = "elmo"
    model: ModelName = WEIGHTS
    """AllenAI's weights.hdf5."""
    options: ModelName | None = None
    """AllenAI's options.json. Sizes come from the weights, so it matters only if clipping or skips are unusual."""
    max_words: PositiveInt = 256
    """Longer text is read in windows of up to this many words, whose vectors are averaged."""
    max_windows: PositiveInt = MAX_WINDOWS

    version: ClassVar = 2
    reads: ClassVar = ("text",)
    pretrained: ClassVar = ("model", "options")
    # Rounding errors would pile up along the recurrence.
    uses_bf16: ClassVar = False
    batch_sizes: ClassVar = (64, 256)
    gpu_item_bytes: ClassVar = 12e6
    shard_rows: ClassVar = 256

    def load(self, runtime: Runtime) -> Extract:
        from erc_platform.extractors.text.bilm import BiLM

        network = runtime.place(BiLM(runtime.models["model"], runtime.models.get("options")))

        def read(turn: Turn) -> Input[list[str]]:
            windows, cut = in_windows(split_words(turn.words()), self.max_words, self.max_windows)
            limit = self.max_words * self.max_windows
            return Input([" ".join(words) for words in windows], cut_at(limit, "words") if cut else None)

        def encode_batch(windows: list[str]) -> list[np.ndarray]:
            with runtime.inference():
                sentences = network([window.split(" ") for window in windows])
            return [to_numpy(layers.mean(dim=(0, 1))) for layers in sentences]

        check_network(lambda words: encode_batch([words])[0], "Thank you", "Go away")

        def encode(windows: Iterator[str]) -> list[np.ndarray]:
            return by_length(list(windows), runtime.batch_size, encode_batch)

        return per_turn(read, lambda texts: ({"values": vectors.mean(axis=0)} for vectors in by_group(texts, encode)))
