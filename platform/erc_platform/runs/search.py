"""Proposes trials and stops the weak ones: Optuna's TPE with ASHA, or a grid. It sees dev scores alone."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

from erc_platform.process_state import set_log_level
from erc_platform.recipe import Recipe
from erc_platform.recipe.search import Range
from erc_platform.runs.metrics import DEFAULT, dev_score
from erc_platform.runs.sweep import State, Sweep, Trial

REDUCTION = 3
"""At each rung, the best third goes on, for three times as many epochs."""
TRIALS_TO_A_KEY = 10
"""With fewer for each searched key, fANOVA ranks the keys mostly by noise."""


def value_at(recipe: Recipe, key: str) -> Any:
    """None for a key that the recipe leaves to a later default."""
    value: Any = recipe.model_dump(mode="json")
    for name in key.split("."):
        value = (value or {}).get(name)
    return value


def fixed_points(recipe: Recipe) -> list[dict[str, Any]]:
    """The recipe's own setting, and for a grid all its points."""
    space = recipe.search.dimensions
    own = {key: value_at(recipe, key) for key in space}
    axes = (values.points() if isinstance(values, Range) else values for values in space.values())
    grid = [dict(zip(space, point, strict=True)) for point in product(*axes)] if recipe.search.method == "grid" else []
    return [own, *(point for point in grid if point != own)]


def trial_count(recipe: Recipe) -> int:
    if recipe.search.method == "grid":
        return len(fixed_points(recipe)[: recipe.search.trials])
    return recipe.search.trials or recipe.search.USUAL_TRIALS


class _Space:
    """Between settings and Optuna's parameters, in which a choice is its place in the list."""

    def __init__(self, recipe: Recipe) -> None:
        self.dimensions = recipe.search.dimensions
        self.distributions = {key: self._distribution(values) for key, values in self.dimensions.items()}

    @staticmethod
    def _distribution(values: Range | Sequence[Any]) -> BaseDistribution:
        if not isinstance(values, Range):
            return CategoricalDistribution(range(len(values)))
        if values.whole:
            return IntDistribution(int(values.low), int(values.high), log=values.log)
        return FloatDistribution(values.low, values.high, log=values.log)

    def settings(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        return {
            key: values.rounded(parameters[key]) if isinstance(values, Range) else values[parameters[key]]
            for key, values in self.dimensions.items()
        }

    def parameters(self, settings: Mapping[str, Any]) -> dict[str, Any] | None:
        """None for a setting outside the space, as the recipe's own may be."""
        if not all(settings[key] in values for key, values in self.dimensions.items()):
            return None
        return {k: settings[k] if isinstance(v, Range) else v.index(settings[k]) for k, v in self.dimensions.items()}

    def study(self, trials: Iterable[Trial], seed: int) -> optuna.Study:
        """A failed trial counts as a score of 0, so that its neighbourhood is avoided."""
        set_log_level("optuna", optuna.logging.ERROR)
        study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed % 2**32))
        for trial in trials:
            if (parameters := self.parameters(trial.settings)) is not None:
                state = TrialState.COMPLETE if trial.settled else TrialState.RUNNING
                value = trial.score or 0 if trial.settled else None
                study.add_trial(
                    create_trial(state=state, value=value, params=parameters, distributions=self.distributions)
                )
        return study


class SearchState:
    """All its state is the sweep's trials, so a rerun goes on where any earlier one ended."""

    def __init__(self, recipe: Recipe, sweep: Sweep, changed: Callable[[Trial], None] = lambda trial: None) -> None:
        self.recipe, self.sweep, self.changed = recipe, sweep, changed
        self.space, self.points = _Space(recipe), fixed_points(recipe)
        count = max(trial_count(recipe), len(sweep.trials))
        self.waiting = [n for n in range(count) if not (n in sweep.trials and sweep.trials[n].settled)]

    @property
    def remaining(self) -> int:
        return len(self.waiting)

    def ask(self) -> Trial | None:
        if not self.waiting:
            return None
        number = self.waiting.pop(0)
        if number in self.sweep.trials:
            settings = self.sweep.trials[number].settings
        elif number < len(self.points):
            settings = self.points[number]
        else:
            study = self.space.study(self.sweep.trials.values(), self.recipe.train.seed * 100_003 + number)
            settings = self.space.settings(study.ask(self.space.distributions).params)
        return self._record(Trial(number, settings, metric=self.recipe.train.metric or DEFAULT))

    def report(self, number: int, history: Sequence[Mapping[str, Any]], seconds: float, last: bool) -> bool:
        """Whether the trial should go on."""
        curve, losses = list(map(dev_score, history)), [epoch["loss"] for epoch in history]
        trial = replace(self.sweep.trials[number], curve=curve, losses=losses, seconds=round(seconds, 3))
        state: State = "finished" if last else "stopped" if self._lags(trial) else "running"
        self._record(replace(trial, state=state))
        return state == "running"

    def fail(self, number: int, error: str, state: State) -> None:
        self._record(replace(self.sweep.trials[number], state=state, error=error))

    def _record(self, trial: Trial) -> Trial:
        self.sweep.trials[trial.number] = trial
        self.changed(trial)
        return trial

    def _lags(self, trial: Trial) -> bool:
        """ASHA (Li et al., 2020), on the best score so far. The recipe's own setting always runs whole."""
        search, epochs = self.recipe.search, len(trial.curve)
        first = search.min_epochs or max(self.recipe.train.epochs // 10, 3)
        rungs = [first * REDUCTION**rung for rung in range(epochs.bit_length())]
        if search.method == "grid" or not search.asha or not trial.number or epochs not in rungs:
            return False
        rivals = [max(t.curve[:epochs]) for t in self.sweep.trials.values() if len(t.curve) >= epochs]
        better = sum(score > max(trial.curve) for score in rivals)
        return len(rivals) >= REDUCTION and better >= (len(rivals) + 1) / REDUCTION


def fewest_for_importance(recipe: Recipe) -> int:
    return TRIALS_TO_A_KEY * len(recipe.search.dimensions)


def importance(recipe: Recipe, sweep: Sweep) -> dict[str, float]:
    """Each key's share of the variation in dev scores, by fANOVA. Empty until there is enough to go by."""
    space = _Space(recipe)
    study = space.study((trial for trial in sweep.trials.values() if trial.scored), seed=0)
    if len(study.trials) < fewest_for_importance(recipe) or len({trial.value for trial in study.trials}) == 1:
        return {}
    with warnings.catch_warnings(action="ignore"):
        evaluator = optuna.importance.FanovaImportanceEvaluator(n_trees=16, seed=0)
        try:
            return {k: float(v) for k, v in optuna.importance.get_param_importances(study, evaluator=evaluator).items()}
        except RuntimeError:  # No tree found a split.
            return {}
