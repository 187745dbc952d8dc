"""Cuts a dialogue's text into the token sequences that a Transformer reads, alike for extraction and fine-tuning."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from transformers import MODEL_FOR_MASKED_LM_MAPPING

from erc_models.encoder import Passage, Position
from erc_platform.extractors.base import Turn
from erc_platform.extractors.inference.hugging_face import load_config, load_tokenizer, sample_tokens
from erc_platform.extractors.text.architectures import is_decoder
from erc_platform.extractors.text.prompts import OPENING, Prompter, Tokens
from erc_platform.extractors.windows import MAX_WINDOWS, cut_at, in_windows

if TYPE_CHECKING:
    from erc_platform.extractors.text.encoder import Context, Pooling

MAX_PASSAGE_TOKENS = 512
MAX_PROMPT_TOKENS = 2048
MAX_QUERY_TOKENS = 24
RESERVED_POSITIONS = 2
"""RoBERTa's positions begin at 2."""
PLAIN_PUNCTUATION = str.maketrans(
    {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\u2026": "...", "\u2014": "--", "\xa0": " "}
)


def transcribed(turn: Turn, lead: str = " ") -> str:
    """A turn as a line of its dialogue. The leading space and plain punctuation save 8% of MELD's tokens."""
    return lead + (f"{turn.speaker}: {turn.text}" if turn.speaker else turn.text).translate(PLAIN_PUNCTUATION)


@dataclass(frozen=True)
class Reading:
    """A dialogue as an encoder reads it. A long turn takes several places in the passages, one for each window."""

    passages: list[Passage]
    windows: list[int]
    """By turn, how many it has."""
    cuts: list[str | None]
    """By turn, the reason if it is longer than all its windows."""


class Reader:
    """A checkpoint's tokenizer, and the settings that say how its network is shown a dialogue."""

    def __init__(
        self,
        folder: Path,
        max_tokens: int,
        max_windows: int = MAX_WINDOWS,
        context: Context = "utterance",
        pooling: Pooling = "mean",
        queries: int | None = None,
    ) -> None:
        self.tokenizer, self.config = load_tokenizer(folder), load_config(folder)
        self.context, self.max_windows, self.position = context, max_windows, self._position(pooling, folder)
        if self.position != "last" and (context == "past" or queries):
            key = "queries" if queries else "context=past"
            raise ValueError(f"{key} needs a decoder-only language model, and pooling=query")
        positions = getattr(self.config.get_text_config(), "max_position_embeddings", math.inf) - RESERVED_POSITIONS
        longest = room = min(self.tokenizer.model_max_length, positions)
        self.prompter = None
        if self.position == "last":
            opening, gap = self.tokens(OPENING), self.tokens("\n")
            if (first := self.tokenizer(OPENING)["input_ids"][0]) == self.tokenizer.bos_token_id:
                opening = (first, *opening)
            most = int(min(max(MAX_PROMPT_TOKENS, 4 * max_tokens), longest))
            self.prompter = Prompter(opening, gap, most, queries or math.inf, looks_ahead=context == "dialogue")
            room = (most - len(opening) - len(gap) - MAX_QUERY_TOKENS) // 2
        elif self.position == "mask":
            room -= MAX_QUERY_TOKENS + 1
        self.max_tokens = int(min(max_tokens, room))
        self.passage_tokens = int(max(min(MAX_PASSAGE_TOKENS, longest), self.max_tokens))

    def _position(self, pooling: Pooling, folder: Path) -> Position:
        if pooling != "query":
            return pooling
        if not self.config.is_encoder_decoder:
            if type(self.config) in MODEL_FOR_MASKED_LM_MAPPING and self.tokenizer.mask_token_id is not None:
                return "mask"
            if is_decoder(folder):
                return "last"
        raise ValueError("pooling=query needs a masked or a decoder-only language model")

    def tokens(self, text: str) -> Tokens:
        return tuple(self.tokenizer(text, add_special_tokens=False, split_special_tokens=True)["input_ids"])

    def sample_passages(self) -> tuple[Passage, Passage]:
        """Makes two utterances that begin and end as real ones do, and differ in the tokens between."""
        ids = self.read([Turn(text="Hello.")]).passages[0][0]
        first, second = ((*ids[:1], *middle, *ids[-2:]) for middle in sample_tokens(self.tokenizer))
        return (first,), (second,)

    def read(self, turns: Sequence[Turn]) -> Reading:
        """Each turn once, in order."""
        if not turns:
            return Reading([], [], [])
        lead = "\n" if self.prompter else " "
        if self.context == "utterance":
            turns = [Turn(text=turn.text) for turn in turns]
        as_typed = self.context == "utterance" and not self.prompter
        texts = [turn.text if as_typed else transcribed(turn, lead) for turn in turns]
        special = 0 if self.prompter else self.tokenizer.num_special_tokens_to_add()
        size = max(self.max_tokens - special, 1)
        limit = size * self.max_windows
        # An utterance that spells "<s>" or "[SEP]" is still text.
        options = {"truncation": True, "split_special_tokens": True, "return_special_tokens_mask": True}
        encoded = self.tokenizer(texts, max_length=special + limit + 1, add_special_tokens=bool(special), **options)
        asked = {speaker: self._query(speaker, lead) for speaker in {turn.speaker for turn in turns}}
        lines: list[Tokens] = []
        queries: list[Tokens] = []
        counts, cuts = [], []
        for turn, ids, is_special in zip(turns, encoded["input_ids"], encoded["special_tokens_mask"], strict=True):
            first = [*is_special, 0].index(0)
            last = first + len(ids) - special
            windows, cut = in_windows(ids[first:last], size, self.max_windows)
            lines += [(*ids[:first], *window) for window in windows]
            queries += [(*asked[turn.speaker], *ids[last:])] * len(windows)
            counts.append(len(windows))
            cuts.append(cut_at(limit, "tokens") if cut else None)
        return Reading(self._passages(lines, queries), counts, cuts)

    def _query(self, speaker: str, lead: str) -> Tokens:
        if self.position not in ("mask", "last"):
            return ()
        query = self.tokens(f"{lead}{speaker or 'The speaker'} feels".translate(PLAIN_PUNCTUATION))[-MAX_QUERY_TOKENS:]
        return query if self.prompter else (*query, self.tokenizer.mask_token_id)

    def _passages(self, lines: list[Tokens], queries: list[Tokens]) -> list[Passage]:
        pairs = list(zip(lines, queries, strict=True))
        if self.prompter:
            parts = [([line], [query]) for line, query in pairs] if self.context == "utterance" else [(lines, queries)]
            return [prompt for part in parts for prompt in self.prompter.prompts(*part)]
        sequences = [line + query for line, query in pairs]
        return [(ids,) for ids in sequences] if self.context == "utterance" else self._joined(sequences)

    def _joined(self, utterances: list[Tokens]) -> list[Passage]:
        """A long dialogue is divided between turns, into parts of about equal length."""
        continued = [ids[ids[0] == self.tokenizer.cls_token_id :] for ids in utterances]
        total = sum(map(len, continued)) + 1
        share = total / math.ceil(total / self.passage_tokens)
        parts: list[list[Tokens]] = []
        length = 0
        for whole, rest in zip(utterances, continued, strict=True):
            if parts and length < share and length + len(rest) <= self.passage_tokens:
                parts[-1].append(rest)
                length += len(rest)
            else:
                parts.append([whole])
                length = len(whole)
        return list(map(tuple, parts))
