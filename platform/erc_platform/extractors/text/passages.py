"""Cuts a dialogue's text into the token sequences that an encoder reads, alike for extraction and fine-tuning."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from transformers import AutoModel

from erc_models.encoder import Passage
from erc_platform.extractors.base import Turn
from erc_platform.extractors.inference.hugging_face import load_network, load_tokenizer
from erc_platform.extractors.windows import MAX_WINDOWS, cut_at, in_windows

MAX_PASSAGE_TOKENS = 512
RESERVED_POSITIONS = 2
"""RoBERTa's positions begin at 2."""
PLAIN_PUNCTUATION = str.maketrans(
    {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\u2026": "...", "\u2014": "--", "\xa0": " "}
)


def transcribed(turn: Turn) -> str:
    """A turn as a line of its dialogue. The leading space and plain punctuation save 8% of MELD's tokens."""
    return (f" {turn.speaker}: {turn.text}" if turn.speaker else f" {turn.text}").translate(PLAIN_PUNCTUATION)


@dataclass(frozen=True)
class Reading:
    """A dialogue as an encoder reads it. A long turn takes several places in the passages, one for each window."""

    passages: list[Passage]
    windows: list[int]
    """By turn, how many it has."""
    cuts: list[str | None]
    """By turn, the reason if it is longer than all its windows."""


class Reader:
    """A checkpoint's tokenizer and network."""

    def __init__(self, folder: Path, max_tokens: int, max_windows: int = MAX_WINDOWS) -> None:
        self.tokenizer, self.network = load_tokenizer(folder), load_network(AutoModel, folder)
        positions = getattr(self.network.config, "max_position_embeddings", math.inf) - RESERVED_POSITIONS
        longest = min(self.tokenizer.model_max_length, positions)
        self.max_tokens, self.max_windows = int(min(max_tokens, longest)), max_windows
        self.passage_tokens = int(max(min(MAX_PASSAGE_TOKENS, longest), self.max_tokens))

    def read(self, turns: Sequence[Turn], context: Literal["utterance", "dialogue"]) -> Reading:
        """Each turn once, in order."""
        if not turns:
            return Reading([], [], [])
        texts = [transcribed(turn) if context == "dialogue" else turn.text for turn in turns]
        special = self.tokenizer.num_special_tokens_to_add()
        size = max(self.max_tokens - special, 1)
        limit = size * self.max_windows
        # An utterance that spells "<s>" or "[SEP]" is still text.
        options = {"truncation": True, "split_special_tokens": True, "return_special_tokens_mask": True}
        encoded = self.tokenizer(texts, max_length=special + limit + 1, **options)
        sequences: list[tuple[int, ...]] = []
        counts, cuts = [], []
        for ids, is_special in zip(encoded["input_ids"], encoded["special_tokens_mask"], strict=True):
            first = [*is_special, 0].index(0)
            last = first + len(ids) - special
            windows, cut = in_windows(ids[first:last], size, self.max_windows)
            sequences += [(*ids[:first], *window, *ids[last:]) for window in windows]
            counts.append(len(windows))
            cuts.append(cut_at(limit, "tokens") if cut else None)
        passages: list[Passage]
        passages = [(ids,) for ids in sequences] if context == "utterance" else self._joined(sequences)
        return Reading(passages, counts, cuts)

    def _joined(self, utterances: list[tuple[int, ...]]) -> list[Passage]:
        """A long dialogue is divided between turns, into parts of about equal length."""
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
