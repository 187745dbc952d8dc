"""Every command and its Python call, on a small and a large input, beside a floor.

The text models are tiny, so the times are the platform's own. A floor is a process that imports the libraries that the
work needs and reads its input. For `faces` it also decodes and detects, and for `transcribe` it runs faster-whisper.
"""

from __future__ import annotations

import json
import time
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd

import erc_platform as erc
from benchmarks import floors
from benchmarks.contenders import last_rows
from benchmarks.conversations import assemble, write_wav
from benchmarks.measure import CORES, ERC, as_command, measured
from benchmarks.serving import served
from benchmarks.tiny_models import TINY_CLASSIFIER, tiny_text
from erc_platform import console
from erc_platform.corpora.manifest import SPLITS
from erc_platform.corpora.manifest_file import write_manifest

RECIPE, WHISPER = "m2er-text-small", "openai/whisper-tiny"
ENCODER = ("torch", "transformers.models.roberta.modeling_roberta")
OPTIMISER = ("torch", "torch._dynamo")
"""torch's optimisers import the second."""


@dataclass(frozen=True)
class Job:
    command: str
    subject: str
    options: dict[str, Any]
    """By the Python call's names."""
    floor: list[object]
    settings: list[str] = field(default_factory=list)

    @property
    def title(self) -> str:
        return "folds" if "folds" in self.options else self.command

    def words(self) -> list[object]:
        if self.command == "predict":
            return ["predict", self.subject, self.options["corpus"], "--out", self.options["out"]]
        named = (("--data" if name == "corpus" else f"--{name}", value) for name, value in self.options.items())
        kind = ["csv"] * (self.command == "prepare")
        return [self.command, *kind, self.subject, *(word for pair in named for word in pair), *self.settings]

    def call(self) -> None:
        if self.command == "predict":
            erc.Predictor.load(self.subject).predict(self.options["corpus"])
        else:
            settings = {"overrides": self.settings} if self.settings else {}
            quiet = {} if self.command == "prepare" else {"progress": False}
            getattr(erc, self.command)(self.subject, **self.options, **settings, **quiet)


def _write_inputs(options: Namespace, folder: Path, large: bool) -> str:
    """Returns their sizes in words."""
    corpus = erc.load_corpus(options.corpora / ("dailydialog" if large else "emorynlp"), progress=False)
    parts = [corpus.split(split) if large else last_rows(corpus.split(split), 100) for split in SPLITS]
    table = pd.concat([part.to_pandas() for part in parts])[["dialogue_id", "split", "speaker", "text", "label"]]
    folder.mkdir()
    table.to_csv(folder / "text.csv", index=False)
    meld = erc.load_corpus(options.data, progress=False).split("test")
    clips = meld if large else replace(meld, dialogues=(meld.dialogues[0][:4],))
    write_manifest(clips, folder / "clips.parquet")
    voices = pd.read_csv(options.corpora / "librispeech" / "librispeech.csv").speaker.unique()[-3:]
    samples, turns = assemble(options.corpora / "librispeech", voices.tolist(), 15 if large else 1, seed=0)
    write_wav(folder / "talk.wav", samples)
    return f"{len(table):,} rows, {len(list(clips))} clips and {turns[-1].end:.0f} s of speech"


def _jobs(inputs: Path, here: Path) -> Iterator[Job]:
    """Each may need what those before it wrote."""
    text, clips, talk = (str(inputs / name) for name in ("text.csv", "clips.parquet", "talk.wav"))
    encoder = json.loads((inputs.parent / "encoder.json").read_text())
    settings, run = [*encoder, *TINY_CLASSIFIER, "train.epochs=1", "compute.gpus=0"], str(here / "run")
    stored = {"corpus": text, "store": here / "store"}
    encoding, training = as_command(floors.read, text, *ENCODER), as_command(floors.read, text, *OPTIMISER)
    yield Job("prepare", text, {"out": here / "text.parquet"}, as_command(floors.read, text))
    yield Job("extract", RECIPE, stored, encoding, settings)
    sheet = {"corpus": clips, "store": here / "store", "out": here / "faces.html"}
    yield Job("faces", "ssean-small", sheet, as_command(floors.detect, clips), ["compute.gpus=0"])
    yield Job("finetune", RECIPE, stored, encoding, [*settings, "finetune.text.epochs=1"])
    yield Job("train", RECIPE, {**stored, "out": run}, training, settings)
    yield Job("train", RECIPE, {**stored, "out": here / "folds", "folds": 3}, training, settings)
    yield Job("tune", RECIPE, {**stored, "out": here / "sweep", "trials": 4, "seeds": 1}, training, settings)
    yield Job(
        "study", str(inputs.parent / "study.yaml"), {**stored, "out": here / "study", "seeds": 2}, training, settings
    )
    yield Job("report", str(here / "study"), {"out": here / "report.html"}, as_command(floors.read, text))
    yield Job("evaluate", run, {"corpus": text, "out": here / "scores"}, encoding)
    heard = {"out": here / "talk.csv", "whisper": WHISPER, "store": here / "store"}
    yield Job("transcribe", talk, heard, as_command(floors.transcribe, talk, WHISPER))
    yield Job("predict", run, {"corpus": text, "out": here / "labelled.csv"}, encoding)


def in_python(inputs: str, here: str, *titles: str) -> None:
    """As in a notebook, where the libraries are imported already. Prints each call's seconds."""
    for name in (*ENCODER, *OPTIMISER):
        import_module(name)
    seconds = {}
    for job in (job for job in _jobs(Path(inputs), Path(here)) if not titles or job.title in titles):
        began = time.perf_counter()
        job.call()
        seconds[job.title] = time.perf_counter() - began
    print(json.dumps(seconds))


def _times(inputs: Path, titles: list[str], python: bool) -> dict[str, list[str]]:
    """By command: its seconds, the call's, the floor's, and the first over the last."""
    called = json.loads(measured(as_command(in_python, inputs, inputs / "python", *titles)).output) if python else {}
    seconds, floor_seconds = {}, dict[str, float]()
    for job in (job for job in _jobs(inputs, inputs / "command") if not titles or job.title in titles):
        floor_seconds[str(job.floor)] = floor_seconds.get(str(job.floor)) or measured(job.floor).seconds
        seconds[job.title] = measured([*ERC, *job.words()]).seconds, floor_seconds[str(job.floor)]
    if not titles or "serve" in titles:
        turns = pd.read_csv(inputs / "text.csv", usecols=["speaker", "text"], dtype=str).dropna()[::100]
        bodies, began = [{"utterances": [turn]} for turn in turns.to_dict("records")], time.perf_counter()
        served([*ERC, "serve", inputs / "command" / "run", "--port"], bodies, warm_up=0)
        own = time.perf_counter() - began
        seconds["serve"] = own, measured(as_command(floors.read, inputs / "text.csv", *ENCODER, "fastapi")).seconds
    return {
        title: [f"{own:.1f}", f"{called[title]:.1f}" if title in called else "", f"{floor:.1f}", f"{own / floor:.1f}"]
        for title, (own, floor) in seconds.items()
    }


def run(options: Namespace, folder: Path) -> None:
    (folder / "encoder.json").write_text(json.dumps(tiny_text(folder / "encoder")))
    rows = [{"name": name, "recipe": RECIPE, "set": {"model.fusion": name}} for name in ("attention", "concat")]
    (folder / "study.yaml").write_text(json.dumps({"title": "Two fusions", "rows": rows}))
    for size in ["small"] if options.quick else ["small", "large"]:
        about = _write_inputs(options, folder / size, size == "large")
        times = _times(folder / size, options.parts or [], python=not options.quick)
        header = ["", "command, s", "Python call, s", "floor, s", "command / floor"]
        console.table(f"On {about}, on {CORES} cores", header, [[title, *own] for title, own in times.items()])
