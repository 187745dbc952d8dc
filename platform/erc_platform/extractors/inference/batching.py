"""Groups an extractor's items into batches."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import TypeVar

import numpy as np

T = TypeVar("T")


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def by_group(
    groups: Iterable[Sequence[T]], encode: Callable[[Iterator[T]], Iterable[np.ndarray]]
) -> Iterator[np.ndarray]:
    """Each group's vectors, stacked. `encode` sees the items of all groups as one stream, so its batches are full."""
    counts: list[int] = []

    def items() -> Iterator[T]:
        for group in groups:
            counts.append(len(group))
            yield from group

    vectors = iter(list(encode(items())))
    return (np.stack(list(islice(vectors, count))) for count in counts)


def by_length(texts: Sequence[str], size: int, compute: Callable[[list[str]], Iterable[T]]) -> list[T]:
    """`compute` over each distinct text once, in batches of similar length, with results in the texts' order."""
    results: dict[str, T] = {}
    for batch in batched(sorted(set(texts), key=lambda text: (len(text), text)), size):
        results.update(zip(batch, compute(batch), strict=True))
    return [results[text] for text in texts]


def by_tokens(
    lengths: Mapping[T, int], most_tokens: float, most_padding: float = math.inf, most_items: float = math.inf
) -> Iterator[list[T]]:
    """Batches of similar lengths, shortest first. The tokens are counted with the padding to a batch's longest."""
    batch: list[T] = []
    tokens = 0
    for length, item in sorted((length, item) for item, length in lengths.items()):
        full = len(batch) >= most_items or (len(batch) + 1) * length > most_tokens
        if batch and (full or len(batch) * length - tokens > most_padding):
            yield batch
            batch, tokens = [], 0
        batch.append(item)
        tokens += length
    if batch:
        yield batch
