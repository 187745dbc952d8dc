"""Transcripts that are laid out by speaker: Praat's TextGrid, and RTTM, which has no words."""

from __future__ import annotations

import re
from collections import defaultdict

from erc_platform.corpora.text_file import plain
from erc_platform.corpora.times import seconds
from erc_platform.corpora.transcripts.speakers import Turn
from erc_platform.errors import UserError
from erc_platform.io.locations import Location

KIND = re.compile(
    r"(?:^|\s*[-_@ ]\s*)(words?|phones?|phonemes?|syllables?|utterances?|sentences?|transcript(?:ion)?|text|"
    r"emotions?|labels?|notes?|comments?|tones?|translation)$",
    re.IGNORECASE,
)
"""Ends a tier's name, after the speaker's, as in "Ann - words"."""
SPEECH = ("utterance", "sentence", "transcript", "transcription", "text", "", "word")
"""The kinds of tier that hold what was said, the best first."""
SILENCE = re.compile(r"<?(sil|sp|spn|eps|p:)>?|_|#", re.IGNORECASE)
WORD_PAUSE_SECONDS = 0.4


def parse_textgrid(path: Location, content: str) -> tuple[list[Turn], list[str]]:
    """Each interval tier is a speaker's. Of several tiers of one speaker, it takes that with the longest units."""
    from praatio.utilities.errors import PraatioException
    from praatio.utilities.textgrid_io import parseTextgridStr

    try:
        tiers = [tier for tier in parseTextgridStr(content.strip() + "\n")["tiers"] if tier["class"] == "IntervalTier"]
        entries = [[(float(a), float(b), " ".join(text.split())) for a, b, text in tier["entries"]] for tier in tiers]
    except (PraatioException, ValueError, LookupError, AttributeError, TypeError) as error:
        raise UserError(f"{path} is not a whole TextGrid. In Praat, choose Save as text file.") from error
    if (stated := sum(map(int, re.findall(r"intervals: size = (\d+)", content)))) > content.count("intervals ["):
        raise UserError(f"{path} states {stated} intervals, and has fewer. Save it again from Praat.")
    kinds: dict[str, dict[str, list]] = defaultdict(dict)
    for tier, own in zip(tiers, entries, strict=True):
        match = KIND.search(name := tier["name"].strip())
        speaker, kind = (name[: match.start()], match[1].lower().removesuffix("s")) if match else (name, "")
        kinds[speaker].setdefault(kind, []).extend(own)
    turns: list[Turn] = []
    for speaker, by_kind in kinds.items():
        chosen, begun = next((kind for kind in SPEECH if kind in by_kind), None), len(turns)
        for start, end, text in by_kind[chosen] if chosen is not None else ():
            if not text or SILENCE.fullmatch(text):
                continue
            if chosen == "word" and turns[begun:] and start - turns[-1].times[1] < WORD_PAUSE_SECONDS:
                start, text = turns[-1].times[0], f"{turns.pop().text} {text}"
            turns.append(Turn((start, end), speaker, text))
    names = "; ".join(dict.fromkeys(turn.speaker for turn in turns if turn.speaker))
    return sorted(turns, key=lambda turn: turn.times), [f"The speakers, from its tiers, are {names}."] * bool(names)


def parse_rttm(path: Location, content: str, recording: str) -> list[Turn]:
    """A file that covers several recordings gives the lines of the one with this name."""
    by_recording = defaultdict(list)
    for number, line in enumerate(content.split("\n"), start=1):
        if (fields := line.split()) and fields[0].upper() == "SPEAKER":
            start, length = map(seconds, fields[3:5]) if len(fields) > 7 else (None, None)
            if start is None or length is None:
                raise UserError(f"{path}, line {number}: it needs a start, a duration and a speaker. Mend it.")
            if length:
                by_recording[fields[1].casefold()].append(Turn((start, round(start + length, 6)), plain(fields[7]), ""))
    if len(by_recording) > 1 and (recording := rttm_name(recording).casefold()) not in by_recording:
        raise UserError(f"{path} covers {len(by_recording)} recordings, and none of them is called {recording}.")
    turns = by_recording[recording] if len(by_recording) > 1 else next(iter(by_recording.values()), [])
    return sorted(turns, key=lambda turn: turn.times)


def rttm_name(name: str) -> str:
    return "_".join(name.split()) or "unnamed"
