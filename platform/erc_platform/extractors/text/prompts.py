"""Lays a dialogue out as prompts for a decoder-only language model, with a query for each turn.

    What does each speaker feel?
    Ann: You came!               the lines that are shown first
    Ben: I did.

    Ann: You came!               each turn's line, and its query
    Ann feels
    Ben: I did.
    Ben feels

The model's state at a query's last token stands for that turn. No answer is ever written, so one pass answers them all,
under the plain causal mask that every such model has.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from erc_models.encoder import Passage

Tokens = tuple[int, ...]
OPENING = "What does each speaker feel?"
NEARBY_TURNS = 5
"""A prompt that asks about part of a dialogue also shows this many turns before that part, and after it."""


@dataclass(frozen=True)
class Prompter:
    opening: Tokens
    gap: Tokens
    most_tokens: int
    most_queries: float
    looks_ahead: bool
    """If so, the turns are all shown before the first query. If not, no query depends on a later turn."""

    def prompts(self, lines: Sequence[Tokens], queries: Sequence[Tokens]) -> Iterator[Passage]:
        """Each is as long as it may be, so where it ends depends on no turn that it does not hold."""
        start = 0
        while start < len(lines):
            room = self.most_tokens - len(self.opening) - len(self.gap) - self._cost(lines[start], queries[start])
            before = _fitting(lines[max(start - NEARBY_TURNS, 0) : start][::-1], room // 2)[::-1]
            room -= sum(map(len, before))
            end = start + 1
            while end < len(lines) and end - start < self.most_queries:
                nearby = sum(map(len, lines[end + 1 : end + 1 + NEARBY_TURNS])) * self.looks_ahead
                if (cost := self._cost(lines[end], queries[end])) + nearby > room:
                    break
                room, end = room - cost, end + 1
            shown = before
            if self.looks_ahead:
                shown = [*before, *lines[start:end], *_fitting(lines[end : end + NEARBY_TURNS], room), self.gap]
            first, *rest = (lines[turn] + queries[turn] for turn in range(start, end))
            yield (*self.opening, *chain(*shown), *first), *rest
            start = end

    def _cost(self, line: Tokens, query: Tokens) -> int:
        return len(line) * (1 + self.looks_ahead) + len(query)


def _fitting(lines: Sequence[Tokens], room: int) -> list[Tokens]:
    """The first of them, up to so many tokens."""
    kept = []
    for line in lines:
        if (room := room - len(line)) < 0:
            break
        kept.append(line)
    return kept
