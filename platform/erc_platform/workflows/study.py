"""`erc study`: train a table's rows over seeds, side by side, and write the table beside the paper's figures."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from erc_platform.corpora.folds import make_folds
from erc_platform.corpora.manifest import Manifest
from erc_platform.errors import UserError
from erc_platform.features.leases import lease
from erc_platform.features.store import Store
from erc_platform.io.digests import digest
from erc_platform.io.outputs import Output
from erc_platform.io.records import read_record, write_record
from erc_platform.recipe import Recipe
from erc_platform.results import Block, Result, Table
from erc_platform.runs.run import Run
from erc_platform.runs.study import FORMAT_VERSION, RECORD, Study, slug
from erc_platform.workflows.checks import check_folder, results_folder
from erc_platform.workflows.corpus_fit import lacking
from erc_platform.workflows.output_files import require_only
from erc_platform.workflows.report import Report, report
from erc_platform.workflows.runs import (
    RunPlan,
    by_seed,
    cross_validating,
    extraction_tables,
    first_seed,
    plan_seeds,
    prepare_runs,
    short_identity,
    train_side_by_side,
    unfinished,
)

REPORTS = ("table.md", "table.tex", "table.csv", "report.html")


@dataclass(frozen=True)
class StudyResult(Result):
    """The runs of each of the `rows` by name, and their `report`, in the `output` folder. A dry run has neither."""

    output: Output
    rows: Mapping[str, Sequence[Run]] = field(default_factory=dict)
    report: Report | None = field(default=None, repr=False)
    details: Sequence[Block] = field(default=(), repr=False)

    @property
    def runs(self) -> list[Run]:
        return [run for runs in self.rows.values() for run in runs]

    def blocks(self) -> Iterable[Block]:
        return [*self.details, *(self.report.blocks() if self.report else ())]


def study(
    table: Study,
    recipes: Mapping[str, Recipe],
    manifest: Manifest,
    store: Store,
    name: str,
    out: Output | None = None,
    seeds: int | None = None,
    only: Sequence[str] = (),
    dry_run: bool = False,
    folds: int | str | None = None,
) -> StudyResult:
    """A row's folder is named by its identity, so an edited study trains just what changed, and replaces no run."""
    data = digest([[u.split, u.dialogue_id, u.utterance_id, u.speaker, u.text, u.label] for u in manifest])
    if folds:
        data = digest([data, [[fold.name, sorted(fold.held_out)] for fold in make_folds(manifest, folds)]])
    out = out or results_folder("studies") / f"{slug(name)}-{data[:8]}"
    check_folder(out, "--out", dry_run)
    require_only("a study", out.fetch())
    entries = _entries(table, manifest, _earlier_rows(out, data), bool(folds))
    plans: dict[str, list[RunPlan]] = {}
    for row in _chosen(recipes, only):
        recipe = recipes[row]
        if media := [medium for medium in lacking(recipe, manifest) if medium not in recipe.optional_inputs]:
            entries[row] |= {"runs": [], "missing": f"the data has no {' or '.join(media)}"}
        else:
            plans[row] = plan_seeds(recipe, manifest, store, seeds or table.seeds, dry_run, folds)
    if not plans:
        raise UserError(f"{manifest.source} lacks the audio or video that every row needs. Give a folder with clips.")
    if dry_run:
        return StudyResult(out, details=[_work_table(plans, entries, out)])

    runs: dict[Output, RunPlan] = {}
    for row, seeded in plans.items():
        prepare_runs(own := _by_folder(row, seeded, out))
        entries[row] |= {"runs": [folder.path.relative_to(out.path).as_posix() for folder in own], "missing": None}
        runs |= own
    record = {
        "title": table.title,
        "data": data,
        "reference": table.reference,
        "rows": list(entries.values()),
        "test_rows": None if folds else table.test_rows.get(manifest.corpus),
    }
    with lease(store, out.address, str(out)):
        write_record(out.fetch().path / RECORD, FORMAT_VERSION, record)
        out.publish()
        with cross_validating(runs):
            failures = train_side_by_side(unfinished(runs))
        if len(failures) < len(runs):
            written = report([out], [out / file for file in REPORTS], own_folder=True)
    if failures:
        raise UserError(f"{len(failures)} of {len(runs)} runs failed. The first, {failures[0]}")
    rows = {result.system.name: result.system.runs for result in written.summary.measured}
    return StudyResult(out, rows, written, extraction_tables(runs.values()))


def _earlier_rows(out: Output, data: str) -> dict[str, dict[str, Any]]:
    if not (out / RECORD).exists():
        if present := [file for file in REPORTS if (out / file).exists()]:
            raise UserError(f"{out} already has a {present[0]}, which a study would replace. Choose another --out.")
        return {}
    record = read_record(out.path / RECORD, FORMAT_VERSION, out / RECORD)
    if record["data"] != data:
        raise UserError(f"{out} holds a study of other data or folds. Choose another --out.")
    return {entry["name"]: entry for entry in record["rows"]}


def _entries(
    table: Study, manifest: Manifest, earlier: Mapping[str, dict[str, Any]], has_folds: bool
) -> dict[str, dict[str, Any]]:
    """The record's rows. One that `--only` leaves out keeps the runs that it had."""
    entries = {}
    for row in table.rows:
        paper = None if has_folds else row.paper.get(manifest.corpus)  # A paper's figure is for the corpus's own split.
        fresh: dict[str, Any] = {"runs": [], "missing": "not run yet" if row.recipe else "quoted from the paper"}
        kept = earlier.get(row.name, fresh) if row.recipe else fresh
        entries[row.name] = {**kept, "name": row.name, "paper": paper and paper.model_dump(exclude_none=True)}
    return entries


def _chosen(recipes: Mapping[str, Recipe], only: Sequence[str]) -> list[str]:
    wanted = set(map(slug, only))
    if unknown := [name for name in only if slug(name) not in map(slug, recipes)]:
        raise UserError(f"--only {unknown[0]} is not a row to train. Choose from: {', '.join(map(slug, recipes))}.")
    return [row for row in recipes if not only or slug(row) in wanted]


def _by_folder(row: str, plans: Sequence[RunPlan], out: Output) -> dict[Output, RunPlan]:
    return by_seed(out / f"{slug(row)}-{short_identity(plans)}", plans)


def _work_table(plans: Mapping[str, Sequence[RunPlan]], entries: Mapping[str, Any], out: Output) -> Table:
    rows = []
    for row, entry in entries.items():
        if not (own := plans.get(row)):
            rows.append([row, "-", entry["missing"] or "-", "-"])
            continue
        graphs = [plan.extraction.graph for plan in own]
        steps = [artifact.task for graph in graphs for artifact in graph.unbuilt.values()]
        steps += [f"extract {name}" for graph in graphs for name, task in graph.tasks.items() if task.todo]
        known = all(plan.identity for plan in first_seed(own))
        done = sum((folder / "metrics.json").exists() for folder in _by_folder(row, own, out)) if known else 0
        rows.append(
            [row, own[0].recipe.name, ", ".join(dict.fromkeys(steps)) or "-", f"{len(own) - done} of {len(own)}"]
        )
    return Table(f"Still to do in {out}", ["row", "recipe", "before training", "runs"], rows)
