"""IEMOCAP (Busso et al., 2008): 151 dialogues between pairs of actors, in five sessions.

An utterance's sound is its own file. Its picture is the speaker's half of the dialogue's split-screen video.
Utterances whose label is not one of the task's are left out, as in the papers. The continuous task has all
of them, with the raters' mean valence, arousal and dominance from 1 to 5.
"""

from __future__ import annotations

import re
from collections import Counter

from erc_platform.corpora.dialogues import Utterance, group_dialogues
from erc_platform.corpora.manifest import Manifest
from erc_platform.corpora.splits import draw_by_id
from erc_platform.corpora.targets import SEPARATOR, checked_task
from erc_platform.corpora.text_file import read_text
from erc_platform.errors import UserError
from erc_platform.io.locations import Location

TASKS = {
    6: {"hap": "happy", "sad": "sad", "neu": "neutral", "ang": "angry", "exc": "excited", "fru": "frustrated"},
    4: {"hap": "happy", "exc": "happy", "sad": "sad", "neu": "neutral", "ang": "angry"},
}
SESSIONS = range(1, 6)
DEV_SHARE = 0.1
LEFT, RIGHT = [0.0, 0.0, 0.5, 1.0], [0.5, 0.0, 1.0, 1.0]
LABEL_LINE = re.compile(r"^\[([\d.]+) - ([\d.]+)\]\s+(Ses\d\d[FM]_\w+_([FM])\d+)\s+(\w+)(.*)", re.MULTILINE)
RATINGS = re.compile(r"\s*\[(\d(?:\.\d*)?),\s*(\d(?:\.\d*)?),\s*(\d(?:\.\d*)?)\]")
DIMENSIONS = ("valence", "arousal", "dominance")
TRANSCRIPT_LINE = re.compile(r"^(Ses\w+) \[[\d.]+-[\d.]+\]:(.*)", re.MULTILINE)


def read_iemocap(
    path: Location, classes: int = 6, test_session: int = 5, seed: int = 0, task: str = "classes"
) -> Manifest:
    """Dev is a tenth of the other sessions' dialogues, drawn with `seed`."""
    kind = checked_task(task, "IEMOCAP", ("classes", "continuous"))
    if classes not in TASKS:
        raise UserError(f"--classes is {classes}, but IEMOCAP's tasks have 6 or 4.")
    if test_session not in SESSIONS:
        raise UserError(f"--test-session is {test_session}, but IEMOCAP's sessions are 1 to 5.")
    root = next((f.parent for f in (*path.glob("Session1"), *path.glob("*/Session1"))), path).resolve()
    files = {
        session: sorted(root.glob(f"Session{session}/dialog/EmoEvaluation/Ses*.txt"), key=str) for session in SESSIONS
    }
    if empty := [session for session in SESSIONS if not files[session]]:
        raise UserError(
            f"{root} has no Session{empty[0]}/dialog/EmoEvaluation with label files. "
            "Give the unpacked IEMOCAP_full_release folder, with all five sessions."
        )
    others = [file.stem for session in SESSIONS if session != test_session for file in files[session]]
    splits = draw_by_id(others, {"dev": DEV_SHARE}, seed)
    utterances = [
        utterance
        for session in SESSIONS
        for file in files[session]
        for utterance in _read_dialogue(
            file, splits.get(file.stem, "test"), session, TASKS[classes] if kind == "classes" else None
        )
    ]
    # The papers' figures are for one protocol, and a study quotes them by the corpus's name.
    corpus = "iemocap" if (classes, test_session) == (6, 5) else f"iemocap-{classes}-classes-session-{test_session}"
    protocol = f"session {test_session} as test, dev drawn from the others with seed {seed}"
    labels = tuple(dict.fromkeys(TASKS[classes].values()))
    if kind == "continuous":
        corpus, labels = f"iemocap-continuous-session-{test_session}", DIMENSIONS
    return Manifest(str(path), corpus, labels, group_dialogues(utterances), protocol=protocol, task=kind)


def _read_dialogue(file: Location, split: str, number: int, labels: dict[str, str] | None) -> list[Utterance]:
    """Without `labels`, every utterance has its ratings."""
    name, session = file.stem, file.parent.parent.parent
    transcript = session / "dialog" / "transcriptions" / file.name
    texts = dict(TRANSCRIPT_LINE.findall(read_text(transcript).content))
    if not (lines := sorted(LABEL_LINE.findall(read_text(file).content), key=lambda line: (float(line[0]), line[2]))):
        raise UserError(f"{file} has no label line. Unpack IEMOCAP again.")
    if twice := [key for key, count in Counter(line[2] for line in lines).items() if count > 1]:
        raise UserError(f"{file} labels {twice[0]} twice. Keep one.")
    video = session / "dialog" / "avi" / "DivX" / f"{name}.avi"
    utterances: list[Utterance] = []
    for start, end, key, actor, label, rest in lines:
        if labels and label not in labels:
            continue
        ratings = RATINGS.match(rest)
        if not (labels or ratings):
            raise UserError(f"{file} has no valence, arousal and dominance for {key}. Unpack IEMOCAP again.")
        if key not in texts:
            raise UserError(f"{transcript} has no line for {key}. Unpack IEMOCAP again.")
        audio = session / "sentences" / "wav" / name / f"{key}.wav"
        utterances.append(
            Utterance(
                split=split,
                dialogue_id=name,
                utterance_id=key,
                turn=len(utterances),
                speaker=name[:5] + actor,
                text=texts[key].strip(),
                label=SEPARATOR.join(ratings.groups()) if ratings and not labels else (labels or {})[label],
                audio_path=str(audio) if audio.is_file() else None,
                video_path=str(video) if video.is_file() else None,
                start=float(start),
                end=float(end),
                audio_is_cut=True,
                region=LEFT if actor == name[5] else RIGHT,
                extra={"session": str(number)},
            )
        )
    return utterances
