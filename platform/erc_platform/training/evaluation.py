"""Scores the chosen weights on dev and test. This is the only place that reads test features."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

import pyarrow as pa
from torch import Tensor

from erc_models.ridge.network import Ridge
from erc_platform.corpora.dialogues import Utterance
from erc_platform.corpora.manifest import SPLITS
from erc_platform.runs.calibration import Calibration, truth_columns
from erc_platform.runs.metrics import DEFAULT, score
from erc_platform.runs.unit_columns import unit_columns
from erc_platform.training.data import load_split
from erc_platform.training.experiment import Experiment
from erc_platform.training.steps import outputs


def utterances(experiment: Experiment) -> pa.Table:
    """The dialogues that were scored, row for row as in the predictions, so that a report needs no corpus."""
    rows = [u for split in ("dev", "test") for u in experiment.manifest.split(split)]
    columns = _text_columns(rows, ["split", "dialogue_id", "utterance_id", "speaker", "text"])
    return pa.table(columns | unit_columns(experiment.manifest, rows))


def _text_columns(rows: Iterable[Utterance], names: Sequence[str]) -> dict[str, pa.Array]:
    columns = zip(*map(attrgetter(*names), rows), strict=True)
    return {name: pa.array(values, pa.string()) for name, values in zip(names, columns, strict=True)}


def evaluate(experiment: Experiment, weights: dict[str, Tensor]) -> tuple[pa.Table, dict[str, Any]]:
    """The predictions table, and the metrics by split. Dev's hold the calibration that both splits get."""
    manifest, targets = experiment.manifest, experiment.manifest.targets
    model = experiment.recipe.model.build_for(experiment.inputs, len(targets), targets.task)
    model.load_state_dict(weights)
    rows = {split: manifest.split(split) for split in SPLITS}
    truth = {split: targets.encode(u.label for u in rows[split]) for split in SPLITS}
    models = {"dev": model.before_refit() if isinstance(model, Ridge) else model, "test": model}
    found = {
        split: outputs(models[split], load_split(experiment, split), len(targets)).numpy()
        for split in models
        if len(truth[split])
    }
    metric = experiment.recipe.train.metric or DEFAULT
    calibration = Calibration.fit(targets, found["dev"], truth["dev"], truth["train"], metric)
    tables, metrics = [], {}
    for split, own in found.items():
        metrics[split] = score(truth[split], calibration.decide(own), targets)
        columns = _text_columns(rows[split], ["split", "dialogue_id", "utterance_id", "label"])
        tables.append(pa.table(columns | calibration.columns(own) | truth_columns(truth[split], targets)))
    metrics["dev"] |= calibration.fitted
    return pa.concat_tables(tables), metrics
