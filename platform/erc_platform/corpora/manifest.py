"""The manifest: a table of utterances, read as ordered dialogues."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import TYPE_CHECKING

from erc_platform.corpora.dialogues import Compressed, Dialogue, Utterance, split_of
from erc_platform.corpora.targets import Targets, Task
from erc_platform.errors import UserError
from erc_platform.io.digests import HashFiles, hash_here
from erc_platform.io.media_files import digests_by_path
from erc_platform.results import Block, Result, Table

if TYPE_CHECKING:
    import pandas as pd

SPLITS = ("train", "dev", "test")
MEDIA = ("audio", "video")
DRAWN = "splits drawn"
MAX_FOLDS = 100
MAX_TURNS = 3000
"""Attention over a dialogue takes memory by the square of its length."""
HASHED_AT_A_TIME = 256
"""Dialogues, so that the paths of a large corpus are never all in memory."""


@dataclass(frozen=True, repr=False)
class Manifest(Result):
    """A corpus. Iterating over it gives its utterances, dialogue by dialogue."""

    source: str
    """Where it was read from, for messages."""
    corpus: str
    labels: tuple[str, ...]
    dialogues: tuple[Dialogue, ...]
    remarks: tuple[str, ...] = field(default=(), compare=False)
    """What the reader noticed about the corpus as a whole."""
    protocol: str = ""
    """What a result must say about its splits and labels, if the corpus has no standard ones."""
    task: Task = "classes"
    """For "continuous", `labels` are the names of the targets."""

    def __post_init__(self) -> None:
        if long := next((dialogue for dialogue in self.dialogues if len(dialogue) > MAX_TURNS), None):
            raise UserError(
                f"{self.source}: dialogue {long[0].dialogue_id} has {len(long):,} turns, and the limit is "
                f"{MAX_TURNS:,}. Cut it into scenes."
            )

    def __iter__(self) -> Iterator[Utterance]:
        return (utterance for dialogue in self.dialogues for utterance in dialogue)

    def __repr__(self) -> str:
        return f"<Manifest of {self.source}: {len(self.dialogues):,} dialogues, labels {', '.join(self.labels)}>"

    @property
    def targets(self) -> Targets:
        return Targets(self.labels, self.task)

    @property
    def has_own_test(self) -> bool:
        """Whether its makers or its user chose a test split, and it was not drawn."""
        return DRAWN not in self.protocol and any(u.label for u in self.split("test"))

    def protocol_without_splits(self) -> str:
        """What still holds if other splits replace its own."""
        return ", ".join(part for part in self.protocol.split(", ") if not ("drawn" in part or "test" in part))

    def blocks(self) -> Iterator[Block]:
        rows = []
        for name in SPLITS:
            split = self.split(name)
            counts = Counter(label for u in split for label in self.targets.names_in(u.label))
            size = sum(map(len, split.dialogues))
            rows.append([name, len(split.dialogues), size, *(counts[label] for label in self.labels)])
        yield Table(f"Corpus {self.corpus}", ["split", "dialogues", "rows", *self.labels], rows)
        if self.protocol:
            yield f"Protocol: {self.protocol}"

    def to_pandas(self) -> pd.DataFrame:
        """A row for each utterance, with its ids, split, speaker, text, label, files and times.

        Each continuous target also has a column of numbers.
        """
        import pandas as pd

        names = [
            "dialogue_id",
            "utterance_id",
            "split",
            "speaker",
            "text",
            "label",
            "audio_path",
            "video_path",
            "start",
            "end",
        ]
        frame = pd.DataFrame(map(attrgetter(*names), self), columns=names)
        if self.task == "continuous":
            own = [f"label_{name}" if name in names else name for name in self.labels]
            frame[own] = self.targets.encode(u.label for u in self)
        return frame

    def split(self, name: str) -> Manifest:
        return replace(self, dialogues=tuple(d for d in self.dialogues if split_of(d) == name))

    def relabelled(self, targets: Targets, renamed: Mapping[str, str]) -> Manifest:
        """With these targets. `renamed` has the new name of each label that is kept."""

        def moved(dialogue: Dialogue) -> Dialogue:
            return Compressed(replace(u, label=self.targets.translate(u.label, targets, renamed)) for u in dialogue)

        return replace(self, labels=targets.names, task=targets.task, dialogues=tuple(map(moved, self.dialogues)))

    def without_test(self) -> Manifest:
        return replace(self, dialogues=tuple(d for d in self.dialogues if split_of(d) != "test"))

    def with_digests(self, media: Sequence[str] = MEDIA, hash_files: HashFiles = hash_here) -> Manifest:
        """Digests of the files as they are now; None for a file that is not there."""
        if not media:
            return self
        starts = range(0, len(self.dialogues), HASHED_AT_A_TIME)
        groups = (_with_digests(self.dialogues[n : n + HASHED_AT_A_TIME], media, hash_files) for n in starts)
        return replace(self, dialogues=tuple(dialogue for group in groups for dialogue in group))

    def with_digests_of(self, other: Manifest) -> Manifest:
        """`other` has the same rows in the same order."""
        if not any(u.audio_digest or u.video_digest for u in other):
            return self
        dialogues = (
            Compressed(
                replace(u, audio_digest=v.audio_digest, video_digest=v.video_digest) for u, v in zip(*pair, strict=True)
            )
            for pair in zip(self.dialogues, other.dialogues, strict=True)
        )
        return replace(self, dialogues=tuple(dialogues))


def _with_digests(dialogues: Sequence[Dialogue], media: Sequence[str], hash_files: HashFiles) -> Iterator[Dialogue]:
    paths = {path for m in media for dialogue in dialogues for u in dialogue if (path := getattr(u, f"{m}_path"))}
    digests = digests_by_path(paths, hash_files)

    def refreshed(u: Utterance) -> Utterance:
        found: dict = {f"{m}_digest": digests.get(getattr(u, f"{m}_path")) for m in media}
        return replace(u, **found)

    fields = attrgetter(*(f"{m}_{name}" for m in media for name in ("path", "digest")))
    return (Compressed(map(refreshed, d)) if any(any(fields(u)) for u in d) else d for d in dialogues)
