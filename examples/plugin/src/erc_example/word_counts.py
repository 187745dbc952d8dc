"""An extractor: each utterance's words, counted in a fixed number of buckets."""

import re
import zlib
from typing import ClassVar

import numpy as np
from pydantic import PositiveInt

import erc_platform as erc


class WordCounts(erc.Extractor):
    kind: str = "word_counts"
    size: PositiveInt = 512

    reads: ClassVar = ("text",)
    uses_bf16: ClassVar = False

    def load(self, runtime: erc.Runtime) -> erc.Extract:
        def read(turn: erc.Turn) -> dict[str, np.ndarray]:
            # `words()` marks the row as absent if there is no text.
            buckets = [zlib.crc32(word.encode()) % self.size for word in re.findall(r"\w+|[!?]", turn.words().lower())]
            return {"values": np.bincount(np.array(buckets, int), minlength=self.size).astype(np.float32)}

        return erc.per_turn(read, lambda rows: rows)
