"""Tells when two names that look alike on a screen are the same name."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from erc_platform.process_state import scoped_lru_cache

INVISIBLE = re.compile("[\xad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
JOINERS = re.compile("[\u200c\u200d\ufe0f]")
"""They shape a Persian word or an emoji, so they stay in a name as it is shown."""
WHOLE_NUMBER = re.compile(r"([+-]?\d+)[.,]0+")


@scoped_lru_cache
def visible(name: str) -> str:
    """With composed accents, single spaces, and nothing that cannot be seen."""
    return " ".join(unicodedata.normalize("NFC", INVISIBLE.sub("", name)).split())


@scoped_lru_cache
def folded(name: str) -> str:
    """Equal for `Joy`, `joy.` and its full-width form, and for `1` and `1.0`."""
    key = unicodedata.normalize("NFKC", JOINERS.sub("", visible(name))).casefold().replace("\u2019", "'")
    key = re.sub(r"(?<=\w)\.$", "", key)
    return number[1] if (number := WHOLE_NUMBER.fullmatch(key)) else key


def commonest(names: Iterable[str]) -> dict[str, str]:
    """Each name's commonest spelling, by its folded form."""
    return {folded(name): name for name, _ in reversed(Counter(map(visible, names)).most_common())}
