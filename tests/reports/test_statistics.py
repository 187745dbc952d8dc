from dataclasses import replace
from functools import partial

import made_up
import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, confusion_matrix, f1_score

from benchmarks.intervals import Scenario, simulate
from erc_platform.reports.statistics import Difference, Outcomes
from erc_platform.reports.units import Units, dialogue_units

ROWS = made_up.rows()
TRUTH = made_up.truth(ROWS)


def outcomes(skill, seeds):
    shares = np.stack([made_up.guesses(ROWS, skill, seed) for seed in seeds])
    return Outcomes(made_up.TARGETS, ROWS, shares, shares.argmax(axis=-1), dialogue_units(ROWS))


def by_speaker(right, rows=100):
    """A system that gets so many of each speaker's lone clips right."""
    predicted = np.concatenate([np.arange(rows) >= count for count in right]).astype(int)
    clips = [{"dialogue_id": str(number), "label": "calm"} for number in range(len(predicted))]
    units = Units("speakers", np.repeat(np.arange(len(right)), rows))
    return Outcomes(made_up.TARGETS, clips, np.zeros((1, len(clips), 3)), predicted[None], units)


def between(system, reference):
    return Difference.between(system, reference, "weighted_f1")


@pytest.mark.parametrize(
    ("metric", "oracle"), [("weighted_f1", partial(f1_score, average="weighted")), ("uar", balanced_accuracy_score)]
)
def test_a_replicate_is_scikit_learns_score_without_that_dialogue(metric, oracle):
    system = outcomes(1, range(2))
    replicates = system.replicates(metric, system.units)[0]
    names = list(dict.fromkeys(row["dialogue_id"] for row in ROWS if row["label"]))
    for number, name in enumerate(names[:10]):
        kept = [place for place, row in enumerate(ROWS) if row["dialogue_id"] != name and row["label"]]
        expected = [oracle(TRUTH[kept], predicted[kept]) for predicted in system.predicted]
        assert replicates.scores + replicates.changes[:, number] == pytest.approx(expected)


def test_on_speakers_of_one_size_the_test_of_accuracy_is_scipys_paired_t_test():
    first, second = np.array([90, 55, 70, 85, 60]), np.array([60, 65, 50, 80, 35])
    gap = Difference.between(by_speaker(first), by_speaker(second), "accuracy")
    expected = stats.ttest_rel(first / 100, second / 100)
    assert (gap.p, gap.low, gap.high) == pytest.approx((expected.pvalue, *expected.confidence_interval()))


def test_on_many_independent_rows_the_interval_of_accuracy_is_scipys_wilson_interval():
    system = by_speaker([1] * 1900 + [0] * 100, rows=1)
    expected = stats.binomtest(1900, 2000).proportion_ci(method="wilson")
    assert system.interval("accuracy") == pytest.approx(expected, abs=1e-4)


def test_speakers_who_agree_by_chance_prove_no_more_than_their_rows_do():
    assert Difference.between(by_speaker([8, 6], 10), by_speaker([7, 5], 10), "accuracy").p > 0.1
    low, high = by_speaker([10, 10], 10).interval("accuracy")
    assert low < 0.84 and high == pytest.approx(1)  # The exact binomial interval of 20 in 20 starts at 0.83.


def test_the_interval_of_a_gain_has_only_possible_values():
    gap = Difference.between(by_speaker([90, 20]), by_speaker([30, 60]), "accuracy")
    assert (gap.low, gap.high) == (-1, 1)


def test_the_coarser_units_of_two_systems_are_resampled():
    first, second = by_speaker([90, 55, 70]), by_speaker([60, 65, 50])
    by_clip, unknown = replace(second, units=dialogue_units(second.rows)), replace(second, units=None)
    assert between(first, by_clip).p == between(unknown, first).p == between(first, second).p > 0.2
    assert between(unknown, unknown) is None and between(by_speaker([90]), by_speaker([10])) is None


@pytest.mark.parametrize(
    ("scenario", "metric", "least_power"),
    [
        (Scenario(speakers=2), "accuracy", 0),
        (Scenario(speakers=3, size_spread=1), "weighted_f1", 0),
        (Scenario(speakers=10, speaker_spread=0.7, size_spread=1), "uar", 0),
        (Scenario(speakers=10), "accuracy", 0.5),
        (Scenario("multilabel", speakers=5), "macro_f1", 0.2),
        (Scenario("continuous", speakers=10), "ccc", 0.4),
    ],
)
def test_the_test_and_the_intervals_keep_their_levels_on_simulated_speakers(scenario, metric, least_power):
    rates = simulate(scenario, metric, trials=200)
    assert rates.false_alarms <= 0.085 and min(rates.coverage, rates.gain_coverage) >= 0.915
    assert rates.power >= least_power


def test_seeds_that_differ_widen_the_interval_of_a_gain():
    reference = outcomes(1, range(3))
    lucky = [made_up.guesses(ROWS, skill, seed) for seed, skill in enumerate([0.8, 1.5, 2.4])]
    unsteady = replace(reference, predicted=np.argmax(lucky, axis=-1))
    assert between(unsteady, reference).p > 0.05 > between(outcomes(1.5, range(3)), reference).p


def test_the_confusion_matrix_is_scikit_learns_summed_over_seeds():
    system = outcomes(1, range(2))
    expected = sum(confusion_matrix(TRUTH[TRUTH >= 0], predicted[TRUTH >= 0]) for predicted in system.predicted)
    assert system.confusion().tolist() == expected.tolist()


def test_the_paired_test_seldom_parts_equal_systems_and_parts_unequal_ones():
    p = np.array([between(outcomes(1, [2 * n]), outcomes(1, [2 * n + 1])).p for n in range(60)])
    assert (p < 0.05).mean() <= 0.1 and 0.35 < (p < 0.5).mean() < 0.65
    assert between(outcomes(1.5, range(3)), outcomes(1, range(3, 6))).p < 0.05
    better = between(outcomes(1.5, range(5)), outcomes(1, range(5, 10)))
    assert better.p < 0.01 and 0 < better.low < better.mean < better.high
    same = between(outcomes(1, [0]), outcomes(1, [0]))
    assert (same.mean, same.low, same.high, same.p) == (0, 0, 0, 1)


def test_pairing_finds_a_gain_that_the_intervals_hide():
    worse, better = outcomes(1, [0]), outcomes(1.1, [0])
    assert better.interval("weighted_f1")[0] < worse.interval("weighted_f1")[1] and between(better, worse).p < 0.01


def test_a_shift_is_against_the_same_speakers_previous_label_in_the_dialogue():
    turns = ["1Ax", "1By", "1Ax", "1Bx", "1A-", "1Ay", "2Ax", "2Ay"]
    rows = [{"dialogue_id": d, "speaker": s, "label": None if label == "-" else label} for d, s, label in turns]
    assert Outcomes(made_up.TARGETS, rows, np.zeros((1, 8, 3)), np.zeros((1, 8))).shifts.tolist() == [
        -1,
        -1,
        0,
        1,
        -1,
        -1,
        -1,
        1,
    ]
