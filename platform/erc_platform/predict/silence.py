"""Masks digital silence for the extractors that do not, such as a plug-in's."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from erc_platform.corpora.dialogues import Dialogue, Utterance
from erc_platform.extractors.base import Extractor, Row
from erc_platform.extractors.windows import SILENCE, is_silent
from erc_platform.io.media import Absent, Unreadable, read_audio

CHECKED_SECONDS = (1, 600)
"""The first second settles it for nearly all sounds, so few are decoded whole a second time."""


def mask_silence(extractor: Extractor, dialogues: Sequence[Dialogue], rows: list[list[Row]]) -> list[list[Row]]:
    """Returns the extractor's rows, with those that it computed from silence alone marked as `absent`."""
    reads_only_sound = extractor.decodes == ("audio",) and "text" not in extractor.reads and not extractor.upstream
    if extractor.masks_silence or not reads_only_sound:
        return rows
    return [
        [_checked(utterance, row) for utterance, row in zip(dialogue, dialogue_rows, strict=True)]
        for dialogue, dialogue_rows in zip(dialogues, rows, strict=True)
    ]


def _checked(utterance: Utterance, row: Row) -> Row:
    segment = utterance.segment("audio")
    if row.status != "ok" or segment is None:
        return row
    with suppress(Absent, Unreadable):
        if all(is_silent(read_audio(segment, seconds)) for seconds in CHECKED_SECONDS):
            return Row(status="absent", reason=SILENCE)
    return row
