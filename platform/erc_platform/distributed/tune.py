"""Runs a sweep's trials on Ray Tune. A trial drives its `Trainer` itself: a nested Ray trainer takes 36 s to start."""

from __future__ import annotations

import logging
import uuid
from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from erc_platform.distributed.autoscaler import watching_launches
from erc_platform.distributed.capacity import Pool
from erc_platform.distributed.shipping import WithPlugins
from erc_platform.errors import UserError
from erc_platform.hardware.allocator import keep_freed_memory
from erc_platform.hardware.gpu import claim_device
from erc_platform.process_state import set_environment, set_log_level
from erc_platform.recipe import override
from erc_platform.runs.search import SearchState
from erc_platform.runs.sweep import Trial
from erc_platform.training.experiment import Experiment

RESTARTS = 3
QUIET = {
    # Even at verbose=0 the newer output prints a banner, which points to a folder that is deleted below.
    "RAY_AIR_NEW_OUTPUT": "0",
    # The sweep's own folder is what resumes it, and holds its logs.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
}


class SweepTrial(tune.Trainable):
    """A step is an epoch. The actor goes on to other trials, and keeps its features."""

    experiments: Mapping[str, Experiment]
    device: str

    def setup(self, config: dict[str, Any], experiments: Mapping[str, Experiment], gpu_share: float) -> None:  # type: ignore[override]
        keep_freed_memory()
        self.experiments, self.device = experiments, claim_device(gpu_share)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.trial = new_config
        self.trainer: Any = None
        self.seconds = 0.0
        return True

    def step(self) -> dict[str, Any]:
        from erc_platform.training.classifier import ClassifierTrainer

        try:
            if not self.trainer:
                experiment = self.experiments[self.trial["features"]]
                recipe = override(experiment.recipe, dict(self.trial["settings"]))
                self.trainer = ClassifierTrainer.of(experiment.with_recipe(recipe), self.device)
                self.epochs = self.trainer.epochs()
            began = perf_counter()
            next(self.epochs)
            self.seconds += perf_counter() - began
        except UserError as error:
            return {"done": True, "failure": str(error)}
        return {
            "done": self.trainer.done,
            "whole": self.trainer.done,
            "epochs": self.trainer.history,
            "seconds": self.seconds,
        }


class _Proposals(Searcher):
    def __init__(self, search: SearchState, features: Callable[[Trial], str]) -> None:
        super().__init__("dev_score", "max")
        self.search, self.features = search, features

    def suggest(self, trial_id: str) -> Any:
        if not (trial := self.search.ask()):
            return Searcher.FINISHED
        # Tune would take a dotted key apart, so the settings go as pairs.
        return {"number": trial.number, "settings": tuple(trial.settings.items()), "features": self.features(trial)}

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        """The scheduler hears of it too, and with the trial's number."""

    def __reduce__(self) -> tuple:
        """Tune pickles these to restore from, which the sweep's folder serves for here."""
        return Searcher, ()


class _Halving(FIFOScheduler):
    def __init__(self, search: SearchState) -> None:
        super().__init__()
        self.search = search

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict) -> str:
        going_on = self.search.report(trial.config["number"], result["epochs"], result["seconds"], last=False)
        return self.CONTINUE if going_on else self.STOP

    def on_trial_complete(self, tune_controller: Any, trial: Any, result: dict) -> None:
        if "failure" in result:
            self.search.fail(trial.config["number"], result["failure"], "failed")
        elif result["whole"]:
            self.search.report(trial.config["number"], result["epochs"], result["seconds"], last=True)

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        if trial.run_metadata.num_failures > RESTARTS:
            lines = str(trial.get_pickled_error() or trial.get_error() or "").strip().splitlines()
            self.search.fail(trial.config["number"], "".join(lines[-1:]) or "Its worker died.", "crashed")

    def __reduce__(self) -> tuple:
        return FIFOScheduler, ()


def tune_on_ray(
    search: SearchState, experiments: Mapping[str, Experiment], features: Callable[[Trial], str], pool: Pool
) -> None:
    """`features` gives the key of the experiment that has a trial's features."""
    set_environment(QUIET, overwrite=False)
    set_log_level("ray.tune", logging.CRITICAL)
    first = next(iter(experiments.values()))
    store, name = first.store, f"tune-{first.recipe.name}-{uuid.uuid4().hex[:8]}"
    known = {key: experiment.without_test() for key, experiment in experiments.items()}
    trainable = tune.with_parameters(SweepTrial, experiments=WithPlugins(known), gpu_share=pool.gpus)
    try:
        # Tuner would save itself to be restored, and read every trial's folder back at the end.
        with watching_launches(pool.resource):
            tune.run(
                tune.with_resources(trainable, {"cpu": pool.cpus, "gpu": pool.gpus}),
                name=name,
                search_alg=_Proposals(search, features),
                scheduler=_Halving(search),
                num_samples=search.remaining,
                max_concurrent_trials=pool.size,
                reuse_actors=True,
                max_failures=RESTARTS,
                raise_on_failed_trial=False,
                trial_name_creator=lambda trial: f"{first.recipe.name}-trial-{trial.config['number']}",
                trial_dirname_creator=lambda trial: trial.trial_id,
                storage_path=store.scratch,
                storage_filesystem=store.fs,
                verbose=0,
            )
    except ray.tune.TuneError as error:
        raise error.__cause__ or error.__context__ or error from None
    finally:
        store.clear_scratch(name)
