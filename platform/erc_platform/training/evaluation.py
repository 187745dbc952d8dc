"""Scores the chosen weights on dev and test. This is the only place that reads test features."""

from __future__ import annotations

from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from erc_platform.runs.calibration import calibrated, fit_temperature
from erc_platform.runs.metrics import score
from erc_platform.training.data import load_split
from erc_platform.training.experiment import Experiment
from erc_platform.training.steps import probabilities


def utterances(experiment: Experiment) -> pa.Table:
    """The dialogues that were scored, row for row as in the predictions, so that a report needs no corpus."""
    rows = [u for split in ("dev", "test") for u in experiment.manifest.split(split)]
    names = ("split", "dialogue_id", "utterance_id", "speaker", "text")
    return pa.table({name: pa.array([getattr(u, name) for u in rows], pa.string()) for name in names})


def evaluate(experiment: Experiment, weights: dict[str, Tensor]) -> tuple[pa.Table, dict[str, Any]]:
    """The predictions table, and the metrics by split. Dev's hold the temperature that calibrates both splits."""
    labels = experiment.manifest.labels
    model = experiment.recipe.model.build(experiment.inputs, len(labels))
    model.load_state_dict(weights)
    tables, metrics = [], {}
    for split in ("dev", "test"):
        if not (dialogues := load_split(experiment, split)):
            continue
        shares = probabilities(model, dialogues, len(labels)).numpy()
        predicted = shares.argmax(axis=1)
        truth = torch.cat([dialogue.labels for dialogue in dialogues]).numpy()
        metrics[split] = score(truth, predicted, labels)
        if split == "dev":
            metrics[split]["temperature"] = fit_temperature(shares, truth)
        shares = calibrated(shares, metrics["dev"]["temperature"])
        rows = list(experiment.manifest.split(split))
        columns = {
            name: pa.array([getattr(u, name) for u in rows], pa.string())
            for name in ("split", "dialogue_id", "utterance_id", "label")
        }
        columns["predicted"] = pa.array([labels[number] for number in predicted])
        tables.append(pa.table(columns | {f"p_{label}": shares[:, i] for i, label in enumerate(labels)}))
    return pa.concat_tables(tables), metrics
