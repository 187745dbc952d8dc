"""The `erc` command. Its imports are inside the commands, so that `--help` is instant."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NoReturn

import typer

from erc_platform.errors import UserError, disk_is_full

if TYPE_CHECKING:
    from erc_platform.corpora.manifest import Manifest

DEFAULT_STORE = "erc-store"

RecipeName = Annotated[str, typer.Argument(metavar="RECIPE", help="A built-in recipe's name, or a YAML file.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as train.epochs=5.")]
Data = Annotated[
    str, typer.Option(envvar="ERC_DATA", help="The corpus's folder or table, or a manifest; a path or a URI.")
]
StoreUri = Annotated[str, typer.Option("--store", envvar="ERC_STORE", help="The feature store: a folder or a URI.")]
Corpus = Annotated[str, typer.Option(help="The reader for --data: meld, iemocap, meisd or csv.")]
Only = Annotated[list[str] | None, typer.Option(metavar="FEATURE", help="Just these features, and what they read.")]
Limit = Annotated[int | None, typer.Option(min=1, metavar="N", help="Just the first N dialogues.")]
Workers = Annotated[int | None, typer.Option(min=1, metavar="N", help="Data-parallel workers.")]
Columns = Annotated[list[str] | None, typer.Option(metavar="NAME=HEADER", help="A table's own header; may repeat.")]
Encoding = Annotated[str | None, typer.Option(metavar="NAME", help="Of a text file, such as cp1251 or gbk.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the resolved recipe and the work still to do.")]

SETTINGS: dict[str, Any] = {"add_completion": False, "pretty_exceptions_enable": False, "rich_markup_mode": None}
app = typer.Typer(help="Emotion recognition in conversation, on Ray.", no_args_is_help=True, **SETTINGS)


def _stop(message: str, status: int) -> NoReturn:
    from erc_platform import console

    console.say(message, stderr=True)
    raise typer.Exit(status) from None


def _reporting(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(*args: Any, **kwargs: Any) -> None:
        try:
            command(*args, **kwargs)
        except UserError as error:
            _stop(f"Error: {error}", 2)
        except KeyboardInterrupt:
            _stop("Interrupted. Rerun the command to resume.", 1)
        except Exception as error:
            if not disk_is_full(error):
                raise
            cause = next(line for line in reversed(str(error).splitlines()) if disk_is_full(Exception(line)))
            _stop(f"Error: a disk is full ({cause.strip()}). Finished work is kept: free some space, and rerun.", 2)

    return run


def _place(location: str | None) -> Any:
    """A path, which for a URI is that of its mirror."""
    from erc_platform.mirrors import mirrored

    return mirrored(location) if location else None


def run_job(command: Callable[..., None]) -> None:
    """Run one command as a whole script."""
    job = typer.Typer(**SETTINGS)
    job.command()(_reporting(command))
    job()


def demo(out: Annotated[Path, typer.Option(help="The folder for all that the demo makes.")] = Path("erc-demo")) -> None:
    """Run the whole path on a small generated corpus, on an embedded Ray."""
    from erc_platform.demo import run_demo

    run_demo(out)


def _headers(pairs: list[str] | None) -> dict[str, str]:
    if wrong := [pair for pair in pairs or [] if "=" not in pair]:
        raise UserError(f"--column {wrong[0]} is not NAME=HEADER, such as --column text=Utterance.")
    return {name.strip().lower(): header.strip() for name, _, header in (pair.partition("=") for pair in pairs or [])}


def _read(data: str, corpus: str, column: list[str] | None, encoding: str | None) -> "Manifest":
    from erc_platform.corpora import load_corpus
    from erc_platform.reports.terminal import show_remarks

    options = {"column": _headers(column), "encoding": encoding}
    manifest = load_corpus(data, corpus, **{name: value for name, value in options.items() if value})
    show_remarks(manifest)
    return manifest


def prepare(
    corpus: Annotated[str, typer.Argument(help="The reader: meld, iemocap, meisd, or csv for a table of your own.")],
    path: Annotated[str, typer.Argument(help="The corpus's folder, or the table.")],
    out: Annotated[str, typer.Option(help="The manifest to write, a .parquet file.")],
    column: Columns = None,
    encoding: Encoding = None,
    labels: Annotated[str | None, typer.Option(metavar="A,B,C", help="csv: the only labels, in order.")] = None,
    seed: Annotated[int | None, typer.Option(help="Draws the splits that the corpus lacks. [default: 0]")] = None,
    classes: Annotated[int | None, typer.Option(help="iemocap: 6 or 4. [default: 6]")] = None,
    test_session: Annotated[int | None, typer.Option(help="iemocap: the session to test on. [default: 5]")] = None,
    plain_names: Annotated[
        bool, typer.Option("--plain-names", help="meld: keep the plain test clips, even the wrong cuts, as papers do.")
    ] = False,
) -> None:
    """Read a corpus into a manifest, and sum up its problems."""
    from erc_platform import workflows

    options = {
        "column": _headers(column) or None,
        "labels": [label.strip() for label in labels.split(",") if label.strip()] if labels else None,
        "encoding": encoding,
        "seed": seed,
        "classes": classes,
        "test_session": test_session,
        "plain_names": plain_names or None,
    }
    workflows.prepare(
        corpus, path, _place(out), **{name: value for name, value in options.items() if value is not None}
    )


def extract(
    recipe: RecipeName,
    data: Data,
    overrides: Overrides = None,
    store: StoreUri = DEFAULT_STORE,
    corpus: Corpus = "meld",
    column: Columns = None,
    encoding: Encoding = None,
    only: Only = None,
    limit: Limit = None,
    dry_run: DryRun = False,
) -> None:
    """Extract the features that a recipe's model reads. Rerunning computes only what is missing."""
    extract_recipes([recipe], data, overrides or [], store, corpus, only or [], limit, dry_run, column, encoding)


def extract_recipes(
    names: list[str],
    data: str,
    words: list[str],
    store: str,
    corpus: str,
    only: list[str],
    limit: int | None,
    dry_run: bool,
    column: list[str] | None = None,
    encoding: str | None = None,
) -> None:
    from erc_platform import workflows
    from erc_platform.features.store import Store
    from erc_platform.recipe import load_recipes

    # In `--only a b`, the second name arrives among the overrides.
    features = [name for word in [*only, *words] if "=" not in word for name in word.split(",")] if only else []
    recipes = load_recipes(names, [word for word in words if "=" in word or not only])
    workflows.extract(recipes, _read(data, corpus, column, encoding), Store(store), features, limit, dry_run)


def train(
    recipe: RecipeName,
    data: Data,
    overrides: Overrides = None,
    store: StoreUri = DEFAULT_STORE,
    corpus: Corpus = "meld",
    column: Columns = None,
    encoding: Encoding = None,
    out: Annotated[str | None, typer.Option(help="The run's folder. [default: runs/<recipe>-<hash>]")] = None,
    seeds: Annotated[int | None, typer.Option(min=1, metavar="N", help="Train N seeds, into seed-<n>.")] = None,
    workers: Workers = None,
    dry_run: DryRun = False,
) -> None:
    """Extract what is missing, then train. The epoch is chosen on dev. Rerunning resumes."""
    from erc_platform import workflows
    from erc_platform.features.store import Store
    from erc_platform.recipe import load_recipe
    from erc_platform.reports.terminal import show_runs

    settings = load_recipe(recipe, [*(overrides or []), *([f"compute.workers={workers}"] if workers else [])])
    show_runs(
        workflows.train(settings, _read(data, corpus, column, encoding), Store(store), _place(out), seeds, dry_run),
        over_seeds=True,
    )


def finetune(
    recipe: RecipeName,
    data: Data,
    overrides: Overrides = None,
    store: StoreUri = DEFAULT_STORE,
    corpus: Corpus = "meld",
    column: Columns = None,
    encoding: Encoding = None,
    out: Annotated[str | None, typer.Option(help="A folder for a copy of the Weights, besides the store's.")] = None,
    workers: Workers = None,
    dry_run: DryRun = False,
) -> None:
    """Fine-tune a recipe's text encoder on the train split, and publish it as Weights. Rerunning resumes."""
    from erc_platform import workflows
    from erc_platform.features.store import Store
    from erc_platform.recipe import load_recipe

    settings = load_recipe(recipe, [*(overrides or []), *([f"compute.workers={workers}"] if workers else [])])
    workflows.finetune(settings, _read(data, corpus, column, encoding), Store(store), _place(out), dry_run)


def tune(
    recipe: RecipeName,
    data: Data,
    overrides: Overrides = None,
    store: StoreUri = DEFAULT_STORE,
    corpus: Corpus = "meld",
    column: Columns = None,
    encoding: Encoding = None,
    out: Annotated[str | None, typer.Option(help="The sweep's folder. [default: sweeps/<recipe>-<hash>]")] = None,
    trials: Annotated[int | None, typer.Option(min=1, metavar="N", help="How many settings to try.")] = None,
    seeds: Annotated[int | None, typer.Option(min=1, metavar="N", help="For the winner. [default: 3]")] = None,
    dry_run: DryRun = False,
) -> None:
    """Search the recipe's space on dev; only the winner is scored on test."""
    from erc_platform import workflows
    from erc_platform.features.store import Store
    from erc_platform.recipe import load_recipe
    from erc_platform.reports.terminal import show_runs

    options = [f"search.{name}={value}" for name, value in (("trials", trials), ("seeds", seeds)) if value]
    settings = load_recipe(recipe, [*(overrides or []), *options])
    show_runs(
        workflows.tune(settings, _read(data, corpus, column, encoding), Store(store), _place(out), dry_run),
        over_seeds=True,
    )


def study(
    name: Annotated[str, typer.Argument(help="A built-in study's name, or a YAML file.")],
    data: Data,
    overrides: Overrides = None,
    store: StoreUri = DEFAULT_STORE,
    corpus: Corpus = "meld",
    column: Columns = None,
    encoding: Encoding = None,
    out: Annotated[str | None, typer.Option(help="The study's folder. [default: studies/<name>-<hash>]")] = None,
    seeds: Annotated[int | None, typer.Option(min=1, metavar="N", help="Instead of the study's number.")] = None,
    small: Annotated[bool, typer.Option("--small", help="Use the -small twins of the built-in recipes.")] = False,
    only: Annotated[list[str] | None, typer.Option(metavar="ROW", help="Just this row; may be repeated.")] = None,
    dry_run: DryRun = False,
) -> None:
    """Train a table's rows over seeds, and write it beside the paper's figures. Rerunning skips what is finished."""
    from erc_platform import workflows
    from erc_platform.features.store import Store
    from erc_platform.studies import load_study

    manifest = _read(data, corpus, column, encoding)
    table, recipes = load_study(name, overrides or [], small, manifest.corpus)
    stem = Path(name).stem + "-small" * small
    workflows.study(table, recipes, manifest, Store(store), stem, _place(out), seeds, only or [], dry_run)


def faces(
    recipe: RecipeName,
    data: Data,
    out: Annotated[str, typer.Option(help="A file that ends in .html, .png or .jpg.")],
    overrides: Overrides = None,
    store: StoreUri = DEFAULT_STORE,
    corpus: Corpus = "meld",
    column: Columns = None,
    encoding: Encoding = None,
    split: Annotated[list[str] | None, typer.Option(help="Just this split; may be repeated.")] = None,
    clips: Annotated[int, typer.Option(min=1, metavar="N", help="How many to show, evenly spread.")] = 400,
) -> None:
    """Write a contact sheet of the faces found and chosen, and print the coverage by speaker."""
    from erc_platform import workflows
    from erc_platform.features.store import Store
    from erc_platform.recipe import load_recipe

    splits = [name.lower() for name in split or []]
    workflows.faces(
        load_recipe(recipe, overrides or []),
        _read(data, corpus, column, encoding),
        Store(store),
        _place(out),
        splits,
        clips,
    )


def report(
    sources: Annotated[list[str], typer.Argument(metavar="FOLDER...", help="Runs, sweeps or studies.")],
    out: Annotated[str, typer.Option(help="A file that ends in .html, .md, .tex or .csv.")] = "report.html",
    split: Annotated[Literal["test", "dev"], typer.Option(help="Use dev while you are still choosing.")] = "test",
) -> None:
    """Write scores with error bars, paired tests against the first system, and each system's errors."""
    from erc_platform import mirrors, workflows

    workflows.report([mirrors.fetch(_place(source)) for source in sources], [_place(out)], split)


def predict(
    run: Annotated[str, typer.Argument(help="A run's folder, or a sweep's.")],
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="A table, a recording, subtitles or a manifest.")],
    out: Annotated[Path | None, typer.Option(help="A file that ends in .csv, .json, .parquet or .html.")] = None,
    subtitles: Annotated[Path | None, typer.Option(help="WebVTT or SRT. [default: beside the recording]")] = None,
    corpus: Annotated[str | None, typer.Option(help="The reader, if INPUT is a whole corpus.")] = None,
    column: Columns = None,
    encoding: Encoding = None,
    gallery: Annotated[
        str | None,
        typer.Option(metavar="FOLDER|run", help="Photos by name, or `run` for the people it was trained on."),
    ] = None,
) -> None:
    """Label a conversation with a trained run. It needs neither Ray nor the store."""
    from erc_platform import workflows

    workflows.predict(run, source, out, subtitles, corpus, _headers(column), gallery, encoding)


def doctor(recipe: RecipeName, overrides: Overrides = None) -> None:
    """Load each of a recipe's models on a tiny input, and say what is missing and how to get it."""
    from erc_platform import workflows
    from erc_platform.recipe import load_recipe

    workflows.doctor(load_recipe(recipe, overrides or []))


for _command in (demo, doctor, prepare, extract, faces, finetune, train, tune, study, report, predict):
    app.command()(_reporting(_command))
