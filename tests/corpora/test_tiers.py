"""TextGrid and RTTM, as praatio and pyannote write them."""

import json

import pytest
from praatio import textgrid
from pyannote.core import Annotation, Segment

from erc_platform.corpora.transcripts import find_subtitles, read_transcript
from erc_platform.errors import UserError

SAID = [("Ann Lee", 'She said "no".', 0.5, 2.0), ("Bjørn", "Why: not?", 1.5, 3.25), ("Ann Lee", "<3", 4.0, 5.0)]


def turns(path):
    return [(u.speaker, u.text, u.start, u.end) for u in read_transcript(path)]


def write_grid(path, tiers, form="long_textgrid"):
    grid = textgrid.Textgrid()
    for name, entries in tiers.items():
        grid.addTier(textgrid.IntervalTier(name, entries, 0, 6))
    grid.addTier(textgrid.PointTier("beeps", [(1.0, "beep")], 0, 6))
    grid.save(str(path), form, includeBlankSpaces=True)
    return path


@pytest.mark.parametrize("form", ["long_textgrid", "short_textgrid"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_each_tier_is_a_speaker(form, encoding, tmp_path):
    tiers = {name: [(a, b, text) for who, text, a, b in SAID if who == name] for name, *_ in SAID}
    path = write_grid(tmp_path / "talk.TextGrid", tiers | {"Bjørn - emotion": [(1.5, 3.25, "anger")]}, form)
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert turns(path) == SAID


def test_an_aligners_words_are_joined_and_its_phones_passed_over(tmp_path):
    words = [(0.5, 1.0, "good"), (1.0, 1.1, "sp"), (1.1, 1.5, "morning"), (3.0, 3.5, "yes")]
    path = write_grid(tmp_path / "a.TextGrid", {"Ann - words": words, "Ann - phones": [(0.5, 0.6, "G")]})
    assert turns(path) == [("Ann", "good morning", 0.5, 1.5), ("Ann", "yes", 3.0, 3.5)]
    path.write_text(path.read_text().partition("intervals [4]")[0])
    with pytest.raises(UserError, match="intervals, and has fewer"):
        turns(path)


def test_rttm_gives_turns_without_words_for_the_recording_of_its_name(tmp_path):
    with (path := tmp_path / "talk.rttm").open("w") as file:
        for name in ("other", "talk"):
            annotation = Annotation(name)
            for speaker, _, start, end in SAID[name == "other" :]:
                annotation[Segment(start, end)] = speaker[0]
            annotation.write_rttm(file)
    assert turns(path) == [(speaker[0], "", start, end) for speaker, _, start, end in SAID]
    with pytest.raises(UserError, match="covers 2 recordings, and none of them is called third"):
        read_transcript(path, tmp_path / "third.wav")
    path.write_text("SPEAKER talk 1 0.5 1.0 <NA> <NA> A\nSPEAKER talk 1 soon 1.0 <NA> <NA> A")
    with pytest.raises(UserError, match="line 2"):
        turns(path)


def test_the_fullest_transcript_beside_a_recording_is_taken(tmp_path):
    (tmp_path / "talk.json").write_text('{"camera": "front"}')
    assert find_subtitles(tmp_path / "talk.wav") is None
    for name in ("talk.rttm", "talk.json", "talk.TextGrid", "talk.srt"):
        (tmp_path / name).write_text(json.dumps({"segments": []}))
        assert find_subtitles(tmp_path / "talk.wav").name == name
