"""The arguments that several commands share, and reading them."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import erc_platform as erc
from erc_platform.errors import UserError

if TYPE_CHECKING:
    from erc_platform.corpora.manifest import Manifest

DEFAULT_STORE = "erc-store"
READERS = "meld, iemocap, meisd, emorynlp, dailydialog, csv, folders"

RecipeName = Annotated[str, typer.Argument(metavar="RECIPE", help="A name from `erc recipes`, or a YAML file.")]
RunName = Annotated[str, typer.Argument(help="A run's or a sweep's folder, URI or Hugging Face hub id.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as train.epochs=5.")]
Data = Annotated[
    str, typer.Option(envvar="ERC_DATA", help="The corpus's folder or table, or a manifest; a path or a URI.")
]
StoreUri = Annotated[str, typer.Option("--store", envvar="ERC_STORE", help="The feature store: a folder or a URI.")]
Corpus = Annotated[str | None, typer.Option(help=f"The reader: {READERS}, or a plug-in. [default: by its files]")]
Only = Annotated[list[str] | None, typer.Option(metavar="FEATURE", help="Just these features, and what they read.")]
Limit = Annotated[int | None, typer.Option(min=1, metavar="N", help="Just the first N dialogues.")]
Workers = Annotated[int | None, typer.Option(min=1, metavar="N", help="Data-parallel workers.")]
Columns = Annotated[list[str] | None, typer.Option(metavar="NAME=HEADER", help="A table's own header; may repeat.")]
Encoding = Annotated[str | None, typer.Option(metavar="NAME", help="Of a text file, such as cp1251 or gbk.")]
Task = Annotated[str | None, typer.Option(help="classes, multilabel or continuous. [default: by the labels]")]
Folds = Annotated[str | None, typer.Option(metavar="K|COLUMN", help="Cross-validate; `speaker` leaves out each one.")]
Gallery = Annotated[
    str | None, typer.Option(metavar="FOLDER|run", help="Photos by name, or `run` for the people it was trained on.")
]
Vectors = Annotated[list[str] | None, typer.Option(metavar="NAME=PATH", help="These rows' precomputed vectors.")]
Average = Annotated[
    bool, typer.Option("--average", help="Average the folder's seeds or folds. [default: the best on dev]")
]
Language = Annotated[str | None, typer.Option(metavar="CODE", help="Such as en or de. [default: detected]")]
Speakers = Annotated[int | None, typer.Option(min=1, metavar="N", help="In each recording. [default: counted]")]
Voices = Annotated[
    list[str] | None, typer.Option(metavar="NAME=FILE", help="A sample that names a speaker; may repeat.")
]
MixChannels = Annotated[bool, typer.Option("--mix-channels", help="Go by voices even if each has its own channel.")]
Whisper = Annotated[
    str | None, typer.Option(metavar="MODEL", help="A hub id or folder. [default: openai/whisper-small]")
]
AllowChanged = Annotated[
    bool, typer.Option("--allow-changed-plugins", help="Use a plug-in that was edited since training.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the resolved recipe and the work still to do.")]
Plugins = Annotated[
    list[Path] | None, typer.Option(metavar="FILE", help="A Python file that registers plug-ins; may repeat.")
]
Mlflow = Annotated[
    str | None, typer.Option(envvar="ERC_MLFLOW", metavar="URI", help="Also log the results to this MLflow.")
]


def pairs(option: str, form: str, example: str, words: list[str] | None) -> dict[str, str]:
    if wrong := [word for word in words or [] if "=" not in word]:
        raise UserError(f"{option} {wrong[0]} is not {form}, such as {option} {example}.")
    return {name.strip(): value.strip() for name, _, value in (word.partition("=") for word in words or [])}


def headers(column: list[str] | None) -> dict[str, str]:
    return {name.lower(): header for name, header in pairs("--column", "NAME=HEADER", "text=Utterance", column).items()}


def vector_files(vectors: list[str] | None) -> dict[str, str]:
    return pairs("--vectors", "NAME=PATH", "mine=vectors.parquet", vectors)


def read_corpus(
    data: str,
    corpus: str | None,
    column: list[str] | None,
    encoding: str | None,
    task: str | None = None,
    folds: str | None = None,
) -> "Manifest":
    from erc_platform import progress
    from erc_platform.corpora.own_columns import remarks_using

    options: dict[str, Any] = {"column": headers(column), "encoding": encoding, "task": task}
    manifest = erc.load_corpus(data, corpus, progress=False, **{name: each for name, each in options.items() if each})
    for remark in remarks_using(manifest.remarks, folds):
        progress.note(remark)
    return manifest


def voice_files(voice: list[str] | None) -> dict[str, str]:
    return pairs("--voice", "NAME=FILE", "Ann=ann.wav", voice)
