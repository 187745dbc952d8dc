"""A vector per token from a checkpoint's embedding table, with no context. The baselines read these as word vectors."""

from __future__ import annotations

from typing import ClassVar, Literal

import numpy as np
from pydantic import PositiveInt

from erc_platform.extractors.base import SEQUENCE, Extract, Extractor, ModelName, Turn, per_turn
from erc_platform.extractors.inference.probe import check_network
from erc_platform.extractors.inference.runtime import Runtime, to_numpy
from erc_platform.io.media import Absent


class Tokens(Extractor):
    kind: Literal["tokens"] = "tokens"
    model: ModelName = "FacebookAI/roberta-base"
    max_tokens: PositiveInt = 50
    """The steps of a row. In a longer utterance, each step is the mean of a few neighbouring tokens."""

    version: ClassVar = 2
    reads: ClassVar = ("text",)
    columns: ClassVar = {"values": SEQUENCE}
    uses_gpu: ClassVar = False
    uses_bf16: ClassVar = False
    shard_rows: ClassVar = 1024

    def load(self, runtime: Runtime) -> Extract:
        from erc_platform.extractors.inference.hugging_face import load_tokenizer, sample_tokens
        from erc_platform.extractors.text.encoder import checkpoint
        from erc_platform.extractors.text.networks import load_headless

        folder = checkpoint(runtime.models)
        tokenizer = load_tokenizer(folder)
        table = to_numpy(load_headless(folder).get_input_embeddings().weight.detach())
        check_network(lambda ids: table[list(ids)], *sample_tokens(tokenizer))

        def read(turn: Turn) -> list[int]:
            # The space gives the first word the token that it has anywhere else.
            text = f" {turn.words()}"
            ids = tokenizer(text, add_special_tokens=False, split_special_tokens=True, verbose=False)["input_ids"]
            if not ids:
                raise Absent("no text")
            return ids

        def steps(ids: list[int]) -> np.ndarray:
            if len(ids) <= self.max_tokens:
                return table[ids]
            return np.stack([table[group].mean(axis=0) for group in np.array_split(ids, self.max_tokens)])

        return per_turn(read, lambda utterances: ({"values": steps(ids)} for ids in utterances))
