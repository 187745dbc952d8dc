"""A vector per token from a checkpoint's embedding table, with no context. The baselines read these as word vectors."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar, Literal

from pydantic import PositiveInt

from erc_platform.extractors.contract import SEQUENCE, Extract, Extractor, ModelName, Turn, per_turn
from erc_platform.extractors.runtime import Runtime, to_numpy
from erc_platform.media import Absent


class Tokens(Extractor):
    kind: Literal["tokens"] = "tokens"
    model: ModelName = "FacebookAI/roberta-base"
    max_tokens: PositiveInt = 50

    reads: ClassVar = ("text",)
    columns: ClassVar = {"values": SEQUENCE}
    uses_gpu: ClassVar = False
    uses_bf16: ClassVar = False
    shard_rows: ClassVar = 1024

    def load(self, runtime: Runtime) -> Extract:
        from erc_platform.extractors.passages import Reader

        reader = Reader(runtime.models["model"], self.max_tokens)
        tokenizer, table = reader.tokenizer, to_numpy(reader.network.get_input_embeddings().weight.detach())

        def read(turn: Turn) -> list[int]:
            # The space gives the first word the token that it has anywhere else.
            ids = tokenizer(f" {turn.words()}", add_special_tokens=False, split_special_tokens=True)["input_ids"]
            if not ids:
                raise Absent("no text")
            return ids[: self.max_tokens]

        def compute(utterances: Iterator[list[int]]) -> Iterator[dict[str, Any]]:
            return ({"values": table[ids]} for ids in utterances)

        return per_turn(read, compute)
