"""Each command's arguments, and the call of the Python API that it makes. `--plugin` is loaded before that call."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import erc_platform as erc
from erc_platform.cli.options import (
    DEFAULT_STORE,
    READERS,
    AllowChanged,
    Average,
    Columns,
    Corpus,
    Data,
    DryRun,
    Encoding,
    Folds,
    Gallery,
    Limit,
    Mlflow,
    Only,
    Overrides,
    Plugins,
    RecipeName,
    RunName,
    StoreUri,
    Task,
    Vectors,
    Workers,
    headers,
    pairs,
    read_corpus,
    vector_files,
)
from erc_platform.cli.recordings import predict, serve, transcribe
from erc_platform.errors import UserError
from erc_platform.hardware.allocator import keep_freed_memory
from erc_platform.results import Result


def demo(
    out: Annotated[Path, typer.Option(help="The folder for all that the demo makes.")] = Path("erc-demo"),
) -> Result:
    """Run the whole path on a small generated corpus."""
    from erc_platform.workflows.demo import demo

    return demo(out)


def recipes() -> Result:
    """List the built-in recipes and studies."""
    return erc.recipes()


def doctor(recipe: RecipeName, overrides: Overrides = None, plugin: Plugins = None) -> None:
    """Check that a recipe's models load and run here.

    It says what is missing, and how to get it.
    """
    from erc_platform import console

    console.show(diagnosis := erc.doctor(recipe, overrides=overrides))
    if problems := diagnosis.problems:
        raise UserError("\n".join([f"{len(problems)} of {diagnosis.features} features do not run.", *problems]))


def download(
    corpus: Annotated[str, typer.Argument(help="meld-text or emorynlp.")],
    out: Annotated[str, typer.Option(help="The folder for its files.")],
) -> Result:
    """Fetch a corpus from its makers, by commit and checksum."""
    return erc.download(corpus, out)


def prepare(
    corpus: Annotated[str, typer.Argument(help=f"The reader: {READERS}.")],
    path: Annotated[str, typer.Argument(help="The corpus's folder, or the table.")],
    out: Annotated[str, typer.Option(help="The manifest to write, a .parquet file.")],
    column: Columns = None,
    encoding: Encoding = None,
    task: Task = None,
    labels: Annotated[str | None, typer.Option(metavar="A,B,C", help="csv: the only labels, in order.")] = None,
    seed: Annotated[int | None, typer.Option(help="Draws the splits that the corpus lacks. [default: 0]")] = None,
    classes: Annotated[int | None, typer.Option(help="iemocap: 6 or 4. [default: 6]")] = None,
    test_session: Annotated[int | None, typer.Option(help="iemocap: the session to test on. [default: 5]")] = None,
    plain_names: Annotated[
        bool, typer.Option("--plain-names", help="meld: keep the plain test clips, even the wrong cuts, as papers do.")
    ] = False,
    plugin: Plugins = None,
) -> Result:
    """Read a corpus into a manifest, and list its problems."""
    options: dict[str, Any] = {
        "column": headers(column) or None,
        "labels": [label.strip() for label in labels.split(",") if label.strip()] if labels else None,
        "encoding": encoding,
        "task": task,
        "seed": seed,
        "classes": classes,
        "test_session": test_session,
        "plain_names": plain_names or None,
    }
    return erc.prepare(path, out, corpus, **{name: value for name, value in options.items() if value is not None})


def extract(
    recipe: RecipeName,
    data: Data,
    overrides: Overrides = None,
    store: StoreUri = DEFAULT_STORE,
    corpus: Corpus = None,
    column: Columns = None,
    encoding: Encoding = None,
    task: Task = None,
    only: Only = None,
    limit: Limit = None,
    dry_run: DryRun = False,
    plugin: Plugins = None,
) -> Result:
    """Compute the features that a recipe's model reads.

    Rerunning computes only what is missing.
    """
    return extract_recipes(
        [recipe], data, overrides or [], store, corpus, only or [], limit, dry_run, column, encoding, task
    )


def extract_recipes(
    names: list[str],
    data: str,
    words: list[str],
    store: str,
    corpus: str | None,
    only: list[str],
    limit: int | None,
    dry_run: bool,
    column: list[str] | None = None,
    encoding: str | None = None,
    task: str | None = None,
) -> Result:
    from erc_platform.recipe import load_recipes

    # In `--only a b`, the second name arrives among the overrides.
    features = [name for word in [*only, *words] if "=" not in word for name in word.split(",")] if only else []
    settings = load_recipes(names, [word for word in words if "=" in word or not only])
    manifest = read_corpus(data, corpus, column, encoding, task)
    return erc.extract(settings, manifest, store=store, only=features, limit=limit, dry_run=dry_run)


def faces(
    recipe: RecipeName,
    data: Data,
    out: Annotated[str, typer.Option(help="A file that ends in .html, .png or .jpg.")],
    overrides: Overrides = None,
    store: StoreUri = DEFAULT_STORE,
    corpus: Corpus = None,
    column: Columns = None,
    encoding: Encoding = None,
    split: Annotated[list[str] | None, typer.Option(help="Just this split; may be repeated.")] = None,
    clips: Annotated[int, typer.Option(min=1, metavar="N", help="How many to show, evenly spread.")] = 400,
    plugin: Plugins = None,
) -> Result:
    """Show which face was taken for each speaker's.

    It writes a contact sheet, and prints the coverage by speaker.
    """
    settings, manifest = erc.load_recipe(recipe, overrides or []), read_corpus(data, corpus, column, encoding)
    return erc.faces(settings, manifest, out, store=store, split=split or [], clips=clips)


def finetune(
    recipe: RecipeName,
    data: Data,
    overrides: Overrides = None,
    store: StoreUri = DEFAULT_STORE,
    corpus: Corpus = None,
    column: Columns = None,
    encoding: Encoding = None,
    task: Task = None,
    out: Annotated[str | None, typer.Option(help="A folder for a copy of the Weights, besides the store's.")] = None,
    workers: Workers = None,
    dry_run: DryRun = False,
    plugin: Plugins = None,
) -> Result:
    """Fine-tune a recipe's text encoder on the train split.

    It is saved in the store as Weights. Rerunning resumes.
    """
    keep_freed_memory()
    settings, manifest = erc.load_recipe(recipe, overrides or []), read_corpus(data, corpus, column, encoding, task)
    return erc.finetune(settings, manifest, store=store, out=out, workers=workers, dry_run=dry_run)


def train(
    recipe: RecipeName,
    data: Data,
    overrides: Overrides = None,
    store: StoreUri = DEFAULT_STORE,
    corpus: Corpus = None,
    column: Columns = None,
    encoding: Encoding = None,
    task: Task = None,
    out: Annotated[str | None, typer.Option(help="The run's folder. [default: runs/<recipe>-<hash>]")] = None,
    seeds: Annotated[int | None, typer.Option(min=1, metavar="N", help="Train N seeds, into seed-<n>.")] = None,
    folds: Folds = None,
    workers: Workers = None,
    dry_run: DryRun = False,
    plugin: Plugins = None,
    mlflow: Mlflow = None,
) -> Result:
    """Extract what is missing, train a model, and score it.

    The epoch is chosen on dev. Rerunning resumes.
    """
    keep_freed_memory()
    settings, manifest = (
        erc.load_recipe(recipe, overrides or []),
        read_corpus(data, corpus, column, encoding, task, folds),
    )
    return erc.train(
        settings,
        manifest,
        store=store,
        out=out,
        seeds=seeds,
        folds=folds,
        workers=workers,
        dry_run=dry_run,
        mlflow=mlflow,
    )


def tune(
    recipe: RecipeName,
    data: Data,
    overrides: Overrides = None,
    store: StoreUri = DEFAULT_STORE,
    corpus: Corpus = None,
    column: Columns = None,
    encoding: Encoding = None,
    task: Task = None,
    out: Annotated[str | None, typer.Option(help="The sweep's folder. [default: sweeps/<recipe>-<hash>]")] = None,
    trials: Annotated[int | None, typer.Option(min=1, metavar="N", help="How many settings to try.")] = None,
    seeds: Annotated[int | None, typer.Option(min=1, metavar="N", help="For each finalist. [default: 3]")] = None,
    dry_run: DryRun = False,
    plugin: Plugins = None,
    mlflow: Mlflow = None,
) -> Result:
    """Search a recipe's hyperparameters on dev.

    Only the winner is scored on test. Rerunning resumes.
    """
    settings, manifest = erc.load_recipe(recipe, overrides or []), read_corpus(data, corpus, column, encoding, task)
    return erc.tune(
        settings, manifest, store=store, out=out, trials=trials, seeds=seeds, dry_run=dry_run, mlflow=mlflow
    )


def study(
    name: Annotated[str, typer.Argument(help="A study's name from `erc recipes`, or a YAML file.")],
    data: Data,
    overrides: Overrides = None,
    store: StoreUri = DEFAULT_STORE,
    corpus: Corpus = None,
    column: Columns = None,
    encoding: Encoding = None,
    task: Task = None,
    out: Annotated[str | None, typer.Option(help="The study's folder. [default: studies/<name>-<hash>]")] = None,
    seeds: Annotated[int | None, typer.Option(min=1, metavar="N", help="Instead of the study's number.")] = None,
    folds: Folds = None,
    small: Annotated[bool, typer.Option("--small", help="Use the -small forms of the built-in recipes.")] = False,
    only: Annotated[list[str] | None, typer.Option(metavar="ROW", help="Just this row; may be repeated.")] = None,
    dry_run: DryRun = False,
    plugin: Plugins = None,
    mlflow: Mlflow = None,
) -> Result:
    """Reproduce a paper's table, or your own, over seeds.

    It is written beside the paper's figures. Rerunning skips what is finished.
    """
    manifest, rows = read_corpus(data, corpus, column, encoding, task, folds), only or []
    shared: dict[str, Any] = {"store": store, "overrides": overrides, "dry_run": dry_run, "mlflow": mlflow}
    return erc.study(name, manifest, out=out, seeds=seeds, folds=folds, small=small, only=rows, **shared)


def report(
    sources: Annotated[list[str], typer.Argument(metavar="FOLDER...", help="Runs, sweeps or studies.")],
    out: Annotated[str, typer.Option(help="A file that ends in .html, .md, .tex or .csv.")] = "report.html",
    split: Annotated[Literal["test", "dev"], typer.Option(help="Use dev while you are still choosing.")] = "test",
    average: Annotated[bool, typer.Option("--average", help="Score each system's seeds as one ensemble.")] = False,
    plugin: Annotated[list[Path] | None, typer.Option(hidden=True)] = None,
) -> Result:
    """Compare runs, with error bars and paired tests.

    Each system is tested against the first. The page also shows each system's errors.
    """
    return erc.report(sources, out, split=split, average=average)


def evaluate(
    run: RunName,
    data: Data,
    mapping: Annotated[
        list[str] | None, typer.Option("--map", metavar="THEIRS=RUNS", help="The run's name for a label; may repeat.")
    ] = None,
    more: Annotated[list[str] | None, typer.Argument(hidden=True)] = None,
    split: Annotated[
        str | None, typer.Option(help="train, dev, test or all. [default: its own test split, or else all]")
    ] = None,
    out: Annotated[str | None, typer.Option(help="A folder for the scores and the predictions.")] = None,
    corpus: Corpus = None,
    column: Columns = None,
    encoding: Encoding = None,
    task: Task = None,
    gallery: Gallery = None,
    vectors: Vectors = None,
    average: Average = False,
    plugin: Plugins = None,
    allow_changed_plugins: AllowChanged = False,
) -> Result:
    """Score a trained run on another corpus.

    Labels that the run lacks are counted and named, and not scored.
    """
    # In `--map a=b c=d`, the second pair arrives as an argument.
    labels = pairs("--map", "THEIRS=RUNS", "happiness=joy", (mapping or []) + (more or []))
    inputs: dict[str, Any] = {"gallery": gallery, "vectors": vector_files(vectors), "average": average}
    manifest = read_corpus(data, corpus, column, encoding, task)
    return erc.evaluate(
        run, manifest, map=labels, split=split, out=out, allow_changed_plugins=allow_changed_plugins, **inputs
    )


def export(
    run: RunName,
    out: Annotated[str, typer.Option(help="A new folder or URI.")],
    with_text: Annotated[bool, typer.Option("--with-text", help="Keep the dev and test text and names.")] = False,
    with_faces: Annotated[bool, typer.Option("--with-faces", help="Keep the gallery of face embeddings.")] = False,
) -> Result:
    """Copy a run for sharing, with a model card.

    The corpus's text and face embeddings are left out unless you ask for them.
    """
    return erc.export(run, out, with_text=with_text, with_faces=with_faces)


ALL = (
    demo,
    recipes,
    doctor,
    download,
    prepare,
    extract,
    faces,
    finetune,
    train,
    tune,
    study,
    report,
    evaluate,
    transcribe,
    predict,
    serve,
    export,
)
