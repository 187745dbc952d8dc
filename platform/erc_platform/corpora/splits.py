"""Splits for a corpus that has none, or lacks one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from erc_platform.digests import digest


def draw_splits(dialogue_ids: Iterable[str], shares: Mapping[str, float], seed: int) -> dict[str, str]:
    """Each dialogue's split: at least one for each of `shares` if there are enough, and train for the rest.

    They are ranked by a hash, so the draw depends on neither their order nor a library's generator.
    """
    ranked = sorted(set(dialogue_ids), key=lambda name: digest([seed, name]))
    held_out = [split for split, share in shares.items() for _ in range(max(round(share * len(ranked)), 1))]
    return dict.fromkeys(ranked, "train") | dict(zip(ranked[1:], held_out, strict=False))
