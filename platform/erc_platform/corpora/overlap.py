"""Decides which rows are the same item. Splits, folds, `evaluate` and the check on Weights all ask here.

A row repeats another corpus, or another split, in any of three cases:

1. It has the same recording.
2. Its dialogue is mostly the same as one there, though turns may have been added, dropped or edited.
3. Its line is there, and the two share more text than unrelated corpora do. This finds lines that were regrouped.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence

from erc_platform.corpora.content_keys import (
    DISTINCTIVE_LETTERS,
    SHORT_LINE,
    SOUND,
    CorpusKeys,
    DialogueKeys,
    all_keys,
    is_media_key,
)
from erc_platform.corpora.dialogues import Dialogue, id_of
from erc_platform.io.media.acoustic_hash import similar_pairs

CHANCE_SHARE = 0.05
"""The share of a corpus's letters that may be in repeated lines by coincidence. Unrelated corpora share up to 0.02."""
STOCK_DIALOGUES = 20
"""A line that more dialogues have, such as "Okay." or a call centre's greeting, is a stock phrase and no copy."""
FEWEST_SCRIPTS = 10
"""A corpus of recordings with fewer distinct texts acts out fixed lines, and its dialogues are no copies."""

Groups = Sequence[tuple[str, ...]]
"""Dialogue ids. Each group is sorted, and the groups are in the order of the corpus."""
Repeats = dict[str, set[int]]
"""By dialogue id, the positions of the rows that are repeated."""


class Seen:
    """The dialogues that others are compared with, indexed by their keys."""

    def __init__(self) -> None:
        self.letters = math.inf
        """How much text they have, if that is known."""
        self._line_counts: dict[str, int] = {}
        self._holders: dict[str, deque[str]] = defaultdict(lambda: deque(maxlen=STOCK_DIALOGUES + 1))
        """By key, the last dialogues that have it. The limit keeps the cost of a search linear."""
        self._short_key_length: int | None = None

    @classmethod
    def of(cls, keys: CorpusKeys) -> Seen:
        seen = cls()
        for name, rows in keys.items():
            seen.add(name, all_keys(rows))
        seen.letters = _total_letters(keys)
        return seen

    @classmethod
    def stored(cls, dialogues: Mapping[str, str]) -> Seen:
        """Builds the index from one split of a `seen` entry."""
        seen = cls()
        for name, keys in dialogues.items():
            seen.add(name, keys.split())
        return seen

    def add(self, name: str, keys: Iterable[str]) -> None:
        distinct = set(keys)
        self._line_counts[name] = sum(not is_media_key(key) for key in distinct)
        for key in distinct:
            self._holders[key].append(name)
            if key.startswith(SHORT_LINE):
                self._short_key_length = len(key)

    def as_stored(self, key: str) -> str:
        """Cuts a short line's key to the length that the indexed ones have, since an export shortens them."""
        return key[: self._short_key_length] if key.startswith(SHORT_LINE) else key

    def holders(self, key: str) -> Sequence[str]:
        """Returns the dialogues that have this key."""
        return self._holders.get(self.as_stored(key), ())

    def repeats(self, keys: CorpusKeys) -> Repeats:
        """Finds the rows of these dialogues that repeat the indexed ones."""
        media = self._repeated_media(keys)
        lines = self._repeated_lines(keys)
        found = {}
        for name, rows in keys.items():
            positions = {n for n, row in enumerate(rows) if row.line in lines or not media.isdisjoint(row.media)}
            for _, shared in self.originals(name, rows):
                positions |= shared
            # Once the two are known to overlap, a dialogue of stock phrases alone is no coincidence either.
            if lines and all(n in positions or self.holders(row.line) for n, row in enumerate(rows) if row.line):
                positions |= {n for n, row in enumerate(rows) if row.line}
            if positions:
                found[name] = positions
        return found

    def originals(self, name: str, rows: DialogueKeys) -> Iterator[tuple[str, set[int]]]:
        """Yields each indexed dialogue that is mostly the same as this one, with the positions that repeat it."""
        letters_by_line = {row.line: row.letters for row in rows if row.line}
        shared_lines = defaultdict(set)
        for line in letters_by_line:
            for holder in self.holders(line):
                shared_lines[holder].add(line)
        half = sum(letters_by_line.values()) / 2
        for holder, lines in shared_lines.items():
            letters = sum(letters_by_line[line] for line in lines)
            if letters > half and (letters >= DISTINCTIVE_LETTERS or holder == name):
                yield holder, set(range(len(rows)))
            elif letters >= DISTINCTIVE_LETTERS and len(lines) > max(self._line_counts[holder] / 2, 1):
                yield holder, {n for n, row in enumerate(rows) if row.line in lines}

    def _repeated_media(self, keys: CorpusKeys) -> set[str]:
        wanted = {key for rows in keys.values() for row in rows for key in row.media}
        sounds = _same_sounds([*wanted, *self._holders]) if any(key.startswith(SOUND) for key in wanted) else {}
        known = {sounds.get(key, key) for key in self._holders if is_media_key(key)}
        return {key for key in wanted if sounds.get(key, key) in known}

    def _repeated_lines(self, keys: CorpusKeys) -> set[str]:
        """Returns the lines that both sides have, but for stock phrases, if they are too many for a coincidence."""
        letters_by_line: dict[str, int] = {}
        dialogues_by_line = Counter[str]()
        for rows in keys.values():
            shared = {row.line: row.letters for row in rows if self.holders(row.line)}
            letters_by_line |= shared
            dialogues_by_line.update(shared.keys())
        lines = {
            line for line, count in dialogues_by_line.items() if count + len(self.holders(line)) <= STOCK_DIALOGUES
        }
        letters = sum(letters_by_line[line] * dialogues_by_line[line] for line in lines)
        expected = CHANCE_SHARE * min(self.letters, _total_letters(keys))
        return lines if letters >= expected + DISTINCTIVE_LETTERS else set()


def row_count(repeats: Repeats) -> int:
    return sum(map(len, repeats.values()))


def stock_phrases(keys: CorpusKeys) -> set[str]:
    """Returns the keys of the lines that many different dialogues have."""
    distinct_dialogues = {frozenset(row.line for row in rows) for rows in keys.values()}
    counts = Counter(line for lines in distinct_dialogues for line in lines)
    return {line for line, count in counts.items() if count > STOCK_DIALOGUES}


def copy_groups(keys: CorpusKeys, dialogues: Iterable[Dialogue]) -> Groups:
    """Groups those of these dialogues that are copies of each other, in whole or for the most part."""
    keys = {name: keys[name] for name in map(id_of, dialogues)}
    media_links = list(_media_links(keys))
    groups = connected_groups(keys, [*media_links, *_text_links(keys)])
    has_recordings = any(row.media for rows in keys.values() for row in rows)
    return connected_groups(keys, media_links) if has_recordings and len(groups) < FEWEST_SCRIPTS else groups


def connected_groups(names: Iterable[str], links: Iterable[Sequence[str]]) -> Groups:
    """Groups the names that are linked, directly or through others. A link may hold any number of names."""
    parents = {name: name for name in names}

    def root(name: str) -> str:
        while parents[name] != name:
            parents[name] = parents[parents[name]]
            name = parents[name]
        return name

    for first, *others in links:
        for other in others:
            parents[root(other)] = root(first)
    groups = defaultdict(list)
    for name in parents:
        groups[root(name)].append(name)
    return [tuple(sorted(group)) for group in groups.values()]


def _text_links(keys: CorpusKeys) -> Iterator[tuple[str, str]]:
    earlier, first_with_lines = Seen(), dict[tuple[str, ...], str]()
    for name, rows in keys.items():
        lines = tuple(row.line for row in rows if row.line)
        # Two short exchanges with their own recordings were really spoken twice.
        is_short = sum(row.letters for row in rows) < DISTINCTIVE_LETTERS
        if not lines or (is_short and any(row.media for row in rows)):
            continue
        if first_with_lines.setdefault(lines, name) != name:
            yield first_with_lines[lines], name
        else:
            yield from ((original, name) for original, _ in earlier.originals(name, rows))
            earlier.add(name, lines)


def _media_links(keys: CorpusKeys) -> Iterable[list[str]]:
    holders = [(key, name) for name, rows in keys.items() for row in rows for key in row.media]
    sounds = _same_sounds(key for key, _ in holders)
    links = defaultdict(list)
    for key, name in holders:
        links[sounds.get(key, key)].append(name)
    return links.values()


def _same_sounds(keys: Iterable[str]) -> dict[str, str]:
    """Maps each acoustic key to one that stands for all the keys of that sound."""
    sounds = sorted({key for key in keys if key.startswith(SOUND)})
    pairs = similar_pairs([key.removeprefix(SOUND) for key in sounds])
    groups = connected_groups(sounds, ((sounds[left], sounds[right]) for left, right in pairs))
    return {key: group[0] for group in groups for key in group}


def _total_letters(keys: CorpusKeys) -> int:
    return sum(row.letters for rows in keys.values() for row in rows)
