"""`erc study`: train a table's rows over seeds, side by side, and write the table beside the paper's figures."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from erc_platform import console, mirrors, studies
from erc_platform.corpora.manifest import Manifest
from erc_platform.digests import digest
from erc_platform.errors import UserError
from erc_platform.features.coverage import Coverage
from erc_platform.features.leases import lease
from erc_platform.features.store import Store
from erc_platform.recipe import Recipe
from erc_platform.records import read_record, write_record
from erc_platform.runs import finished_run
from erc_platform.studies import Study, slug
from erc_platform.training.experiment import Experiment
from erc_platform.workflows.checks import check_folder, results_folder
from erc_platform.workflows.extract import Extraction
from erc_platform.workflows.outputs import require_only
from erc_platform.workflows.report import report
from erc_platform.workflows.task import lacking
from erc_platform.workflows.train import experiment_of, made_ready, plan_seeds, train_together

REPORTS = ("table.md", "table.tex", "table.csv", "report.html")
Work = dict[Path, tuple[Experiment, Sequence[Coverage]]]


def study(
    table: Study,
    recipes: Mapping[str, Recipe],
    manifest: Manifest,
    store: Store,
    name: str,
    out: Path | None = None,
    seeds: int | None = None,
    only: Sequence[str] = (),
    dry_run: bool = False,
) -> None:
    """A row's folder is named by its identity, so an edited study trains just what changed, and replaces no run."""
    data = digest([[u.split, u.dialogue_id, u.utterance_id, u.speaker, u.text, u.label] for u in manifest])
    out = out or results_folder("studies") / f"{slug(name)}-{data[:8]}"
    check_folder(out, "--out", dry_run)
    require_only("a study", mirrors.fetch(out))
    entries = _entries(table, manifest, _earlier_rows(out, data))
    plans: dict[str, list[Extraction]] = {}
    for row in _chosen(recipes, only):
        recipe = recipes[row]
        if media := [medium for medium in lacking(recipe, manifest) if medium not in recipe.optional_inputs]:
            entries[row] |= {"runs": [], "missing": f"the data has no {' or '.join(media)}"}
        else:
            plans[row] = plan_seeds(recipe, manifest, store, seeds or table.seeds, dry_run)
    if not plans:
        raise UserError(f"{manifest.source} lacks the audio or video that every row needs. Give a folder with clips.")
    if dry_run:
        _show_work(plans, entries, out)
        return

    work: Work = {}
    for row, extractions in plans.items():
        planned = _extract(row, extractions, out)
        entries[row] |= {"runs": [folder.relative_to(out).as_posix() for folder in planned], "missing": None}
        work |= planned
    record = {
        "title": table.title,
        "data": data,
        "reference": table.reference,
        "rows": list(entries.values()),
        "test_rows": table.test_rows.get(manifest.corpus),
    }
    with lease(store, mirrors.address(out), str(out)):
        write_record(mirrors.fetch(out) / studies.RECORD, studies.FORMAT_VERSION, record)
        mirrors.publish(out)
        failures = train_together({at: job for at, job in work.items() if not finished_run(at, job[0].identity)})
        if len(failures) < len(work):
            report([out], [out / file for file in REPORTS], own_folder=True)
    if failures:
        raise UserError(f"{len(failures)} of {len(work)} runs failed. The first, {failures[0]}")


def _earlier_rows(out: Path, data: str) -> dict[str, dict[str, Any]]:
    if not (out / studies.RECORD).exists():
        if present := [file for file in REPORTS if (out / file).exists()]:
            raise UserError(f"{out} already has a {present[0]}, which a study would replace. Choose another --out.")
        return {}
    record = read_record(out / studies.RECORD, studies.FORMAT_VERSION)
    if record["data"] != data:
        raise UserError(f"{out} holds a study of other data. Choose another --out.")
    return {entry["name"]: entry for entry in record["rows"]}


def _entries(table: Study, manifest: Manifest, earlier: Mapping[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """The record's rows. One that `--only` leaves out keeps the runs that it had."""
    entries = {}
    for row in table.rows:
        paper = row.paper.get(manifest.corpus)
        fresh: dict[str, Any] = {"runs": [], "missing": "not run yet" if row.recipe else "quoted from the paper"}
        kept = earlier.get(row.name, fresh) if row.recipe else fresh
        entries[row.name] = {**kept, "name": row.name, "paper": paper and paper.model_dump()}
    return entries


def _chosen(recipes: Mapping[str, Recipe], only: Sequence[str]) -> list[str]:
    wanted = set(map(slug, only))
    if unknown := [name for name in only if slug(name) not in map(slug, recipes)]:
        raise UserError(f"--only {unknown[0]} is not a row to train. Choose from: {', '.join(map(slug, recipes))}.")
    return [row for row in recipes if not only or slug(row) in wanted]


def _folders(row: str, extractions: Sequence[Extraction], out: Path) -> list[Path]:
    parent = out / f"{slug(row)}-{experiment_of(extractions[0]).identity[:8]}"
    return [parent / f"seed-{extraction.recipe.train.seed}" for extraction in extractions]


def _extract(row: str, extractions: Sequence[Extraction], out: Path) -> Work:
    ready = [extractions[0].with_weights(), *extractions[1:]]
    return {folder: (run, coverages) for folder, run, coverages in made_ready(_folders(row, ready, out), ready)}


def _show_work(plans: Mapping[str, Sequence[Extraction]], entries: Mapping[str, Any], out: Path) -> None:
    rows = []
    for row, entry in entries.items():
        if not (extractions := plans.get(row)):
            rows.append([row, "-", entry["missing"] or "-", "-"])
            continue
        steps = [job.task for each in extractions for job in each.waiting.values()]
        steps += [f"extract {step.method.name}" for each in extractions for step in each.passes if step.todo]
        folders = [] if extractions[0].waiting else _folders(row, extractions, out)
        done = sum((folder / "metrics.json").exists() for folder in folders)
        todo = f"{len(extractions) - done} of {len(extractions)}"
        rows.append([row, extractions[0].recipe.name, ", ".join(dict.fromkeys(steps)) or "-", todo])
    console.table(f"Still to do in {out}", ["row", "recipe", "before training", "runs"], rows)
