import pytest

from erc_platform.corpora.transcripts import find_subtitles, read_transcript
from erc_platform.errors import UserError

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
