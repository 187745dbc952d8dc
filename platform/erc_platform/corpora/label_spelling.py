"""Tells when two spellings are one label. Unlike ids and speakers' names, labels that are numbers go by their value."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Sequence
from decimal import Decimal

from erc_platform.corpora.spelling import folded

NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?", re.IGNORECASE)
MINUS_SIGNS = re.compile("[\u2010-\u2014\u2212]")
"""The Unicode minus, and the hyphens and dashes that word processors put in its place."""

LabelKey = Callable[[str], str]


def plain_number(cell: str) -> str:
    """Replaces full-width digits and signs, and every kind of minus, with ASCII."""
    return MINUS_SIGNS.sub("-", unicodedata.normalize("NFKC", cell))


def label_key(name: str) -> str:
    """Returns one key for `Joy` and `joy.`, and one for `1`, `+1`, `01` and `1.0`."""
    key = folded(name)
    number = plain_number(key)
    if not NUMBER.fullmatch(number):
        return key
    value = Decimal(number.replace(",", "."))
    return format(value.normalize(), "f") if value else "0"


def key_for(*label_sets: Sequence[str]) -> LabelKey:
    """Returns `label_key`, unless it would join two labels of one set, as it would the codes `1.1` and `1.10`."""
    joins_labels = any(len(set(map(label_key, labels))) < len(set(map(folded, labels))) for labels in label_sets)
    return folded if joins_labels else label_key
