from dataclasses import replace

import pytest

from erc_platform.errors import UserError
from erc_platform.recipe import load_recipe
from erc_platform.sweeps import Sweep, propose


def test_the_first_trial_is_the_recipe_and_the_rest_cover_the_space():
    trials = propose(load_recipe("ssean", ["search.trials=60"]))
    rates, gammas, schemes = zip(*(trial.settings.values() for trial in trials), strict=True)
    assert (rates[0], gammas[0], schemes[0]) == (1e-4, 2, "log")
    assert 3e-5 <= min(rates) < 1e-4 < 1e-3 < max(rates) <= 3e-3 and 0 <= min(gammas) < 1 < 3 < max(gammas) <= 4
    assert set(schemes[1:6]) == {"none", "log", "inverse", "inverse_sqrt", "effective_number"}
    assert propose(load_recipe("ssean", ["search.trials=5"])) == trials[:5]


def test_a_sweep_reopens_ranked_by_dev_and_only_as_itself(tmp_path):
    sweep, trials = Sweep.open(tmp_path, "one"), propose(load_recipe("ssean"))
    sweep.add(replace(trials[0], error="diverged"))
    for number, score in [(3, 0.6), (2, 0.6), (1, 0.0)]:
        sweep.add(replace(trials[number], dev_weighted_f1=score))
    assert [trial.number for trial in Sweep.open(tmp_path, "one").ranked()] == [2, 3, 1, 0]
    with pytest.raises(UserError, match="other settings"):
        Sweep.open(tmp_path, "two")
