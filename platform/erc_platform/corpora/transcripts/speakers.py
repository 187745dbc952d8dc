"""Finds who speaks in each cue. Whether `Word:` or `(Word)` is a name depends on the file's habit."""

from __future__ import annotations

import html
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import Literal

from erc_platform.corpora.spelling import commonest, folded, visible
from erc_platform.corpora.transcripts.cues import Cue

VOICE = re.compile(r"<v(?:\.[^\s>]*)?(?:\s+([^>]*))?>", re.IGNORECASE)
ENTITY = re.compile(r"&#?\w+;")
CHANGE = re.compile(r"(?:[-\u2010\u2013\u2014](?![\d-])|>>+)\s*")
"""It opens another speaker's line."""
IN_CAPITALS = r"[A-Z]{2,}(?: [A-Z]+)?: "
CHANGES_WITHIN = {
    "": r"\s(?=>>)",
    CHANGE.pattern: r"(?<=[.?!])\s(?=[-\u2013\u2014] )",
    IN_CAPITALS: rf"(?<=[.?!])\s(?={IN_CAPITALS})",
}
"""By how a line begins, where another speaker may take over within it."""
BRACKETED = re.compile(r"(?:\[([^\]]{0,80})\]|\(((?:[^()]|\([^()]*\)){0,80})\))\s*([:\uff1a])?\s*(.*)")
BEFORE_COLON = re.compile(r'([^:\uff1a"\u201c][^:\uff1a]{0,79}?)\s*(?::(?![\d/)(])|\uff1a)\s*(.*)')
NUMBERED = re.compile(r"(speaker|spk|participant|person)[ _]?(\d+|\?|[a-z])", re.IGNORECASE)
ADDRESS = re.compile(r"\S+@\S+\.\w+|\+?[\d(][\d ()*.-]{6,}")
AFTER_NAME = re.compile(r"\s*[(\[|,/].*|\s[-\u2013].*")
"""Pronouns, a company or a manner of speaking."""
PARTICLE = re.compile("al|and|bin|da|de|del|della|der|di|dos|du|el|ibn|la|le|of|ten|ter|the|van|von|y|zu")
NOT_A_NAME = re.compile(
    "also|answer|applause|attention|but|caution|chapter|cheering|cheers|crosstalk|example|fact|first|hint|important|"
    "inaudible|laughing|laughs|laughter|lesson|listen|look|music|noise|note|now|number|okay|part|ps|question|remember|"
    "rule|second|see|sighs|silence|so|step|subject|third|tip|title|translation|update|warning|well",
    re.IGNORECASE,
)
"""These open lines of speech, or describe a sound."""

Form = Literal["sure", "colon", "bracket", "heading"]
"""`[Name]: text` or a numbered speaker; `Name: text`; `(Name) text`; `(Name)` on a line of its own."""


@dataclass(frozen=True)
class Turn:
    times: tuple[float, float]
    speaker: str | None
    """None until it is known. It is empty for somebody who is not named."""
    text: str


@dataclass(frozen=True)
class _Line:
    cue: int
    opens: bool
    """It is the first of its cue or voice."""
    changes: bool
    voice: str | None
    text: str
    form: Form | None = None
    name: str = ""
    """What may be a name."""
    rest: str = ""


def as_turns(cues: Sequence[Cue]) -> tuple[list[Turn], list[str]]:
    """A cue with several speakers gives each a turn, with the cue's times. Also returns remarks."""
    lines = [line for number, cue in enumerate(cues) for line in _lines(number, cue)]
    if sum(line.form == "colon" for line in lines) > len(cues) / 2:  # A display name may begin with a bracket.
        lines = [_before_colon(line, heads=False) if line.form == "bracket" else line for line in lines]
    names = _names(lines, len(cues))
    turns: list[Turn] = []
    for line in lines:
        named = line.form is not None and folded(line.name) in names
        speaker = line.name if named else line.voice if line.voice is not None else "" if line.changes else None
        if line.opens or line.changes or named:
            # A name or a dash with no words of its own stands for the lines under it.
            bare = turns.pop().speaker if turns and not turns[-1].text else None
            turns.append(Turn((cues[line.cue].start, cues[line.cue].end), bare if speaker is None else speaker, ""))
        turns[-1] = replace(turns[-1], text=f"{turns[-1].text} {line.rest if named else line.text}".strip())
    turns, remarks = _attributed([turn for turn in turns if turn.text])
    passed_over = [line.name for line in lines if line.form == "colon" and line.opens and _is_like_a_name(line.name)]
    if left := [name for name in dict.fromkeys(passed_over) if folded(name) not in names]:
        remarks.append(
            f"{left[0]!r} before a colon was read as speech. If it is a speaker, write [{left[0]}]: instead."
        )
    return turns, remarks


def _lines(number: int, cue: Cue) -> Iterator[_Line]:
    before, *voiced = VOICE.split(re.sub("</v>", "", "\n".join(cue.lines), flags=re.IGNORECASE))
    voices = [(cue.speaker, before), *zip((_unescaped(name or "") for name in voiced[::2]), voiced[1::2], strict=True)]
    for voice, speech in voices:
        rows = [_unescaped(row.replace("[SPEAKER_TURN]", "")) for row in speech.split("\n")]
        for opening, change in CHANGES_WITHIN.items() if voice is None else ():
            rows = [part for row in rows for part in (re.split(change, row) if re.match(opening, row) else [row])]
        rows = list(filter(None, rows))
        for place, row in enumerate(rows):
            mark = CHANGE.match(row)
            line = _Line(number, place == 0, bool(mark), voice, row[mark.end() :] if mark else row)
            yield line if voice is not None else _with_name(line, heads=place + 1 < len(rows))


def _unescaped(text: str) -> str:
    return visible(ENTITY.sub(lambda entity: html.unescape(entity[0]), text))


def _with_name(line: _Line, heads: bool) -> _Line:
    """`heads` if another line follows it in its cue."""
    if match := BRACKETED.fullmatch(line.text):
        name, colon, rest = (match[1] or match[2] or "").strip(), match[3], match[4]
        if colon or NUMBERED.fullmatch(name):
            return replace(line, form="sure", name=name, rest=rest)
        if rest or heads:
            return replace(line, form="bracket" if rest else "heading", name=name, rest=rest)
    return _before_colon(line, heads)


def _before_colon(line: _Line, heads: bool) -> _Line:
    if (match := BEFORE_COLON.fullmatch(line.text)) and (match[2] or heads):
        return replace(line, form="sure" if NUMBERED.fullmatch(match[1]) else "colon", name=match[1], rest=match[2])
    return line


def _is_speech(name: str) -> bool:
    """Such as "Step 2" or "So here is the thing", but not "So Young Kim"."""
    first, *rest = name.split() or [""]
    is_sentence = name.isupper() or all(word.islower() or word.isdecimal() for word in rest)
    return bool(NOT_A_NAME.fullmatch(first.rstrip(","))) and is_sentence


def _is_like_a_name(name: str) -> bool:
    """A few words, none in lower case, or an e-mail address or a telephone number."""
    words = AFTER_NAME.sub("", name).split()
    if ADDRESS.fullmatch(name) or not words:
        return bool(name) and bool(ADDRESS.fullmatch(name))
    if len(words) > 4 or _is_speech(name) or re.search("[?!\u3002\uff0c\uff01\uff1f]", name):
        return False
    return words[0][0].isalpha() and not any(word.islower() and not PARTICLE.fullmatch(word) for word in words)


def _names(lines: Sequence[_Line], cues: int) -> set[str]:
    """The folded forms of those that are speakers' names."""
    candidates = [line for line in lines if line.form]
    names = {folded(line.name) for line in candidates if line.form == "sure"}
    for form in ("colon", "bracket", "heading"):
        own = [line for line in candidates if line.form == form]
        counts = Counter(folded(line.name) for line in own)
        starting = [line for line in own if line.opens or line.changes]
        named = {line.cue for line in starting}
        # In brackets, capitals and lower case describe a sound.
        likely = [x for x in own if _is_like_a_name(x.name) and (form == "colon" or not x.name.isupper())]
        # At a change of speaker, a name in lower case must come back, or be one of several from the first cue on.
        lower = [x for x in starting if form == "colon" and len(x.name.split()) <= 2 and not _is_speech(x.name)]
        if lower and lower[0].cue == 0 and len(named) <= cues / 2:
            more = (line for line in lower if counts[folded(line.name)] > 1 or lower[0].name.islower())
            likely = sorted({*likely, *more}, key=lambda line: line.cue)
        if len(named) > cues / 2 and (form == "colon" or likely or (form == "heading" and len(named) == cues)):
            # Where nearly every cue has one, it is a display name, and people type what they like.
            most_words = 80 if len(named) == cues else 3 if len(named) >= 0.75 * cues or not likely else 0
            chosen = [
                line
                for line in starting
                if form != "bracket"
                and not _is_speech(line.name)
                and (counts[folded(line.name)] > 1 or len(AFTER_NAME.sub("", line.name).split()) <= most_words)
            ]
            chosen += [line for line in likely if line.opens or line.changes or form != "bracket"]
        elif _names_each_change(likely, form):
            chosen = likely
        else:
            chosen = [line for line in likely if line.name.isupper() or line.changes]
        names.update(folded(line.name) for line in chosen)
    return names


def _names_each_change(likely: Sequence[_Line], form: str) -> bool:
    """Brackets need more evidence than a colon, since they also describe sounds."""
    counts = Counter(folded(line.name) for line in likely)
    from_the_start, recur = len(likely) > 1 and likely[0].cue == 0, len(counts) < len(likely)
    return from_the_start or recur if form == "colon" else from_the_start and len(counts) > 1


def _attributed(turns: list[Turn]) -> tuple[list[Turn], list[str]]:
    """A turn that names nobody goes on with the last speaker, unless the file names even those who go on."""
    spellings = commonest(turn.speaker for turn in turns if turn.speaker)
    if not spellings:
        return turns, []
    given = [None if turn.speaker is None else spellings.get(folded(turn.speaker), "") for turn in turns]
    repeated = any(earlier and earlier == later for earlier, later in pairwise(given))
    longest_silence = max((len(list(run)) for name, run in groupby(given) if name is None), default=0)
    names_all = repeated and given.count(None) < len(given) / 4 and longest_silence == 1
    attributed, last = [], ""
    for turn, speaker in zip(turns, given, strict=True):
        last = speaker if speaker is not None else "" if names_all else last
        attributed.append(replace(turn, speaker=last))
    carried = sum(speaker is None and bool(turn.speaker) for turn, speaker in zip(attributed, given, strict=True))
    unknown = sum(not turn.speaker for turn in attributed)
    remarks = [f"The speakers are {'; '.join(dict.fromkeys(turn.speaker for turn in attributed if turn.speaker))}."]
    remarks += [f"{carried} of {len(turns)} turns name nobody, and went to the speaker before."] * bool(carried)
    remarks += [f"{unknown} of {len(turns)} turns are by somebody who is not named."] * bool(unknown)
    return attributed, remarks
