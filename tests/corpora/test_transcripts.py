import json

import pytest
import tiny

from erc_platform.corpora.targets import Targets
from erc_platform.corpora.transcripts import find_subtitles, read_transcript
from erc_platform.errors import UserError
from erc_platform.predict.inputs import Reading, read_input

WEBVTT = """WEBVTT - a title

NOTE a comment
over two lines

first
00:01.000 --> 00:02.500 align:start
<v.loud Ann Lee>Tom &amp; <i>Jerry</i>
<00:02.000>again</v>

1:00:03.000 --> 1:00:04.000
<v Ben>&lt;script&gt;</v>
<v Ann Lee>007</v>
"""
SRT = """1
00:00:01,000 --> 00:00:02,500
{\\an8}ANN LEE: Tom & <font color="red">Jerry</font>
again
2
01:00:03,000 --> 01:00:04,000
- BEN: <script>
- ANN LEE: 007
"""
EXPECTED = [(1, 2.5, "ann lee", "Tom & Jerry again"), (3603, 3604, "ben", "<script>"), (3603, 3604, "ann lee", "007")]


def turns(path, content, encoding="utf-8", newline="\n"):
    path.write_text(content, encoding=encoding, newline=newline)
    return [(u.start, u.end, u.speaker.lower(), u.text) for u in read_transcript(path)]


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")])
@pytest.mark.parametrize(("name", "content"), [("a.vtt", WEBVTT), ("a.SRT", SRT)], ids=["vtt", "srt"])
def test_cues_become_turns(tmp_path, name, content, encoding, newline):
    assert turns(tmp_path / name, content, encoding, newline) == EXPECTED


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["Ann: Hi.", "Ben: Note: no.", "Well."], [("ann", "Hi."), ("ben", "Note: no."), ("ben", "Well.")]),
        (["Listen: no.", "At 10:30.", "-5 degrees"], [("", "Listen: no."), ("", "At 10:30."), ("", "-5 degrees")]),
    ],
)
def test_a_word_before_a_colon_is_a_speaker_only_if_that_is_the_files_habit(tmp_path, lines, expected):
    content = "".join(f"{n}\n00:00:0{n},000 --> 00:00:0{n},500\n{line}\n\n" for n, line in enumerate(lines))
    assert [turn[2:] for turn in turns(tmp_path / "a.srt", content)] == expected


@pytest.mark.parametrize(
    ("content", "message"), [("WEBVTT\n", "no cue with text"), ("1\n00:05,0 --> 00:04,0\nx", "line 2: .* a later end")]
)
def test_broken_subtitles_are_refused(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        turns(tmp_path / "a.srt", content)


def test_a_terminals_colours_are_not_speech(tmp_path):
    coloured = "\n".join(f"\x1b[1;32m{line}\x1b[0m" for line in WEBVTT.split("\n"))
    assert turns(tmp_path / "a.vtt", coloured) == EXPECTED


def test_subtitles_are_found_beside_their_recording(tmp_path):
    for name in ("Talk.en.VTT", "talk2.srt"):
        (tmp_path / name).touch()
    assert find_subtitles(tmp_path / "talk.mp4").name == "Talk.en.VTT"
    (tmp_path / "talk.de.srt").touch()
    with pytest.raises(UserError, match="Choose one with --subtitles"):
        find_subtitles(tmp_path / "talk.mp4")


@pytest.mark.parametrize("name", ["ep1.5.srt", "ep1.part2.srt", "ep1.bonus.en.vtt", "ep1.new.srt"])
def test_another_recordings_subtitles_are_never_taken(tmp_path, name):
    for file in (name, "ep1.mp4", "ep1.new.mp4"):
        (tmp_path / file).touch()
    assert find_subtitles(tmp_path / "ep1.mp4") is None
    for own in ("ep1.srt", "ep1.mp4.srt", "ep1.pt-BR.sdh.vtt", "ep1.transcript.vtt"):
        (tmp_path / own).touch()
        assert find_subtitles(tmp_path / "ep1.mp4").name == own
        (tmp_path / own).unlink()


def test_a_run_that_reads_text_names_the_subtitles_that_a_recording_lacks(tmp_path, monkeypatch):
    monkeypatch.setattr("erc_platform.predict.inputs.is_installed", lambda: False)
    with pytest.raises(UserError, match=r"has no ep1\.vtt or ep1\.srt.*\[transcribe\]"):
        read_input(tiny.write_tone(tmp_path / "ep1.wav", 300, 0.1), Targets(()), True, Reading())


def srt(*cues):
    """Each lasts a second, and the next follows at once."""
    return "".join(f"{n + 1}\n00:00:{n:02},000 --> 00:00:{n + 1:02},000\n{cue}\n\n" for n, cue in enumerate(cues))


DISPLAY_NAMES = [
    "Mia (she/her)",
    "li.wei@example.org",
    "+44 20 7946 0018",
    "(555) 010-4477",
    "प्रिया शर्मा",
    "sam’s iPad",
    "Jo | Acme, Inc.",
    "محمد",
    "Room 4.2",
    "[Acme] Kim",
    'Al "Bo" Day',
]
SPOKEN = {
    "Zoom": ([f"{name}: Yes: it is." for name in DISPLAY_NAMES], [f"{name}>Yes: it is." for name in DISPLAY_NAMES]),
    "Zoom, with somebody unknown": (
        ["Mia: A.", "Mia: B.", "Who is it?", "li: C.", "Mia: D."],
        ["Mia>A.", "Mia>B.", ">Who is it?", "li>C.", "Mia>D."],
    ),
    "Zoom, with a colon in speech": (
        ["Mia: A.", "Mia: B.", "So here is the thing: no.", "li: C.", "Mia: D."],
        ["Mia>A.", "Mia>B.", ">So here is the thing: no.", "li>C.", "Mia>D."],
    ),
    "a podcast": (
        ["[Music]", "Mia Roth: One", "thing: two", "Note: three", "Jo: Four", "five", "six", "Mia Roth: Seven"],
        [
            ">[Music]",
            "Mia Roth>One",
            "Mia Roth>thing: two",
            "Mia Roth>Note: three",
            "Jo>Four",
            "Jo>five",
            "Jo>six",
            "Mia Roth>Seven",
        ],
    ),
    "a podcast in lower case": (
        ["mia: One", "two", "three", "jo: Four", "five"],
        ["mia>One", "mia>two", "mia>three", "jo>Four", "jo>five"],
    ),
    "a talk": (
        ["One", "(Sings) Two", "three", "four", "(Sings) Five"],
        [">One", ">(Sings) Two", ">three", ">four", ">(Sings) Five"],
    ),
    "brackets at each change": (
        ["[Mia] One", "two", "three", "[Jo] Four"],
        ["Mia>One", "Mia>two", "Mia>three", "Jo>Four"],
    ),
    "Meet": (
        ["(Mia Roth)\nOne\ntwo", "(jo (Acme))\nThree\n-\n(Mia Roth)\nFour", "()\nFive"],
        ["Mia Roth>One two", "jo (Acme)>Three", "Mia Roth>Four", ">Five"],
    ),
    "Meet, where one goes on": (["(Mia)\nOne", "(Mia)\nTwo", "(Mia)\nThree"], ["Mia>One", "Mia>Two", "Mia>Three"]),
    "whisper.cpp": (
        ["(speaker 1) One", "(laughs) Two", "(speaker ?) Three"],
        ["speaker 1>One", "speaker 1>(laughs) Two", "speaker ?>Three"],
    ),
    "sounds": (
        ["(laughs) One", "[DOOR SLAMS] Two", "[Music] Three"],
        [">(laughs) One", ">[DOOR SLAMS] Two", ">[Music] Three"],
    ),
    "two in a cue": (
        ["MIA: One\ntwo\nJO: Three", "MIA: Four. JO: Five.", "Mia: Six. FYI: seven."],
        ["MIA>One two", "JO>Three", "MIA>Four.", "JO>Five.", "MIA>Six. FYI: seven."],
    ),
    "a change with no name": (
        ["&gt;&gt; MIA: One &gt;&gt; Two", "three", "- MIA: Four. - Five."],
        ["MIA>One", ">Two", ">three", "MIA>Four.", ">Five."],
    ),
    "a name on its own line": (["Mia:\nOne", "Jo:\nTwo"], ["Mia>One", "Jo>Two"]),
    "full-width colons": (["田中：はい", "そうです", "鈴木：いいえ"], ["田中>はい", "田中>そうです", "鈴木>いいえ"]),
    "right to left": (["\u202bדנה: שלום\u202c", "\u200fיוסי: היי"], ["דנה>שלום", "יוסי>היי"]),
    "times and links": (["At 10:30 we go", "See https://example.org"], [">At 10:30 we go", ">See https://example.org"]),
    "true repeats": (["No.", "No.", "<i>No.</i>", "42"], [">No.", ">No.", ">No.", ">42"]),
}


@pytest.mark.parametrize(("cues", "expected"), SPOKEN.values(), ids=SPOKEN)
def test_each_turn_has_its_own_speaker(tmp_path, cues, expected):
    (tmp_path / "a.srt").write_text(srt(*cues), encoding="utf-8")
    assert [f"{u.speaker}>{u.text}" for u in read_transcript(tmp_path / "a.srt")] == expected


def test_a_turn_that_goes_to_the_speaker_before_is_counted(tmp_path):
    (tmp_path / "a.srt").write_text(srt("MIA: One", "two", "three"))
    assert "2 of 3 turns name nobody, and went to the speaker before." in read_transcript(tmp_path / "a.srt").remarks


REPEATED = {
    "rolling": (
        ["go on", "go on", "go on\ngo on", "go on", "go on\nplease"],
        [(0, 2, "go on"), (2, 4, "go on"), (4, 5, "please")],
    ),
    "three rolling lines": (["a", "a\nb", "a\nb\nc", "b\nc\nd"], [(n, n + 1, text) for n, text in enumerate("abcd")]),
    "highlighted": (
        ["<u>Go</u> on", "Go on", "Go <u>on</u>", "<u>Go</u> on", "Go <u>on</u>"],
        [(0, 3, "Go on"), (3, 5, "Go on")],
    ),
    "coloured": (['<font color="#0f0">Go</font> on', 'Go <font color="#0f0">on</font>'], [(0, 2, "Go on")]),
    "growing": (["Go", "Go on", "Go on then", "No"], [(0, 3, "Go on then"), (3, 4, "No")]),
}


@pytest.mark.parametrize(("cues", "expected"), REPEATED.values(), ids=REPEATED)
def test_words_that_captions_repeat_are_said_once(tmp_path, cues, expected):
    assert [(start, end, text) for start, end, _, text in turns(tmp_path / "a.srt", srt(*cues))] == expected


PLAIN = "1\n00:00:01,040 --> 00:00:02,500\nANN: One\n\n2\n00:00:03,007 --> 00:00:04,000\nBEN: 2\n"
SEGMENTS = [(1.04, 2.5, "ann", "One"), (3.007, 4, "ben", "2")]
LAYOUTS = {
    "short arrow.srt": PLAIN.replace("7 -->", "7 ->"),
    "empty line under the times.srt": PLAIN.replace("0\nBEN", "0\n\nBEN"),
    "double spaced.srt": PLAIN.replace("\n", "\n\n"),
    "twice.srt": f"{PLAIN}\n{PLAIN}",
    "teams.vtt": "WEBVTT\n\nab-1\n0:0:1.40 --> 0:0:2.500\n<v Ann>One</v>\n\nab-2\n0:0:3.7 --> 0:0:4.0\n<v Ben>2</v>\n",
    "printed.vtt": "[00:01.040 --> 00:02.500]  ANN: One\n[00:03.007 --> 00:04.000]  BEN: 2\n",
    "youtube.sbv": "0:00:01.040,0:00:02.500\nANN: One\n\n0:00:03.007,0:00:04.000\nBEN: 2\n",
    "whisper.json": json.dumps(
        {"segments": [dict(zip(("start", "end", "speaker", "text"), s, strict=True)) for s in SEGMENTS]}
    ),
    "podcast.json": json.dumps(
        {"segments": [dict(zip(("startTime", "endTime", "speaker", "body"), s, strict=True)) for s in SEGMENTS]}
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_gives_the_same_turns(tmp_path, name):
    assert turns(tmp_path / name, LAYOUTS[name]) == SEGMENTS


@pytest.mark.parametrize(
    "damaged", ["", "00:00:03,007 00:00:04,000\n", "00:00:03,007 -->\n", "00:0O:03 --> 00:00:04\n", "3 to 4\n"]
)
def test_a_cue_whose_times_are_damaged_is_refused_with_its_line(tmp_path, damaged):
    with pytest.raises(UserError, match=r"line [56]: "):
        turns(tmp_path / "a.srt", PLAIN.replace("00:00:03,007 --> 00:00:04,000\n", damaged))
