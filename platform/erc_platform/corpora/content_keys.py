"""Keys for what a row holds, which stay the same under other ids, labels, file names, letter case and punctuation.

A key is a letter for its kind and then a hash, so a list of keys recognises a corpus without holding its text.
"""

from __future__ import annotations

import hashlib
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from erc_platform.corpora.dialogues import Dialogue, Utterance
from erc_platform.corpora.manifest import MEDIA
from erc_platform.io.digests import digest
from erc_platform.io.media.clip_hashes import clip_hashes
from erc_platform.io.media_files import digests_by_path, sizes_by_path

LONG_LINE, SHORT_LINE, SEGMENT, SOUND = "L", "S", "F", "A"
"""The kinds of key: a line of text, a place in a file, and the acoustic hash of a lone clip."""
EVERYTHING = ("text", *MEDIA)
DISTINCTIVE_LETTERS = 32
"""About eight English words. Unrelated dialogues share shorter lines, such as "Hi!", so those prove nothing."""
LETTERS_IN_A_WIDE_CHARACTER = 3
"""A Chinese, Japanese or Korean character says about as much as three letters."""
MAX_ACOUSTIC_HASHES = 100_000
"""In a corpus with more lone clips, which would take long to decode, only the files' bytes are compared."""


class RowKeys(NamedTuple):
    line: str
    """Empty if the row has no text, or its text is not compared."""
    letters: int
    media: tuple[str, ...]


DialogueKeys = Sequence[RowKeys]
CorpusKeys = Mapping[str, DialogueKeys]
"""By dialogue id."""


class _LettersOnly(dict[int, str]):
    """A table for `str.translate` that drops spaces, punctuation, symbols and accents, and keeps Indic vowel signs."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        is_accent = 0x300 <= code <= 0x36F
        if is_accent or unicodedata.category(character)[0] not in "LMN":
            self[code] = ""
        elif unicodedata.east_asian_width(character) == "W":
            self[code] = character * LETTERS_IN_A_WIDE_CHARACTER
        else:
            self[code] = character
        return self[code]


_LETTERS_ONLY = _LettersOnly()


def line_key(text: str) -> tuple[str, int]:
    """Returns a line's key and its number of letters. A line with no letter, such as an emoji, is taken as it is."""
    letters = unicodedata.normalize("NFKD", text).casefold().translate(_LETTERS_ONLY) or "".join(text.split())
    if not letters:
        return "", 0
    kind = LONG_LINE if len(letters) >= DISTINCTIVE_LETTERS else SHORT_LINE
    return kind + hashlib.sha256(letters.encode(errors="replace")).hexdigest()[:12], len(letters)


def content_keys(dialogues: Sequence[Dialogue], modalities: Sequence[str] = EVERYTHING) -> CorpusKeys:
    """Returns keys that can be stored, and compared with those of any other corpus."""
    media = [medium for medium in MEDIA if medium in modalities]
    file_ids = {}
    unhashed = set()
    for medium in media:
        for row in (row for dialogue in dialogues for row in dialogue):
            path, known_digest = getattr(row, f"{medium}_path"), getattr(row, f"{medium}_digest")
            if known_digest:
                file_ids[path] = known_digest
            elif path:
                unhashed.add(path)
    return _keys(dialogues, modalities, file_ids | digests_by_path(unhashed))


def keys_within_corpus(dialogues: Sequence[Dialogue]) -> CorpusKeys:
    """Returns keys for comparing these dialogues with each other. A file of a size that no other has is not hashed."""
    paths = {path for dialogue in dialogues for row in dialogue for path in (row.audio_path, row.video_path) if path}
    sizes = sizes_by_path(paths)
    files_of_size = Counter(sizes.values())
    file_ids = {path: f"{sizes[path]} bytes" if path in sizes else path for path in paths}
    file_ids |= digests_by_path(path for path, size in sizes.items() if files_of_size[size] > 1)
    return _keys(dialogues, EVERYTHING, file_ids)


def all_keys(rows: DialogueKeys) -> list[str]:
    return [key for row in rows for key in (row.line, *row.media) if key]


def is_media_key(key: str) -> bool:
    return key.startswith((SEGMENT, SOUND))


def _keys(dialogues: Sequence[Dialogue], modalities: Sequence[str], file_ids: Mapping[str, str]) -> CorpusKeys:
    media = [medium for medium in MEDIA if medium in modalities]
    sounds = _sound_keys(dialogue[0] for dialogue in dialogues if media and len(dialogue) == 1)
    keys = {}
    for dialogue in dialogues:
        name = dialogue[0].dialogue_id
        rows = []
        for row in dialogue:
            media_keys = (*_segment_keys(row, media, file_ids), *sounds.get(name, ()))
            # Acted corpora have many people read one sentence, so a lone clip is known by its recording alone.
            is_lone_clip = len(dialogue) == 1 and media_keys
            line, letters = line_key(row.text) if "text" in modalities and not is_lone_clip else ("", 0)
            rows.append(RowKeys(line, letters, media_keys))
        keys[name] = rows
    return keys


def _segment_keys(row: Utterance, media: Sequence[str], file_ids: Mapping[str, str]) -> list[str]:
    keys = []
    for medium in media:
        if file_id := file_ids.get(getattr(row, f"{medium}_path")):
            start = 0.0 if medium == "audio" and row.audio_is_cut else float(row.start or 0)
            keys.append(SEGMENT + digest([file_id, round(start, 1)])[:12])
    return list(dict.fromkeys(keys))


def _sound_keys(lone_rows: Iterable[Utterance]) -> dict[str, list[str]]:
    """Returns by dialogue id the acoustic hash of each lone clip that decodes."""
    clips = {}
    for row in lone_rows:
        if row.audio_path:
            start, end = (None, None) if row.audio_is_cut else (row.start, row.end)
            clips[row.dialogue_id] = (row.audio_path, start, end)
    if len(clips) > MAX_ACOUSTIC_HASHES:
        return {}
    hashes = clip_hashes(clips.values())
    return {name: [SOUND + hashes[clip]] for name, clip in clips.items() if clip in hashes}
