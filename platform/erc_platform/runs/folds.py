"""A cross-validation's folder: a run for each fold, every row's held-out prediction, and the scores over all."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from erc_platform.corpora.folds import Fold
from erc_platform.errors import UserError
from erc_platform.io.outputs import Output
from erc_platform.io.records import parquet_bytes, read_record, write_record, write_whole
from erc_platform.runs.metrics import over_folds, score
from erc_platform.runs.run import Run, differing_settings, seed_folders

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
RECORD, PREDICTIONS, METRICS = "folds.json", "predictions.parquet", "metrics.json"


@dataclass(frozen=True)
class CrossValidation:
    """One seed's `runs`, one for each fold. `metrics` has their "mean" and "deviation", and the "pooled" scores."""

    output: Output
    runs: Sequence[Run]
    metrics: Mapping[str, Any]

    @classmethod
    def load(cls, folder: Output) -> CrossValidation:
        if not (folder / METRICS).exists():
            raise UserError(f"{folder} is a cross-validation whose folds are not all finished. Rerun its command.")
        runs = [Run.load(fold_folder(folder, name)) for name in _record(folder)["folds"]]
        return cls(folder, runs, json.loads((folder.path / METRICS).read_bytes()))

    def predictions(self) -> pd.DataFrame:
        """Each row of the corpus once, as predicted by the `fold` that held it out."""
        return pq.read_table(self.output.path / PREDICTIONS).to_pandas()


def fold_folder(folder: Output, name: str) -> Output:
    return folder / f"fold-{name}"


def _record(folder: Output) -> dict[str, Any]:
    return read_record(folder.path / RECORD, FORMAT_VERSION, folder / RECORD)


def _described(folds: Sequence[Fold]) -> dict[str, Any]:
    return {"protocol": folds[0].manifest.protocol, "folds": [fold.name for fold in folds]}


def require_same_folds(folder: Output, folds: Sequence[Fold]) -> None:
    if not (folder / RECORD).exists():
        if present := [name for name in (PREDICTIONS, METRICS) if (folder / name).exists()]:
            raise UserError(f"{folder} already has a {present[0]}, which --folds would replace. Choose another --out.")
    elif not _described(folds).items() <= _record(folder).items():
        raise UserError(f"{folder} holds a cross-validation with other folds. Choose another --out.")


def begin(folder: Output, folds: Sequence[Fold]) -> None:
    require_same_folds(folder, folds)
    write_record(folder.path / RECORD, FORMAT_VERSION, _described(folds))
    (folder / RECORD).publish()


def finish(folder: Output, folds: Sequence[Fold]) -> None:
    """Joins the folds' test predictions and scores them, unless that is done or a fold is unfinished."""
    if (folder / METRICS).exists() or not all((fold_folder(folder, f.name) / METRICS).exists() for f in folds):
        return
    runs, tables = [Run.load(fold_folder(folder, fold.name)) for fold in folds], []
    for fold, run in zip(folds, runs, strict=True):
        table = pq.read_table(run.folder / PREDICTIONS, filters=[("split", "=", "test")])
        table = table.filter([key in fold.held_out for key in _keys(table)])
        tables.append(table.add_column(1, "fold", pa.repeat(fold.name, len(table))))
    table, targets = pa.concat_tables(tables), runs[0].targets
    places = {(u.dialogue_id, u.utterance_id): place for place, u in enumerate(folds[0].manifest)}
    table = table.take(np.argsort([places[key] for key in _keys(table)]))
    write_whole(folder.path / PREDICTIONS, parquet_bytes(table))
    by_fold = {fold.name: run.metrics["test"] for fold, run in zip(folds, runs, strict=True)}
    truth, predicted = (targets.encode(table[column].to_pylist()) for column in ("label", "predicted"))
    metrics = {
        "protocol": runs[0].record["protocol"],
        **over_folds(list(by_fold.values()), targets),
        "pooled": score(truth, predicted, targets),
        "folds": by_fold,
    }
    write_whole(folder.path / METRICS, json.dumps(metrics, indent=2).encode())
    folder.publish()


def _keys(table: pa.Table) -> list[tuple[str, str]]:
    return list(zip(table["dialogue_id"].to_pylist(), table["utterance_id"].to_pylist(), strict=True))


def runs_in(folder: Output) -> list[Run]:
    """The runs of one setting: one run, or its seeds, or its folds, or each seed's folds."""
    seeds = list(seed_folders(folder).values())
    if (folder / RECORD).exists():
        return _runs_of(folder)
    if (folder / "run.json").exists():
        run = Run.load(folder)
        if not (seeds := [seed for seed in seeds if (seed / METRICS).exists()]):
            return [run]
        if not any(Run.load(seed).record["identity"] == run.record["identity"] for seed in seeds):
            raise UserError(f"{folder} holds a run, and runs by seed with other settings. Move the seed-* folders out.")
    if not seeds:
        raise UserError(f"{folder} holds no finished run. Give the folder of a run, a sweep or a study.")
    first, *others = runs = [run for seed in seeds for run in _runs_of(seed)]
    for other in others:
        if differing_settings([first, other]).keys() - {"train.seed"}:
            raise UserError(f"{first.output} and {other.output} differ in more than the seed. Name each by itself.")
    return runs


def _runs_of(folder: Output) -> list[Run]:
    return list(CrossValidation.load(folder).runs) if (folder / RECORD).exists() else [Run.load(folder)]
