"""The search, its folder and its page, without Ray, on a made-up landscape of scores."""

import math

import pytest
import tiny
from support import refusal
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from erc_platform.errors import UserError
from erc_platform.io.outputs import Output
from erc_platform.recipe import dump_recipe, load_recipe, override
from erc_platform.reports.sweep_page import as_sweep_page
from erc_platform.reports.tensorboard import write_board
from erc_platform.runs.search import SearchState, importance
from erc_platform.runs.sweep import Sweep, Trial
from erc_platform.training.classifier import ClassifierTrainer
from erc_platform.workflows.tune import _compare_finalists


def peak(settings):
    """Best at a learning rate of 1e-3; the other settings hardly matter."""
    return 0.7 - 0.1 * abs(math.log10(settings["train.learning_rate"] / 1e-3)) + settings["train.focal_gamma"] / 1000


def swept(folder, *words, stop_after=None):
    recipe = load_recipe("ssean", words)
    sweep = Sweep.open(Output(folder), "one")
    search = SearchState(recipe, sweep, lambda trial: sweep.save() if len(trial.curve) < 2 or trial.settled else None)
    while (trial := search.ask()) and trial.number != stop_after:
        history = []
        while not history or search.report(trial.number, history, 1.0, last=len(history) == recipe.train.epochs):
            history.append({"dev_weighted_f1": peak(trial.settings) * (1 - 0.5 ** (len(history) + 1)), "loss": 1})
    return recipe, sweep


def test_the_first_trial_is_the_recipe_and_the_search_closes_in_on_the_peak(tmp_path):
    recipe, sweep = swept(tmp_path, "search.trials=40")
    assert list(sweep.trials[0].settings.values()) == [1e-4, 2, "log"] and len(sweep.trials[0].curve) == 30
    scores = [peak(trial.settings) for trial in sweep.trials.values()]
    assert sum(scores[25:]) / 15 > sum(scores[1:10]) / 9 + 0.02 and sweep.winner.score > 0.69
    stopped = [trial for trial in sweep.trials.values() if trial.state == "stopped"]
    assert len(stopped) > 15 and {len(trial.curve) for trial in stopped} <= {3, 9, 27} and sweep.winner not in stopped
    assert importance(recipe, sweep)["train.learning_rate"] > 0.7


def test_an_interrupted_or_extended_sweep_ends_as_an_unbroken_one(tmp_path):
    swept(tmp_path / "broken", "search.trials=13", stop_after=11)
    assert Sweep.load(Output(tmp_path / "broken")).trials[11].state == "running"
    assert swept(tmp_path / "broken", "search.trials=15")[1].trials == swept(tmp_path, "search.trials=15")[1].trials
    with pytest.raises(UserError, match="other settings"):
        Sweep.open(Output(tmp_path), "two")


def test_a_grid_runs_every_point_whole(tmp_path):
    space = "search.space={train.learning_rate: {low: 1e-4, high: 1e-2, log: true}, train.focal_gamma: [2, 0]}"
    words = [space, "search.space.train.class_weights=null", "search.space.model.screening=[true, false]"]
    recipe, sweep = swept(tmp_path, "search.method=grid", *words)
    points = [tuple(trial.settings.values()) for trial in sweep.trials.values()]
    assert points == [(r, g, s) for r in (1e-4, 1e-3, 1e-2) for g in (2, 0) for s in (True, False)]
    assert {trial.state for trial in sweep.trials.values()} == {"finished"}
    (tmp_path / "saved.yaml").write_text(dump_recipe(recipe))
    assert load_recipe(str(tmp_path / "saved.yaml")) == recipe


def test_a_crashed_trial_is_tried_again_and_a_failed_one_is_not(tmp_path):
    recipe, sweep = swept(tmp_path, "search.trials=3")
    SearchState(recipe, sweep).fail(1, "diverged", "failed")
    SearchState(recipe, sweep).fail(2, "its node died", "crashed")
    assert SearchState(recipe, sweep).waiting == [2] and [trial.number for trial in sweep.ranked()] == [0, 1, 2]


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ("{model.dropot: [0.1]}", "unknown key model.dropot. Did you mean dropout?"),
        ("{model.dropout: {low: 0, high: 2}}", "a value for model.dropout that does not work"),
        ("{model.dropout: {low: 0.5, high: 0.1}}", "model.dropout: low must be below high"),
        ("{model.dropout: 0.5}", "needs a list of choices, or a range"),
        ("{features.text.layers: {low: 1, high: 4}}", "Give it a list of choices"),
        ("{ignore_labels: [[fear]]}", "ignore_labels cannot be searched"),
        (f"{{features.text.max_tokens: {list(range(1, 70))}}}", "69 sets of features extracted, and the limit is 64"),
    ],
)
def test_a_wrong_space_is_refused_before_any_work(space, message, recipe_file, corpus):
    assert message in refusal("tune", recipe_file, "--data", corpus, "--dry-run", f"search.space={space}")


def test_tensorboard_reads_each_epoch_once(tmp_path):
    history = [{"epoch": n, "loss": 1 / n, "dev_weighted_f1": n / 8} for n in range(1, 5)]
    write_board(tmp_path, [{"epoch": 1, "loss": 9, "dev_weighted_f1": 0}])  # An abandoned run.
    for count in (1, 2, 2, 4):
        write_board(tmp_path, history[:count], {"rate": 0.1, "inputs": ["a"]} if count == 4 else None)
    events = EventAccumulator(str(tmp_path)).Reload()
    assert [(event.step, event.value) for event in events.Scalars("dev/weighted_f1")] == [
        (n, n / 8) for n in range(1, 5)
    ]
    assert events.PluginTagToContent("hparams")


def test_the_page_sorts_draws_and_keeps_text_as_text(tmp_path, browser):
    odd = "<img src=x onerror=alert(1)></script>"
    recipe, sweep = swept(tmp_path, "search.trials=12", f"search.space.features.text.model=[plain, '{odd}']")
    SearchState(recipe, sweep).fail(5, odd, "failed")
    (file := tmp_path / "sweep.html").write_text(as_sweep_page(recipe, sweep, running=True))
    page, problems = browser.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
    page.clock.install()
    page.goto(file.as_uri())

    def column(place):
        return page.locator(f"#leaderboard td:nth-child({place})").all_text_contents()

    assert column(1) == [str(trial.number) for trial in sweep.ranked()]
    page.get_by_role("button", name="train.learning_rate").click()
    assert list(map(float, column(3))) == sorted(t.settings["train.learning_rate"] for t in sweep.trials.values())
    drawn = {"#parallel .js-line": 11, "#curves .js-line": 11, "#slices .point": 44, "#importance .point": 0, "img": 0}
    assert {selector: page.locator(selector).count() for selector in drawn} == drawn
    assert "it needs 40 scored trials" in page.content()
    assert page.locator("#failures .cause").all_text_contents() == [odd]
    assert odd in page.locator("#parallel .annotation-text").all_text_contents()

    file.write_text(
        as_sweep_page(*swept(tmp_path, "search.trials=14", "search.space.features.text.model=[plain]"), False)
    )
    with page.expect_navigation():
        page.clock.fast_forward(20_000)
    assert page.locator("#progress").text_content() == "14 of 14" and column(3) == sorted(column(3), key=float)
    assert problems == []


def test_the_page_shows_importance_with_enough_trials_and_says_when_tuning_gained_nothing(tmp_path, browser):
    def opened(recipe, sweep, own, challenger):
        number = sweep.contenders(1)[1].number
        sweep.finalists, sweep.repeats = [0, number], {0: dict(enumerate(own)), number: dict(enumerate(challenger))}
        (page := browser.new_page()).set_content(as_sweep_page(recipe, sweep, False))
        assert page.locator("#finalists tbody tr").count() == 2
        return page.locator("#importance .point").count(), page.locator("#verdict").text_content()

    many = swept(tmp_path / "a", "search.trials=30")
    points, verdict = opened(*many, [0.60, 0.62], [0.68, 0.70])
    assert points == 3 and verdict.endswith("by 8.00 points on dev, with a standard error of 1.41.")
    assert opened(*many, [0.60, 0.62], [0.61, 0.63])[1].endswith("That is within the noise.")
    points, verdict = opened(*swept(tmp_path / "b", "search.trials=4"), [0.5, 0.75], [0.75, 0.5])
    assert points == 0 and verdict.startswith("Tuning gained nothing: no trial beat the recipe's own setting")


def test_the_winner_is_the_best_over_new_seeds_and_not_the_luckiest_trial(
    recipe_file, manifest, filled_store, tmp_path
):
    recipe = tiny.recipe(recipe_file, *tiny.TEXT_ONLY, "search.finalists=3", "search.seeds=2", "train.epochs=8")
    rates, lucky = [0.01, 1e-9, 1e-9, 1e30, 0.03, 0.02], [0.1, 0.99, 0.98, 0.97, 0.96, 0.2]
    trials = {n: Trial(n, {"train.learning_rate": rates[n]}, "finished", [lucky[n]], [1.0]) for n in range(6)}
    sweep, plans = Sweep(Output(tmp_path), "one", trials), {"[]": tiny.extracted(recipe, manifest, filled_store)}
    _compare_finalists(recipe, sweep, plans)

    def alone(number, seed):
        settings = override(recipe, {"train.learning_rate": rates[number], "train.seed": seed})
        _, history = ClassifierTrainer.of(tiny.experiment(settings, manifest, filled_store)).fit()
        return max(epoch["dev_weighted_f1"] for epoch in history)

    expected = {number: {seed: alone(number, seed) for seed in (1, 2)} for number in (0, 1, 4)}
    saved = Sweep.load(Output(tmp_path))
    assert saved == sweep and saved.finalists == [0, 1, 3, 4] and saved.repeats == expected | {3: {1: 0, 2: 0}}
    assert saved.winner.number == max(expected, key=lambda number: sum(expected[number].values())) != 1
    _compare_finalists(recipe, saved, plans={})  # A rerun trains nothing, so it needs no features.
    assert saved == sweep
