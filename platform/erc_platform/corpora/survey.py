"""Looks at a manifest's media for problems."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from erc_platform.corpora.dialogues import Utterance
from erc_platform.corpora.manifest import MEDIA, SPLITS, Manifest
from erc_platform.errors import UserError
from erc_platform.io.locations import located
from erc_platform.io.media import Absent, Segment, Unreadable, duration, require_track

LONG_SECONDS, CUT_SECONDS = 30, 600
"""The default window, and the default limit."""
FAR_SECONDS, FAR_SHARE = 0.5, 0.25
"""A clip is far from its row's length if it differs by more than both."""
FILES_TRIED = 20
SHORT_SECONDS = 0.1


@dataclass(frozen=True)
class Problem:
    kind: str
    utterance: Utterance


def survey(manifest: Manifest) -> Iterator[Problem]:
    """Opens each file's header. Needs `Manifest.with_digests`; a corpus with no media at all is not at fault."""
    has_media = any(u.segment(medium) for u in manifest for medium in MEDIA)
    has_text = any(u.text for u in manifest)
    length_of = cache(duration)
    for utterance in manifest:
        if utterance.note:
            yield Problem("another cut chosen (see the note column)", utterance)
        if has_text and not utterance.text:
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
            yield from (Problem(kind, utterance) for kind in _length_problems(utterance, segment, whole))


def _length_problems(utterance: Utterance, segment: Segment, whole: float) -> Iterator[str]:
    start, end, stated = segment.start or 0, segment.end or whole, utterance.stated_seconds
    if segment.start is None and utterance.start is not None and utterance.end is not None:
        stated = utterance.end - utterance.start
    if 0 < whole <= start:
        yield "starts after its recording ends (masked)"
        return
    if stated is not None and abs(whole - stated) > max(FAR_SECONDS, FAR_SHARE * stated):
        yield "the clip's length is far from the row's times"
    if 0 < whole < end - FAR_SECONDS:
        yield "ends after its recording does"
    if (seconds := min(end, whole) - start) > CUT_SECONDS:
        yield f"over {CUT_SECONDS} s (cut)"
    elif seconds > LONG_SECONDS:
        yield f"over {LONG_SECONDS} s (read in windows)"
    elif 0 < seconds < SHORT_SECONDS:
        yield f"under {SHORT_SECONDS} s (padded)"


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


def require_tracks(manifest: Manifest, medium: str, remedy: str) -> None:
    """Stop if none of a sample of a split's files has that track at its rows' times. It needs their digests."""
    for split in SPLITS:
        starts, faults = defaultdict[str, list[float]](list), []
        for segment in filter(None, (u.segment(medium) for u in manifest.split(split))):
            starts[segment.path].append(segment.start or 0)
        for path in list(starts)[:: len(starts) // FILES_TRIED + 1]:
            try:
                require_track(path, medium, starts[path])
                break
            except (Absent, Unreadable) as error:
                faults.append(f"{path}: {error}")
        else:
            if faults:
                raise UserError(
                    f"{manifest.source}: the {split} split has no {medium} in any file that was tried ({faults[0]}). "
                    f"Check the files and the times, or {remedy}."
                )


def require_text(manifest: Manifest, remedy: str) -> None:
    for split in SPLITS:
        spoken = [bool(u.text.strip()) for u in manifest.split(split)]
        if (empty := spoken.count(False)) > len(spoken) / 2:
            raise UserError(
                f"{manifest.source}: {empty} of {len(spoken)} {split} rows have no text. Fill it in, or {remedy}."
            )
