"""Lets one feature's pass over a clip do another's work too, when a worker computes both for the same rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Handover:
    """A worker's extractors share one. It is emptied after each shard."""

    extractors: Sequence[Any] = ()
    """Those that have work in the present shard."""
    results: dict[tuple[Any, Any], Any] = field(default_factory=dict)
    """By the extractor that each is for, and its segment."""
