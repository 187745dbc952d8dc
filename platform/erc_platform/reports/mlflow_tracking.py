"""Copies finished runs and trials to MLflow: their parameters, curves and scores, and the report."""

from __future__ import annotations

import logging
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from erc_platform.errors import UserError
from erc_platform.io.digests import digest
from erc_platform.io.outputs import Output
from erc_platform.process_state import set_environment, set_log_level
from erc_platform.reports.page import as_html
from erc_platform.reports.summary import Summary
from erc_platform.reports.systems import load_systems
from erc_platform.reports.tensorboard import best_tag, tagged
from erc_platform.runs.metrics import main_metrics
from erc_platform.runs.run import Run
from erc_platform.runs.sweep import PAGE, Sweep

EXPERIMENT = "erc-platform"
BATCH = 100
"""The most parameters that MLflow takes in a request."""


class Tracker:
    """Making one checks the server, so that a wrong address is found before training. It sets nothing globally."""

    def __init__(self, uri: str) -> None:
        self.uri = uri
        set_environment({"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2"}, overwrite=False)
        try:
            from mlflow import MlflowClient
        except ImportError as error:
            raise UserError("--mlflow needs MLflow. In erc-platform's folder, run: pip install '.[mlflow]'") from error
        for library in ("mlflow", "alembic"):
            set_log_level(library, logging.ERROR)
        with self._explained("Check the address."):
            self.client, name = MlflowClient(uri), os.environ.get("MLFLOW_EXPERIMENT_NAME") or EXPERIMENT
            found = self.client.get_experiment_by_name(name)
            self.experiment = found.experiment_id if found else self.client.create_experiment(name)

    def log(self, output: Output, runs: Sequence[Run], sweep: Sweep | None = None) -> None:
        """Several runs or trials are nested under one for their folder. What is logged already is skipped."""
        with self._explained(f"The results are in {output}, and a rerun logs them."):
            if [run.output for run in runs] == [output]:
                top = self._log_run(runs[0], output.path.name, parent=None)
            else:
                top = self._log(output.path.name, [output.address], None)
                for trial in (trial for trial in sweep.trials.values() if trial.scored) if sweep else ():
                    key, scores = (
                        [output.address, trial.number, trial.curve],
                        {best_tag(trial.metric): max(trial.curve)},
                    )
                    self._log(f"trial-{trial.number}", key, top, trial.settings, trial.history, scores)
                for run in runs:
                    self._log_run(run, run.folder.relative_to(output.path).as_posix(), top)
            split = "test" if all(run.metrics.get("test", {}).get("rows") for run in runs) else "dev"
            self.client.log_text(top, as_html(Summary.of(*load_systems([output]), split)), "report.html")
            if sweep:
                self.client.log_artifact(top, str(output.path / PAGE))

    def _log_run(self, run: Run, name: str, parent: str | None) -> str:
        shown = main_metrics(run.targets.task, run.metric)
        scores = {f"{split}/{name}": own[name] for split, own in run.metrics.items() for name in shown if name in own}
        scores[best_tag(run.metric)] = scores.pop(f"dev/{run.metric}")
        key = [run.output.address, run.record["identity"]]
        return self._log(name, key, parent, run.flat_settings(), run.record["history"], scores)

    def _log(
        self,
        name: str,
        key: object,
        parent: str | None,
        settings: Mapping[str, Any] | None = None,
        history: Iterable[Mapping[str, Any]] = (),
        scores: Mapping[str, float] | None = None,
    ) -> str:
        from mlflow.entities import Metric, Param

        query = f"tags.erc_key = '{digest(key)}' and attributes.status = 'FINISHED'"
        if found := self.client.search_runs([self.experiment], query, max_results=1):
            return found[0].info.run_id
        tags = {"erc_key": digest(key), **({"mlflow.parentRunId": parent} if parent else {})}
        run_id, now = (
            self.client.create_run(self.experiment, tags=tags, run_name=name).info.run_id,
            int(1e3 * time.time()),
        )
        metrics = [Metric(*pair, now, epoch["epoch"]) for epoch in history for pair in tagged(epoch).items()]
        metrics += [Metric(tag, value, now, 0) for tag, value in (scores or {}).items()]
        parameters = [Param(own, str(value)) for own, value in (settings or {}).items()]
        for start in range(0, max(len(metrics), len(parameters)), BATCH):
            self.client.log_batch(run_id, metrics[start : start + BATCH], parameters[start : start + BATCH])
        self.client.set_terminated(run_id)
        return run_id

    @contextmanager
    def _explained(self, remedy: str) -> Iterator[None]:
        """Each of MLflow's back ends has its own exceptions."""
        try:
            yield
        except UserError:
            raise
        except Exception as error:
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            message = f"--mlflow {self.uri}: {cause}. {remedy}"
            raise UserError(re.sub(r"://[^/@\s]*@", "://", message)) from error  # Without a password in the URI.
