"""Runs a sweep's trials on Ray Tune. A trial calls the training loop directly: a nested trainer takes 36 s to start."""

from __future__ import annotations

import logging
import os
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ray import tune

from erc_platform.distributed.capacity import Pool
from erc_platform.recipe import override
from erc_platform.sweeps import Trial
from erc_platform.training.experiment import Experiment


def tune_on_ray(experiment: Experiment, trials: Sequence[Trial], pool: Pool, finished: Callable[[Trial], None]) -> None:
    """Calls `finished` on the driver as each trial ends."""
    waiting = {trial.number: trial for trial in trials}

    class Collector(tune.Callback):
        def on_trial_result(self, iteration: int, trials: list, trial: Any, result: dict, **info: Any) -> None:
            if "outcome" in result and (proposed := waiting.pop(trial.config["trial"]["number"], None)):
                finished(replace(proposed, **result["outcome"]))

        def __reduce__(self) -> tuple:
            # Tune pickles its callbacks to restore from; the sweep's folder serves for that here.
            return tune.Callback, ()

    # Even at verbose=0 the newer output prints a banner, which points to a folder that is deleted below.
    os.environ.setdefault("RAY_AIR_NEW_OUTPUT", "0")
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    store, name = experiment.store, f"tune-{uuid.uuid4().hex[:8]}"
    trainable = tune.with_parameters(_run_trial, experiment=experiment.without_test(), device=pool.device)
    tuner = tune.Tuner(
        tune.with_resources(trainable, {"cpu": pool.cpus, "gpu": pool.gpus}),
        param_space={"trial": tune.grid_search([{"number": t.number, "settings": t.settings} for t in trials])},
        tune_config=tune.TuneConfig(
            reuse_actors=True,
            max_concurrent_trials=pool.size,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name=name, storage_path=store.scratch, storage_filesystem=store.fs, verbose=0, callbacks=[Collector()]
        ),
    )
    try:
        errors = tuner.fit().errors
    finally:
        store.clear_scratch(name)
    if errors:
        raise errors[0]
    if waiting:  # Tune catches Ctrl-C, and returns as if it had ended.
        raise KeyboardInterrupt


def _run_trial(config: dict[str, Any], experiment: Experiment, device: str) -> None:
    from erc_platform.training.fit import Fit
    from erc_platform.training.loop import Diverged, best_epoch

    fit = Fit.of(replace(experiment, recipe=override(experiment.recipe, config["trial"]["settings"])), device)
    try:
        while not fit.done:
            fit.run_epoch()
    except Diverged as error:
        tune.report({"outcome": {"error": str(error)}})
        return
    best, curve = best_epoch(fit.history), [epoch["dev_weighted_f1"] for epoch in fit.history]
    tune.report({"outcome": {"dev_weighted_f1": best["dev_weighted_f1"], "epoch": best["epoch"], "curve": curve}})
