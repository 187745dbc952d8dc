"""`erc transcribe`: speakers, words, diarisation error, memory and speed, and the emotions that follow from it."""

from __future__ import annotations

import random
import subprocess
import time
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import erc_platform as erc
from benchmarks.conversations import TUNING_VOICES, Spoken, assemble, right_seconds, samples_of, write_wav
from benchmarks.measure import ERC, measured
from erc_platform import console
from erc_platform.hardware.gpu import local_threads
from erc_platform.io.media import SAMPLE_RATE, duration
from erc_platform.pretrained import locate
from erc_platform.transcription.activity import find_speech
from erc_platform.transcription.transcriber import BATCH, WHISPER
from erc_platform.transcription.words import Recogniser, windows

SENTENCES = 3
COLLAR_SECONDS = 0.25
"""On each side of a boundary."""


def transcribed(files: Sequence[Path], folder: Path, *options: object) -> pd.DataFrame:
    out = folder / f"{time.time_ns()}.csv"
    measured([*ERC, "transcribe", *files, "--out", out, "--store", folder / "store", *options])
    return pd.read_csv(out, keep_default_na=False)


def conversations(speech: Path, folder: Path, tuning: bool = False) -> dict[Path, list[Spoken]]:
    everyone = pd.read_csv(speech / "librispeech" / "librispeech.csv").speaker.unique().tolist()
    voices, made = [voice for voice in everyone if (voice in TUNING_VOICES) == tuning], {}
    for count in range(2, 7):
        sound, turns = assemble(speech / "librispeech", random.Random(count).sample(voices, count), SENTENCES, count)
        made[write_wav(folder / f"voices-{count}.wav", sound)] = turns
    return made


def _error_rate(truth: Sequence[str], heard: Sequence[str]) -> float:
    """After Whisper's own normalisation of English."""
    import jiwer
    from transformers import AutoTokenizer

    normalise = AutoTokenizer.from_pretrained(locate({"": WHISPER})[""].path).normalize
    return 100 * jiwer.wer(list(map(normalise, truth)), list(map(normalise, heard)))


def _recogniser() -> Recogniser:
    return Recogniser(locate({"": WHISPER})[""], local_threads())


def speakers(options: Namespace, folder: Path) -> None:
    made = conversations(options.corpora, folder)
    found, rows = dict(list(transcribed(list(made), folder).groupby("dialogue_id"))), []
    for file, truth in made.items():
        right, total = right_seconds(truth, own := found[file.stem])
        rows.append(
            [len({turn.speaker for turn in truth}), own.speaker.nunique(), f"{total:.0f}", f"{right / total:.1%}"]
        )
    console.table("Assembled conversations", ["voices", "found", "seconds", "to the right speaker"], rows)
    said = [" ".join(turn.text for turn in truth) for truth in made.values()]
    console.say(f"Word error rate: {_error_rate(said, [' '.join(found[file.stem].text) for file in made]):.2f}%")


def true_cuts(options: Namespace, folder: Path) -> None:
    made = conversations(options.corpora, folder)
    said = [" ".join(turn.text for turn in truth) for truth in made.values()]
    whisper, files = _recogniser().whisper, {turn.file for truth in made.values() for turn in truth}
    cut = {file: "".join(each.text for each in whisper.transcribe(samples_of(file), "en")[0]) for file in files}
    heard = [" ".join(cut[turn.file] for turn in truth) for truth in made.values()]
    console.say(f"The same Whisper on the true cuts, with a beam of 5: {_error_rate(said, heard):.2f}%")


def diarisation(options: Namespace, folder: Path) -> None:
    from pyannote.core import Annotation, Segment, Timeline
    from pyannote.database.util import load_rttm
    from pyannote.metrics.diarization import DiarizationErrorRate

    rows = []
    for file in sorted((options.corpora / "recordings").glob("*.flac")):
        (truth,) = load_rttm(file.with_suffix(".rttm")).values()
        row, whole = [file.stem, len(truth.labels())], Timeline([Segment(0, duration(str(file)))])
        for given in ([], ["--speakers", len(truth.labels())]):
            transcribed([file], folder, "--out", out := folder / f"{time.time_ns()}.rttm", *given)
            found = next(iter(load_rttm(out).values())) if out.stat().st_size else Annotation()
            parts = DiarizationErrorRate(collar=2 * COLLAR_SECONDS)(truth, found, uem=whole, detailed=True)
            shares = [
                f"{parts[name] / parts['total']:.1%}" for name in ("missed detection", "false alarm", "confusion")
            ]
            narrow = DiarizationErrorRate(collar=COLLAR_SECONDS)(truth, found, uem=whole)
            error = f"{parts['diarization error rate']:.1%}"
            row += [error] if given else [len(found.labels()), error, *shares, f"{narrow:.1%}"]
        rows.append(row)
    header = ["", "voices", "found", "error", "missed", "false", "confused", "half the collar", "with --speakers"]
    console.table("Diarisation error, overlaps included", header, rows)


def speed(options: Namespace, folder: Path) -> None:
    """From the samples to words with times, with the model loaded."""
    from faster_whisper import BatchedInferencePipeline

    recogniser = _recogniser()
    sound = samples_of(list(conversations(options.corpora, folder))[-1])
    seconds = len(sound) / SAMPLE_RATE

    def ours() -> Any:
        found = list(windows(find_speech(lambda a, b: sound[int(a * SAMPLE_RATE) : int(b * SAMPLE_RATE)], seconds)))
        language = None
        for first in range(0, len(found), BATCH):
            _, language = recogniser(found[first : first + BATCH], language)

    def plain(**settings: Any) -> Any:
        return list(recogniser.whisper.transcribe(sound, vad_filter=True, word_timestamps=True, **settings)[0])

    def batched(**settings: Any) -> Any:
        return list(BatchedInferencePipeline(recogniser.whisper).transcribe(sound, word_timestamps=True, **settings)[0])

    costs = {}
    for name, work in {
        "erc": ours,
        "faster-whisper": plain,
        "batched and greedy": lambda: batched(beam_size=1),
    }.items():
        began = time.process_time()
        work()
        costs[name] = time.process_time() - began
    rows = [[name, f"{cost:.1f}", f"{cost / costs['erc']:.2f}"] for name, cost in costs.items()]
    console.table(f"The words of {seconds:.0f} s, on {local_threads()} threads", ["", "CPU-seconds", "/ erc"], rows)


def memory(options: Namespace, folder: Path) -> None:
    sound, rows = samples_of(list(conversations(options.corpora, folder))[-1]), []
    for minutes in (0.1, 6, 60):  # The first converts the model.
        file = write_wav(folder / f"{minutes}.wav", np.resize(sound, int(60 * minutes * SAMPLE_RATE)))
        words = ["--whisper", "openai/whisper-tiny", "--store", folder / "store", "--out", file.with_suffix(".csv")]
        cost = measured([*ERC, "transcribe", file, *words])
        rows.append([minutes, f"{cost.driver:.2f}", pd.read_csv(file.with_suffix(".csv")).speaker.nunique()])
    console.table("Six voices, with whisper-tiny", ["minutes", "peak GB", "speakers found"], rows[1:])


def emotions(options: Namespace, folder: Path) -> None:
    """Each dev and test dialogue is joined into one video. A true turn is paired with the one that it overlaps most."""
    if not options.run:
        console.say("Give --run to compare emotions.")
        return
    corpus, truth = erc.load_corpus(options.data, progress=False), []
    for dialogue in (d for d in corpus.dialogues if d[0].split != "train"):
        clips, name = [u.video_path or "" for u in dialogue], dialogue[0].dialogue_id
        ends = np.cumsum([duration(clip) for clip in clips])
        inputs = [word for clip in clips for word in ("-i", clip)]
        each = (f"[{n}:v]scale=320:180,setsar=1[v{n}];[{n}:a]aformat=s16:16000:mono[a{n}];" for n in range(len(clips)))
        graph = "".join(each) + "".join(f"[v{n}][a{n}]" for n in range(len(clips))) + f"concat={len(clips)}:1:1"
        (folder / "videos").mkdir(exist_ok=True)
        command = ["ffmpeg", "-v", "error", *inputs, "-filter_complex", graph, "-preset", "ultrafast"]
        subprocess.run([*command, folder / "videos" / f"{name}.mp4"], check=True)
        times = zip(dialogue, [0, *ends], ends, strict=False)
        truth += [Spoken(start, end, u.speaker, u.text, Path(name)) for u, start, end in times]
    frame = pd.DataFrame({"dialogue_id": t.file.name, "speaker": t.speaker, "text": t.text} for t in truth)
    wanted = erc.Predictor.load(options.run).predict(frame)["predicted"].to_pylist()
    words = [folder / "videos", "--out", folder / "heard.parquet", "--store", folder / "store"]
    measured([*ERC, "predict", options.run, *words])
    found, paired = dict(list(pd.read_parquet(folder / "heard.parquet").groupby("dialogue_id"))), []
    for turn in truth:
        own = found[turn.file.name]
        overlap = np.minimum(own.end, turn.end) - np.maximum(own.start, turn.start)
        paired.append(own.predicted[overlap.idxmax()] if overlap.max() > 0 else None)
    by_name = {name: [turn for turn in truth if turn.file.name == name] for name in found}
    right, total = np.sum([right_seconds(by_name[name], own) for name, own in found.items()], axis=0)
    said = [" ".join(turn.text for turn in by_name[name]) for name in found]
    agreement = (pd.Series(wanted) == pd.Series(paired)).mean()
    console.say(
        f"{len(found)} videos, {len(truth)} true turns: the same emotion for {agreement:.1%}, "
        f"where the commonest label is {pd.Series(wanted).value_counts(normalize=True).max():.1%}. "
        f"Word error rate {_error_rate(said, [' '.join(own.text) for own in found.values()]):.1f}%, "
        f"and {right / total:.1%} of the speech to the right speaker."
    )


def run(options: Namespace, folder: Path) -> None:
    for part in (speakers, true_cuts, diarisation, speed, memory, emotions):
        if not options.parts or part.__name__ in options.parts:
            part(options, folder)
