"""Measures, on simulated systems, how often a report's intervals and paired test are wrong.

    python -m benchmarks.intervals [--trials N]

Speakers differ in how hard they are and in their mix of labels. Each system also suits some speakers better than
others, and each of its seeds may be better or worse. The true score is that of a very large sample of speakers.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from erc_platform import console
from erc_platform.corpora.targets import Targets
from erc_platform.reports.statistics import Difference, Outcomes
from erc_platform.reports.units import Units
from erc_platform.runs.metrics import metrics_of

TASKS = {
    "classes": Targets(("neutral", "joy", "anger", "fear")),
    "multilabel": Targets(("joy", "anger", "fear"), "multilabel"),
    "continuous": Targets(("valence", "arousal"), "continuous"),
}
SPEAKER_COUNTS = (2, 3, 5, 10, 40)
CLASS_SHARES = np.array([0.45, 0.25, 0.2, 0.1])
GAIN = 0.5
"""The extra skill of a better system, which is worth about 12 points of accuracy."""


@dataclass(frozen=True)
class Scenario:
    task: str = "classes"
    speakers: int = 10
    rows: int = 30
    """Of a typical speaker."""
    size_spread: float = 0.0
    """The deviation of the logarithm of a speaker's number of rows."""
    skill: float = 1.5
    """How far the signal stands above the noise, in the noise's deviations."""
    speaker_spread: float = 0.3
    """The deviation of skill over speakers: once for all systems, and once more for each."""
    seeds: int = 1
    seed_spread: float = 0.0


@dataclass(frozen=True)
class Rates:
    """Shares of the trials."""

    false_alarms: float
    """p < 0.05 for two equally good systems."""
    coverage: float
    """The interval holds the true score."""
    gain_coverage: float
    """The interval of a better system's gain holds the true gain."""
    power: float
    """The better system is found better, with p < 0.05."""


def draw_systems(scenario: Scenario, gains: Sequence[float], random: np.random.Generator) -> list[Outcomes]:
    """Draws a test split, and the predictions of one system for each gain in skill."""
    targets = TASKS[scenario.task]
    sizes = np.ceil(scenario.rows * random.lognormal(0, scenario.size_spread, scenario.speakers)).astype(int)
    speaker = np.repeat(np.arange(scenario.speakers), sizes)
    shape = (len(speaker), len(targets))

    def by_speaker(columns: int) -> np.ndarray:
        return random.normal(0, scenario.speaker_spread, (scenario.speakers, columns))[speaker]

    if scenario.task == "classes":
        truth = (np.log(CLASS_SHARES) + by_speaker(len(targets)) + random.gumbel(size=shape)).argmax(axis=1)
        signal = np.eye(len(targets))[truth]
    elif scenario.task == "multilabel":
        truth = (by_speaker(len(targets)) + random.normal(size=shape) > 0.5).astype(float)
        signal = truth - 0.5
    else:
        truth = by_speaker(len(targets)) + random.normal(size=shape)
        signal = truth / 2
    rows = [{"dialogue_id": number, "label": label} for number, label in enumerate(targets.decode(truth))]
    units = Units("speakers", speaker)

    systems = []
    shared_skill, shared_noise = scenario.skill + by_speaker(1), random.normal(size=shape)
    for gain in gains:
        skill = shared_skill + gain + by_speaker(1) + random.normal(0, scenario.seed_spread, (scenario.seeds, 1, 1))
        noise = (shared_noise + random.normal(size=(scenario.seeds, *shape))) / np.sqrt(2)
        values = skill * signal + noise
        predicted = {"classes": values.argmax(axis=-1), "multilabel": 1.0 * (values > 0), "continuous": values}
        systems.append(Outcomes(targets, rows, values, predicted[scenario.task], units))
    return systems


@cache
def true_scores(scenario: Scenario, gain: float) -> dict[str, float]:
    """Returns each metric's mean over seeds, on a very large number of speakers."""
    from scipy.stats import norm

    seeds = 9 if scenario.seed_spread else 1
    offsets = norm.ppf((np.arange(seeds) + 0.5) / seeds) * scenario.seed_spread
    population = replace(scenario, speakers=100_000, rows=1, seeds=1, seed_spread=0)
    systems = draw_systems(population, gain + offsets, np.random.default_rng(0))
    scores = [system.scores()[0] for system in systems]
    return {metric: float(np.mean([score[metric] for score in scores])) for metric in metrics_of(systems[0].targets)}


def simulate(scenario: Scenario, metric: str, trials: int) -> Rates:
    """Counts how often the interval and the test are right."""
    population = replace(scenario, speakers=0, rows=0, size_spread=0, seeds=1)
    true_score = true_scores(population, 0)[metric]
    true_gain = true_scores(population, GAIN)[metric] - true_score
    random, events = np.random.default_rng(1), []
    for _ in range(trials):
        reference, equal, better = draw_systems(scenario, [0, 0, GAIN], random)
        interval = reference.interval(metric)
        tie, win = Difference.between(equal, reference, metric), Difference.between(better, reference, metric)
        assert interval and tie and win
        covered = interval[0] <= true_score <= interval[1]
        events.append([tie.p < 0.05, covered, win.low <= true_gain <= win.high, win.p < 0.05 and win.mean > 0])
    return Rates(*np.mean(events, axis=0).tolist())


def cases() -> Iterator[tuple[str, Scenario, str]]:
    """Yields a title, a scenario and a metric for each row of the tables."""
    yield "equal sizes", Scenario(), "accuracy"
    yield "speakers alike", Scenario(speaker_spread=0), "accuracy"
    yield "speakers far apart", Scenario(speaker_spread=0.7, size_spread=1), "accuracy"
    yield "five rows each", Scenario(rows=5), "accuracy"
    yield "near the ceiling", Scenario(skill=3.2), "uar"
    yield "5 seeds that differ", Scenario(seeds=5, seed_spread=0.15), "accuracy"
    yield "2 seeds that differ", Scenario(seeds=2, seed_spread=0.15), "accuracy"
    for task, targets in TASKS.items():
        for metric in metrics_of(targets):
            yield f"unequal sizes, {task}", Scenario(task, size_spread=1), metric


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.intervals")
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    rows = []
    for title, scenario, metric in cases():
        for speakers in SPEAKER_COUNTS:
            rates = simulate(replace(scenario, speakers=speakers), metric, trials)
            rows.append([title, metric, speakers, *(f"{100 * rate:.1f}" for rate in vars(rates).values())])
    header = ["Case", "Metric", "Speakers", "False alarms", "Score covered", "Gain covered", "Power"]
    console.table(f"Percent of {trials:,} trials", header, rows)


if __name__ == "__main__":
    main()
