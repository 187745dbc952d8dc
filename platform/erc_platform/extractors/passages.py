"""Cuts a dialogue's text into the token sequences that an encoder reads, alike for extraction and fine-tuning."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from transformers import AutoModel

from erc_models.encoder import Passage
from erc_platform.extractors.contract import Turn
from erc_platform.extractors.hugging_face import load_network, load_tokenizer

MAX_PASSAGE_TOKENS = 512
RESERVED_POSITIONS = 2
"""RoBERTa's positions begin at 2."""
PLAIN_PUNCTUATION = str.maketrans(
    {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\u2026": "...", "\u2014": "--", "\xa0": " "}
)


def transcribed(turn: Turn) -> str:
    """A turn as a line of its dialogue. The leading space and plain punctuation save 8% of MELD's tokens."""
    return (f" {turn.speaker}: {turn.text}" if turn.speaker else f" {turn.text}").translate(PLAIN_PUNCTUATION)


class Reader:
    """A checkpoint's tokenizer and network."""

    def __init__(self, folder: Path, max_tokens: int) -> None:
        self.tokenizer, self.network = load_tokenizer(folder), load_network(AutoModel, folder)
        positions = getattr(self.network.config, "max_position_embeddings", math.inf) - RESERVED_POSITIONS
        longest = min(self.tokenizer.model_max_length, positions)
        self.max_tokens = int(min(max_tokens, longest))
        self.passage_tokens = int(max(min(MAX_PASSAGE_TOKENS, longest), self.max_tokens))

    def passages(self, turns: Sequence[Turn], context: Literal["utterance", "dialogue"]) -> list[Passage]:
        """Each turn once, in order. A long dialogue is cut between turns, into parts of about equal length."""
        if not turns:
            return []
        texts = [transcribed(turn) if context == "dialogue" else turn.text for turn in turns]
        # An utterance that spells "<s>" or "[SEP]" is still text.
        encoded = self.tokenizer(texts, truncation=True, max_length=self.max_tokens, split_special_tokens=True)
        utterances = list(map(tuple, encoded["input_ids"]))
        if context == "utterance":
            return [(ids,) for ids in utterances]

        continued = [ids[ids[0] == self.tokenizer.cls_token_id :] for ids in utterances]
        total = sum(map(len, continued)) + 1
        share = total / math.ceil(total / self.passage_tokens)
        parts: list[list[tuple[int, ...]]] = []
        length = 0
        for whole, rest in zip(utterances, continued, strict=True):
            if parts and length < share and length + len(rest) <= self.passage_tokens:
                parts[-1].append(rest)
                length += len(rest)
            else:
                parts.append([whole])
                length = len(whole)
        return list(map(tuple, parts))
