"""Utterances, and dialogues that take little memory however many there are."""

from __future__ import annotations

import pickle
import sys
import weakref
import zlib
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from itertools import chain, groupby, starmap
from operator import attrgetter
from typing import Any

from erc_platform.io.media import Segment

KEPT_OPEN = 16_384
"""Dialogues whose utterances stay in memory as objects. MELD has 1,433, and DailyDialog 13,118."""


@dataclass(frozen=True, slots=True)
class Utterance:
    split: str
    dialogue_id: str
    utterance_id: str
    turn: int
    speaker: str
    text: str
    label: str | None = None
    audio_path: str | None = None
    video_path: str | None = None
    start: float | None = None
    end: float | None = None
    region: list[float] | None = None
    audio_digest: str | None = None
    video_digest: str | None = None
    note: str | None = None
    """A choice that the reader made for this row."""
    audio_is_cut: bool | None = None
    """The audio file is this utterance's alone, so the times are the video's."""
    stated_seconds: float | None = None
    """How long the corpus says that this row's own clip lasts."""
    extra: Mapping[str, str] | None = field(default=None, compare=False)
    """By header, the corpus's further columns that have few values, by which it can be cut into folds."""

    def segment(self, medium: str) -> Segment | None:
        """This row's "audio" or "video"; None when it has no file. Needs `Manifest.with_digests`."""
        if (digest := getattr(self, f"{medium}_digest")) is None:
            return None
        if medium == "audio" and self.audio_is_cut:
            return Segment(self.audio_path or "", digest)
        region = tuple(self.region) if self.region and medium == "video" else None
        return Segment(getattr(self, f"{medium}_path"), digest, self.start, self.end, region)


Dialogue = Sequence[Utterance]
_values = attrgetter(*(each.name for each in fields(Utterance)))


class Compressed(Dialogue):
    """A dialogue in an eighth of the memory of its utterances, which are made again when they are read."""

    __slots__ = ("__weakref__", "_bytes", "_length", "_utterances", "id", "split", "stems")

    def __init__(self, utterances: Iterable[Utterance]) -> None:
        own = tuple(utterances)
        self._bytes, self._length = zlib.compress(pickle.dumps(list(map(_values, own))), level=1), len(own)
        self.split, self.id = sys.intern(own[0].split), own[0].dialogue_id
        self.stems: tuple[tuple[str, str], ...] = ()
        """The names of its files in the store, which are slow to compute, by what they were computed from."""
        self._utterances: tuple[Utterance, ...] | None = None
        self._keep_open(own)

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        """Leaves the open utterances out of a pickle."""
        slots = {name: getattr(self, name) for name in ("_bytes", "_length", "id", "split", "stems")}
        return None, {**slots, "_utterances": None}

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, place: Any) -> Any:
        return self._opened()[place]

    def __iter__(self) -> Iterator[Utterance]:
        return iter(self._opened())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and tuple(self) == tuple(other)

    def __repr__(self) -> str:
        return repr(tuple(self))

    def _opened(self) -> tuple[Utterance, ...]:
        utterances = self._utterances
        if utterances is None:
            utterances = tuple(starmap(Utterance, pickle.loads(zlib.decompress(self._bytes))))
            self._keep_open(utterances)
        return utterances

    def _keep_open(self, utterances: tuple[Utterance, ...]) -> None:
        """Keeps the utterances as objects. If too many dialogues are open, it closes the one that was opened first."""
        self._utterances = utterances
        _open.pop(id(self), None)  # A dialogue that no longer exists may have had this id.
        _open[id(self)] = weakref.ref(self)
        if len(_open) > KEPT_OPEN:
            _, reference = _open.popitem(last=False)
            oldest = reference()
            if oldest is not None:
                oldest._utterances = None


_open: OrderedDict[int, weakref.ref[Compressed]] = OrderedDict()
"""The open dialogues by their `id()`, oldest first. The references are weak, so no text outlives its manifest."""


def split_of(dialogue: Dialogue) -> str:
    return dialogue.split if type(dialogue) is Compressed else dialogue[0].split


def id_of(dialogue: Dialogue) -> str:
    return dialogue.id if type(dialogue) is Compressed else dialogue[0].dialogue_id


def group_dialogues(utterances: Iterable[Utterance]) -> tuple[Dialogue, ...]:
    """Dialogues in order of first appearance, each ordered by turn. Only one at a time is held as objects."""

    def in_order(rows: Iterable[Utterance]) -> Compressed:
        return Compressed(sorted(rows, key=attrgetter("turn")))

    parts: dict[str, list[Compressed]] = {}
    for name, rows in groupby(utterances, attrgetter("dialogue_id")):
        parts.setdefault(name, []).append(in_order(rows))
    return tuple(in_order(chain(*group)) if group[1:] else group[0] for group in parts.values())


def shards(dialogues: Sequence[Dialogue], rows: int) -> list[list[Dialogue]]:
    """Whole dialogues, in groups of at least `rows` utterances but for the last."""
    groups: list[list[Dialogue]] = []
    count = rows
    for dialogue in dialogues:
        if count >= rows:
            groups.append([])
            count = 0
        groups[-1].append(dialogue)
        count += len(dialogue)
    return groups
