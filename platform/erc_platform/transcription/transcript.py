"""What was heard in a recording, as it is stored, and its turns."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from erc_platform.corpora.manifest_file import METADATA_KEY
from erc_platform.corpora.transcripts.speakers import Turn
from erc_platform.errors import UserError, check_format
from erc_platform.io.records import parquet_bytes
from erc_platform.transcription.diarisation import diarise, names
from erc_platform.transcription.phrases import Phrase, ends_sentence

FORMAT_VERSION = 1
PAUSE_SECONDS, LONGEST_SECONDS = 1.5, 30
"""Either ends a turn, even within a sentence."""


@dataclass(frozen=True)
class Transcript:
    """Speakers are found from it in a moment, so another number of them, or other names, need no second hearing."""

    phrases: Sequence[Phrase]
    """In the order of their channels, and then of their times."""
    voices: np.ndarray
    """[phrases, size]"""
    channels: Sequence[int] | None
    """By phrase, if each channel is one speaker's."""
    language: str | None
    has_video: bool

    def to_bytes(self) -> bytes:
        columns = {name: [getattr(phrase, name) for phrase in self.phrases] for name in ("start", "end", "text")}
        channels = pa.array(self.channels) if self.channels else pa.nulls(len(self.phrases), pa.int64())
        table = pa.table({**columns, "channel": channels, "voice": [*self.voices]})
        about = {"format_version": FORMAT_VERSION, "language": self.language, "has_video": self.has_video}
        return parquet_bytes(table.replace_schema_metadata({METADATA_KEY: json.dumps(about)}))

    @classmethod
    def from_bytes(cls, content: bytes, source: str) -> Transcript:
        try:
            table = pq.read_table(pa.BufferReader(content))
        except pa.ArrowInvalid as error:
            raise UserError(f"{source} is damaged. Delete it and rerun: only it is transcribed again.") from error
        about, rows = json.loads(next(iter(table.schema.metadata.values()))), table.drop_columns("voice").to_pylist()
        check_format(about["format_version"], FORMAT_VERSION, source)
        return cls(
            [Phrase(row["start"], row["end"], row["text"]) for row in rows],
            np.array(list(table["voice"].to_numpy()), np.float32),
            None if table["channel"].null_count else table["channel"].to_pylist() or None,
            about["language"],
            about["has_video"],
        )

    def turns(self, speakers: int | None = None, samples: Mapping[str, np.ndarray] | None = None) -> list[Turn]:
        if not self.phrases:
            return []
        seconds = np.array([phrase.end - phrase.start for phrase in self.phrases])
        continues = np.array([False, *map(_continues, self.phrases, self.phrases[1:])])
        labels = np.array(self.channels) if self.channels else diarise(self.voices, seconds, continues, speakers)
        called = names(self.voices, seconds, labels, samples or {})
        return self._joined([called[label] for label in labels])

    def turns_by(self, known: Sequence[Turn]) -> list[Turn]:
        """With the speakers of a transcript that has no words. A phrase goes to the turn that it overlaps most."""
        starts, ends = np.array([turn.times for turn in known]).T
        closest = ((np.minimum(ends, each.end) - np.maximum(starts, each.start)).argmax() for each in self.phrases)
        return self._joined([known[place].speaker for place in closest])

    def _joined(self, speakers: Sequence[str | None]) -> list[Turn]:
        turns: list[Turn] = []
        for place, (phrase, speaker) in enumerate(zip(self.phrases, speakers, strict=True)):
            last = turns[-1] if place and _continues(self.phrases[place - 1], phrase) else None
            if last and last.speaker == speaker and phrase.end - last.times[0] <= LONGEST_SECONDS:
                turns[-1] = Turn((last.times[0], round(phrase.end, 3)), speaker, last.text + phrase.text)
            else:
                turns.append(Turn((round(phrase.start, 3), round(phrase.end, 3)), speaker, phrase.text))
        # Whisper may open a speaker's line with a dash, as subtitles do.
        spoken = (replace(turn, text=turn.text.lstrip(" -\u2013\u2014>").rstrip()) for turn in turns)
        return sorted((turn for turn in spoken if any(map(str.isalnum, turn.text))), key=lambda turn: turn.times)


def _continues(before: Phrase, phrase: Phrase) -> bool:
    return not ends_sentence(before.text) and before.start <= phrase.start < before.end + PAUSE_SECONDS
