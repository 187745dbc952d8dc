"""Looks at a manifest's media for problems."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from erc_platform.corpora.dialogues import Utterance
from erc_platform.corpora.manifest import MEDIA, SPLITS, Manifest
from erc_platform.errors import UserError
from erc_platform.locations import located
from erc_platform.media import Unreadable, duration

LONG_SECONDS = 30
SHORT_SECONDS = 0.1


@dataclass(frozen=True)
class Problem:
    kind: str
    utterance: Utterance


def survey(manifest: Manifest) -> Iterator[Problem]:
    """Opens each file's header. Needs `Manifest.with_digests`; a corpus with no media at all is not at fault."""
    has_media = any(u.segment(medium) for u in manifest for medium in MEDIA)
    length_of = cache(duration)
    for utterance in manifest:
        if utterance.note:
            yield Problem("another cut chosen (see the note column)", utterance)
        if not utterance.text:
            yield Problem("no text (masked)", utterance)
        segments = {segment.path: segment for medium in MEDIA if (segment := utterance.segment(medium))}
        if has_media and not segments:
            yield Problem("no clip (masked)", utterance)
        for path, segment in segments.items():
            try:
                whole = length_of(path)
            except Unreadable:
                yield Problem("unreadable clip (masked)", utterance)
                continue
            seconds = (segment.end or whole) - (segment.start or 0)
            if 0 < whole <= (segment.start or 0):
                yield Problem("starts after its recording ends (masked)", utterance)
            elif seconds > LONG_SECONDS:
                yield Problem(f"over {LONG_SECONDS} s (cut at max_seconds)", utterance)
            elif 0 < seconds < SHORT_SECONDS:
                yield Problem(f"under {SHORT_SECONDS} s (padded)", utterance)


def require_media(manifest: Manifest, medium: str) -> None:
    """Stop if most of a split has no file: that is a wrong path, not a gap to mask."""
    for split in SPLITS:
        rows, lacking, example = 0, 0, None
        for path in (getattr(u, f"{medium}_path") for u in manifest.split(split)):
            rows += 1
            if not (path and located(path).is_file()):
                lacking, example = lacking + 1, example or path
        if lacking > rows / 2:
            hints = [f"For one, {example} is missing."] if example else [r for r in manifest.remarks if split in r]
            raise UserError(
                f"{manifest.source}: {lacking} of {rows} {split} rows have no {medium} file. "
                + "".join(f"{hint} " for hint in hints[:1])
                + "Check the path and that the archives unpacked to their end, or use a text-only recipe."
            )
