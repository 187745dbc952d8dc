"""The Python API, which `erc_platform` exports and the commands call.

These arguments mean the same wherever they appear:

    recipe: A built-in recipe's name, a YAML file, or a `Recipe`.
    corpus: A `Manifest`, or anything that `load_corpus` takes.
    store: The folder or URI of the features and Weights. By default it is $ERC_STORE, or else "erc-store".
    overrides: Other values for the recipe, as `{"train.epochs": 5}` or `["train.epochs=5"]`.
    dry_run: Whether only to plan. The result then shows the resolved recipe and the work still to do.
    mlflow: An MLflow tracking URI, to which the results are also logged.
    progress: True shows messages and bars on standard error, False shows nothing, and a `Progress` receives them.

Every call raises `UserError` for bad input, and resumes unfinished work when it is repeated. It uses a Ray that the
caller has started, or else the cluster at $RAY_ADDRESS. Otherwise it starts Ray only if needed, and stops it again.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from erc_platform import corpora
from erc_platform.console import ConsoleProgress
from erc_platform.corpora.manifest import Manifest
from erc_platform.corpora.own_columns import remarks_using
from erc_platform.errors import UserError
from erc_platform.features.store import Store
from erc_platform.io.locations import listing, located
from erc_platform.io.media import isolating
from erc_platform.io.outputs import Output
from erc_platform.process_state import restoring
from erc_platform.progress import Progress, note, reporting_to
from erc_platform.recipe import Recipe, load_recipe, override
from erc_platform.runs.opening import open_result

if TYPE_CHECKING:
    from erc_platform.reports.mlflow_tracking import Tracker
    from erc_platform.results import Listing
    from erc_platform.workflows.doctor import Diagnosis
    from erc_platform.workflows.download import DownloadResult
    from erc_platform.workflows.evaluate import Evaluation
    from erc_platform.workflows.export import ExportResult
    from erc_platform.workflows.extract import Features
    from erc_platform.workflows.finetune import FinetuneResult
    from erc_platform.workflows.prepare import PrepareResult
    from erc_platform.workflows.report import Report
    from erc_platform.workflows.study import StudyResult
    from erc_platform.workflows.train import TrainResult
    from erc_platform.workflows.transcribe import Transcription
    from erc_platform.workflows.tune import TuneResult

Place = Path | str
RecipeLike = Recipe | Path | str
Overrides = Mapping[str, Any] | Sequence[str] | None


def load_corpus(source: Any, kind: str | None = None, *, progress: Progress | bool = True, **options: Any) -> Manifest:
    """Reads a corpus.

    Args:
        source: A corpus's folder, a table's file or a manifest, as a path or a URI; or a DataFrame or an Arrow table
            with `dialogue_id` and `text`, or `audio`, and usually `speaker` and `label`. Relative paths in a DataFrame
            start from the current folder, and a "line" in a message about it is a row's position, from 0.
        kind: The reader: "meld", "iemocap", "meisd", "emorynlp", "dailydialog", "csv", "folders" or a plug-in's. By
            default a table is "csv", and a folder is known by its files.
        **options: The reader's, such as `column={"text": "Utterance"}`, `labels`, `task`, `seed` or `encoding` for a
            table.

    Returns:
        The corpus. A table without a `split` column has its splits drawn by dialogue, or lone clips by speaker.

    Raises:
        UserError: If it cannot be read. The message names the file, the line and the cause.

    Example:
        >>> erc.load_corpus("talks.csv").to_pandas()
    """
    with _call(progress):
        return _manifest(source, kind, **options)


def download(corpus: str, out: Place, *, progress: Progress | bool = True) -> DownloadResult:
    """Fetches a corpus from its makers' repository, at a fixed commit, and checks each file's SHA-256.

    Args:
        corpus: "meld-text" or "emorynlp".
        out: A folder or URI. Files that it has already are not fetched again.

    Returns:
        The `output` folder.

    Raises:
        UserError: If a file cannot be fetched or is not the published one, or `out` has another file of its name.

    Example:
        >>> erc.download("meld-text", "meld")
    """
    from erc_platform.workflows.download import download

    with _call(progress):
        return download(corpus, Output.at(out))


def prepare(source: Any, out: Place, kind: str | None = None, **options: Any) -> PrepareResult:
    """Reads a corpus into a manifest file, and lists the rows that have problems.

    Args:
        source, kind, **options: As for `load_corpus`.
        out: A file that ends in .parquet.

    Returns:
        The `manifest`, and its `problems`.

    Raises:
        UserError: If the corpus cannot be read, or `out` holds another file.

    Example:
        >>> erc.prepare("MELD.Raw", "meld.parquet").problems
    """
    from erc_platform.workflows.prepare import prepare

    with _call(progress=True):
        return prepare(source, kind, Output.at(out), **options)


def extract(
    recipe: RecipeLike | Sequence[RecipeLike],
    corpus: Any,
    *,
    store: Place | None = None,
    only: str | Sequence[str] = (),
    limit: int | None = None,
    overrides: Overrides = None,
    dry_run: bool = False,
    progress: Progress | bool = True,
) -> Features:
    """Computes the features that a recipe's model reads, unless the store has them already.

    Args:
        recipe: One, or a list. With several, the features are named "<recipe>/<feature>".
        only: Just these features of the recipe, and what they read.
        limit: How many dialogues to take, from the first on.
        corpus, store, overrides, dry_run, progress: See `help(erc_platform.api)`.

    Returns:
        The features by name. Each has `to_pandas`, `to_numpy`, `to_arrow` and `to_ray`.

    Raises:
        UserError: If the corpus lacks what a feature reads, or a pretrained model cannot be had.

    Example:
        >>> features = erc.extract("m2er-small", "MELD.Raw", only="spectrogram")
        >>> features["spectrogram"].to_numpy("train")
    """
    from erc_platform.workflows.extract import extract

    with _call(progress):
        _require_counts(limit=limit)
        settings = [_recipe(each, overrides) for each in (recipe if isinstance(recipe, list | tuple) else [recipe])]
        return extract(settings, _manifest(corpus), _store(store), _listed(only), limit, dry_run)


def train(
    recipe: RecipeLike,
    corpus: Any,
    *,
    store: Place | None = None,
    out: Place | None = None,
    seeds: int | None = None,
    folds: int | str | None = None,
    workers: int | None = None,
    overrides: Overrides = None,
    dry_run: bool = False,
    mlflow: str | None = None,
    progress: Progress | bool = True,
) -> TrainResult:
    """Extracts what is missing, trains, chooses the epoch on dev, and scores it once on test.

    Args:
        out: The run's folder or URI. By default it is `runs/<recipe>-<hash>`.
        seeds: How many seeds to train, from `train.seed` on, into `seed-<n>` folders within `out`.
        folds: Cross-validates, in place of the corpus's own splits: a number of folds, "speaker" to leave out each
            speaker in turn, or the column that names each row's fold.
        workers: How many processes share each batch.
        recipe, corpus, store, overrides, dry_run, mlflow, progress: See `help(erc_platform.api)`.

    Returns:
        The `runs`, one for each seed and fold, and their `output` folder. With `folds`, each of the
        `cross_validations` has a seed's mean and pooled `metrics`, and its `predictions()`.

    Raises:
        UserError: If the input is wrong, `out` holds another result, or training diverges.

    Example:
        >>> result = erc.train("m2er-text-small", "MELD.Raw", seeds=3, overrides={"train.epochs": 20})
        >>> result.runs[0].metrics["test"]["weighted_f1"]
    """
    from erc_platform.workflows.train import train

    with _call(progress):
        _require_counts(seeds=seeds)
        settings, manifest = (
            _recipe(recipe, overrides, {"compute.workers": workers}),
            _manifest(corpus, None, _folds(folds)),
        )
        tracker = _tracker(mlflow, dry_run)
        result = train(settings, manifest, _store(store), _output(out), seeds, dry_run, folds=_folds(folds))
        if tracker:
            tracker.log(result.output, result.runs)
        return result


def finetune(
    recipe: RecipeLike,
    corpus: Any,
    *,
    store: Place | None = None,
    out: Place | None = None,
    workers: int | None = None,
    overrides: Overrides = None,
    dry_run: bool = False,
    progress: Progress | bool = True,
) -> FinetuneResult:
    """Fine-tunes a recipe's text encoders on the train split, and saves them in the store as Weights.

    Args:
        out: A folder for a copy of the Weights.
        workers: How many processes share each batch.
        recipe, corpus, store, overrides, dry_run, progress: See `help(erc_platform.api)`.

    Returns:
        `weights`, which has each feature's path.

    Raises:
        UserError: If the recipe has no text encoder, or the corpus has no labelled text in train and dev.

    Example:
        >>> erc.finetune("ssean-uni-small", "MELD.Raw").weights["text"]
    """
    from erc_platform.workflows.finetune import finetune

    with _call(progress):
        settings = _recipe(recipe, overrides, {"compute.workers": workers})
        return finetune(settings, _manifest(corpus), _store(store), _output(out), dry_run)


def tune(
    recipe: RecipeLike,
    corpus: Any,
    *,
    store: Place | None = None,
    out: Place | None = None,
    trials: int | None = None,
    seeds: int | None = None,
    overrides: Overrides = None,
    dry_run: bool = False,
    mlflow: str | None = None,
    progress: Progress | bool = True,
) -> TuneResult:
    """Searches the recipe's space on dev, compares the best trials over seeds, and scores the winner on test.

    Args:
        out: The sweep's folder or URI. By default it is `sweeps/<recipe>-<hash>`.
        trials: How many settings to try. A higher number extends an earlier sweep.
        seeds: How many seeds the finalists are compared over, and the winner is trained with.
        recipe, corpus, store, overrides, dry_run, mlflow, progress: See `help(erc_platform.api)`.

    Returns:
        The winner's `runs` and `best_settings`. `to_pandas()` gives the trials.

    Raises:
        UserError: If the input is wrong, `out` holds another result, or no trial finishes.

    Example:
        >>> erc.tune("m2er-text-small", "MELD.Raw", trials=20).best_settings
    """
    from erc_platform.workflows.tune import tune

    with _call(progress):
        settings = _recipe(recipe, overrides, {"search.trials": trials, "search.seeds": seeds})
        manifest, tracker = _manifest(corpus), _tracker(mlflow, dry_run)
        result = tune(settings, manifest, _store(store), _output(out), dry_run)
        if tracker:
            tracker.log(result.output, result.runs, result.sweep)
        return result


def study(
    name: Place,
    corpus: Any,
    *,
    store: Place | None = None,
    out: Place | None = None,
    seeds: int | None = None,
    folds: int | str | None = None,
    small: bool = False,
    only: str | Sequence[str] = (),
    overrides: Overrides = None,
    dry_run: bool = False,
    mlflow: str | None = None,
    progress: Progress | bool = True,
) -> StudyResult:
    """Trains the rows of a table over seeds, and writes the table beside the paper's figures.

    Args:
        name: A built-in study's name, or a YAML file.
        out: The study's folder or URI. By default it is `studies/<name>-<hash>`.
        seeds: How many, instead of the study's own number.
        folds: As for `train`.
        small: Whether to use the `-small` forms of the built-in recipes.
        only: Just these rows.
        corpus, store, overrides, dry_run, mlflow, progress: See `help(erc_platform.api)`.

    Returns:
        The runs of its `rows` by name, and its `report`.

    Raises:
        UserError: If the input is wrong, `out` holds another result, or a run fails. The other runs are kept.

    Example:
        >>> erc.study("ssean-table8", "MELD.Raw", small=True).report.to_pandas()
    """
    from erc_platform.runs.study import load_study
    from erc_platform.workflows.study import study

    with _call(progress):
        _require_counts(seeds=seeds)
        manifest, (words, values) = _manifest(corpus, None, _folds(folds)), _words_and_values(overrides)
        table, settings = load_study(str(name), words, small, manifest.corpus, list(values.items()))
        stem, tracker = Path(name).stem + "-small" * small, _tracker(mlflow, dry_run)
        result = study(
            table, settings, manifest, _store(store), stem, _output(out), seeds, _listed(only), dry_run, _folds(folds)
        )
        if tracker:
            tracker.log(result.output, result.runs)
        return result


def report(
    sources: Any,
    out: Place | None = None,
    *,
    split: Literal["test", "dev"] = "test",
    average: bool = False,
    progress: Progress | bool = True,
) -> Report:
    """Compares systems, with error bars and paired tests against the first. It needs no corpus, store or plug-in.

    Args:
        sources: One or a list of runs, sweeps and studies, as folders, URIs, hub ids or results of these calls.
        out: A file to write, which ends in .html, .md, .tex or .csv.
        split: Use "dev" while you are still choosing between systems.
        average: Whether each system's seeds are scored as one ensemble, by their mean probabilities.

    Returns:
        The report. `to_pandas()` gives its figures.

    Raises:
        UserError: If a source holds no finished run, or `out` is a file that erc did not write.

    Example:
        >>> erc.report(["runs/a", "runs/b"], "report.html").to_pandas()
    """
    from erc_platform.workflows.report import report

    with _call(progress):
        if not (outputs := [open_result(getattr(source, "output", source)) for source in _listed(sources)]):
            raise UserError("There is nothing to report on. Give a run, a sweep or a study.")
        return report(outputs, [Output.at(out)] if out else [], split, average=average)


def evaluate(
    run: Any,
    corpus: Any,
    *,
    map: Mapping[str, str] | None = None,
    split: str | None = None,
    out: Place | None = None,
    gallery: Place | None = None,
    vectors: Mapping[str, Place] | None = None,
    allow_changed_plugins: bool = False,
    average: bool = False,
    progress: Progress | bool = True,
) -> Evaluation:
    """Scores a trained run on another corpus, in this process. Dialogues that it was trained on are left out.

    Args:
        run: A run's folder, URI or hub id, or a result. A sweep gives its winner, and seeds or folds the best on dev.
        map: The run's name for each of the corpus's labels that it calls otherwise.
        split: "train", "dev", "test" or "all". By default the corpus's own test split if it has one, and else all.
        out: A folder for `metrics.json` and `predictions.parquet`.
        gallery, vectors, allow_changed_plugins, average: As for `Predictor`.
        corpus, progress: See `help(erc_platform.api)`.

    Returns:
        The `metrics`, the `predictions`, and the count of each label that is `unknown` to the run and so not scored.

    Raises:
        UserError: If the corpus has none of the run's labels, lacks an input, or is all in the run's train split.

    Example:
        >>> erc.evaluate("runs/crema-d", "emodb.csv", map={"boredom": "neutral"}).metrics["uar"]
    """
    from erc_platform.predict import Predictor
    from erc_platform.workflows.evaluate import evaluate

    with _call(progress):
        predictor = Predictor.load(run, allow_changed_plugins=allow_changed_plugins, average=average)
        return evaluate(predictor, _manifest(corpus), map or {}, split, _output(out), gallery, vectors)


def transcribe(
    recordings: Place | Sequence[Place],
    out: Place | Sequence[Place] = (),
    *,
    language: str | None = None,
    speakers: int | None = None,
    voices: Mapping[str, Place] | None = None,
    mix_channels: bool = False,
    whisper: Place | None = None,
    store: Place | None = None,
    progress: Progress | bool = True,
) -> Transcription:
    """Finds the turns in recordings, with their times, speakers and words. It needs the extra `transcribe`.

    Args:
        recordings: One or a list of files and folders, as paths or URIs.
        out: One or a list of files to write, which end in .csv, .xlsx, .vtt, .srt or .rttm.
        language: A code such as "de". By default it is detected in each recording.
        speakers: How many speak in each recording. By default they are counted.
        voices: By a person's name, a recording of about ten seconds of that voice alone.
        mix_channels: Whether to go by voices even in a recording with one speaker on each channel.
        whisper: A Whisper checkpoint's hub id or folder. By default it is "openai/whisper-small".
        store, progress: See `help(erc_platform.api)`.

    Returns:
        The `table` of turns, which `Predictor.predict` takes, and the `failures` of files that could not be read.

    Raises:
        UserError: If no recording can be read, or `out` is a file that erc did not write.

    Example:
        >>> erc.transcribe("meeting.mp4", "meeting.csv", speakers=3).to_pandas()
    """
    from erc_platform.transcription.transcriber import Settings
    from erc_platform.workflows.transcribe import transcribe

    with _call(progress):
        _require_counts(speakers=speakers)
        listing.cache_clear()
        files = [located(str(each)).expanduser() for each in _listed(recordings)]
        settings = Settings.of(whisper, language, speakers, voices, mix_channels)
        return transcribe(files, list(map(Output.at, _listed(out or ()))), settings, _store(store))


def export(
    run: Any, out: Place, *, with_text: bool = False, with_faces: bool = False, progress: Progress | bool = True
) -> ExportResult:
    """Copies a run for sharing, with a model card.

    Args:
        run: A run's folder, URI or hub id, or a result. A sweep gives its winner, and seeds give the best on dev.
        out: A new folder or URI.
        with_text: Whether to keep the text and the speakers' names of the dev and test rows.
        with_faces: Whether to keep the face gallery, which holds named people's face embeddings.

    Returns:
        The `output` folder, and what was `withheld`.

    Raises:
        UserError: If there is no finished run, or `out` holds files already.

    Example:
        >>> erc.export("runs/a", "shared-model")
    """
    from erc_platform.runs.sweep import best_run
    from erc_platform.workflows.export import export

    with _call(progress):
        return export(best_run(open_result(getattr(run, "output", run))), Output.at(out), with_text, with_faces)


def faces(
    recipe: RecipeLike,
    corpus: Any,
    out: Place,
    *,
    store: Place | None = None,
    split: str | Sequence[str] = (),
    clips: int = 400,
    overrides: Overrides = None,
    progress: Progress | bool = True,
) -> Listing:
    """Writes a contact sheet of the faces that were found, and of those chosen as the speaker's.

    Args:
        out: A file that ends in .html, .png or .jpg.
        split: Just these splits.
        clips: How many clips to show, evenly spread.
        recipe, corpus, store, overrides, progress: See `help(erc_platform.api)`.

    Returns:
        The table of coverage by speaker.

    Raises:
        UserError: If the recipe reads no faces, or the corpus has no video.

    Example:
        >>> erc.faces("m2er-small", "MELD.Raw", "faces.html", split="dev")
    """
    from erc_platform.workflows.faces import faces

    with _call(progress):
        _require_counts(clips=clips)
        splits = [name.lower() for name in _listed(split)]
        return faces(_recipe(recipe, overrides), _manifest(corpus), _store(store), Output.at(out), splits, clips)


def doctor(recipe: RecipeLike, *, overrides: Overrides = None, progress: Progress | bool = True) -> Diagnosis:
    """Fetches each of a recipe's models, and runs it on a tiny input on this machine.

    Args:
        recipe, overrides, progress: See `help(erc_platform.api)`.

    Returns:
        `problems`, with the cause and the remedy for each feature that does not run.

    Raises:
        UserError: If the recipe is wrong.

    Example:
        >>> erc.doctor("m2er-small").problems
    """
    from erc_platform.workflows.doctor import doctor

    with _call(progress):
        return doctor(_recipe(recipe, overrides))


def recipes() -> Listing:
    """Lists the built-in recipes and studies.

    Returns:
        Two tables, with a line on each.

    Example:
        >>> erc.recipes()
    """
    from erc_platform.workflows.catalogue import catalogue

    return catalogue()


@contextmanager
def _call(progress: Progress | bool) -> Iterator[None]:
    receiver = progress if isinstance(progress, Progress) else ConsoleProgress() if progress else Progress()
    with restoring(), isolating(), reporting_to(receiver):
        yield


def _manifest(corpus: Any, kind: str | None = None, fold_column: str | None = None, /, **options: Any) -> Manifest:
    if isinstance(corpus, Manifest):
        return corpus
    manifest = corpora.load_corpus(corpus, kind, **options)
    for remark in remarks_using(manifest.remarks, fold_column):
        note(remark)
    return manifest


def _words_and_values(overrides: Overrides) -> tuple[Sequence[str], Mapping[str, Any]]:
    if not isinstance(overrides, Mapping):
        return _listed(overrides or ()), {}
    return (), {key: str(value) if isinstance(value, Path) else value for key, value in overrides.items()}


def _recipe(recipe: Any, overrides: Overrides, options: Mapping[str, int | None] | None = None) -> Recipe:
    words, values = _words_and_values(overrides)
    words = [*words, *(f"{key}={value}" for key, value in (options or {}).items() if value is not None)]
    if isinstance(recipe, Recipe):
        return override(recipe, values, words) if words or values else recipe
    return load_recipe(str(recipe), words, list(values.items()))


def _store(store: Place | None) -> Store:
    return Store(str(store or os.environ.get("ERC_STORE") or "erc-store"))


def _output(out: Place | None) -> Output | None:
    return Output.at(out) if out else None


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | Iterator) else [value]


def _require_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and (not hasattr(count, "__index__") or count < 1):
            raise UserError(f"{name} is {count!r}, and must be a whole number of at least 1.")


def _folds(folds: int | str | None) -> str | None:
    return None if folds is None else str(folds)


def _tracker(uri: str | None, dry_run: bool) -> Tracker | None:
    if not uri or dry_run:
        return None
    from erc_platform.reports.mlflow_tracking import Tracker

    return Tracker(str(uri))
