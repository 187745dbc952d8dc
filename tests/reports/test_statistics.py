from functools import partial

import made_up
import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, confusion_matrix, f1_score

from erc_platform.reports.statistics import Difference, Outcomes, draws

ROWS = made_up.rows()
TRUTH = made_up.truth(ROWS)


def outcomes(skill, seeds):
    shares = np.stack([made_up.guesses(ROWS, skill, seed) for seed in seeds])
    return Outcomes(made_up.TARGETS, ROWS, shares, shares.argmax(axis=-1))


def between(system, reference):
    return Difference.between(system, reference, "weighted_f1")


@pytest.mark.parametrize(
    ("metric", "oracle"), [("weighted_f1", partial(f1_score, average="weighted")), ("uar", balanced_accuracy_score)]
)
def test_a_resample_is_scikit_learns_score_on_repeated_dialogues_and_seeds(metric, oracle):
    system = outcomes(1, range(3))
    names = sorted({row["dialogue_id"] for row in ROWS if row["label"]})
    for found, dialogues, seeds in zip(system.resampled(metric)[:10], draws(len(names), 0), draws(3, 1), strict=False):
        drawn = np.repeat(names, dialogues)
        places = [n for name in drawn for n, row in enumerate(ROWS) if row["dialogue_id"] == name and row["label"]]
        scores = [oracle(TRUTH[places], predicted[places]) for predicted in system.predicted]
        assert len(drawn) == len(names) and found == pytest.approx(np.repeat(scores, seeds).mean())


def test_the_confusion_matrix_is_scikit_learns_summed_over_seeds():
    system = outcomes(1, range(2))
    expected = sum(confusion_matrix(TRUTH[TRUTH >= 0], predicted[TRUTH >= 0]) for predicted in system.predicted)
    assert system.confusion().tolist() == expected.tolist()


def test_the_paired_test_seldom_parts_equal_systems_and_parts_unequal_ones():
    p = np.array([between(outcomes(1, [2 * n]), outcomes(1, [2 * n + 1])).p for n in range(60)])
    assert (p < 0.05).mean() <= 0.1 and 0.35 < (p < 0.5).mean() < 0.65
    better = between(outcomes(1.5, range(3)), outcomes(1, range(3, 6)))
    assert better.p < 0.01 and 0 < better.low < better.mean < better.high
    assert between(outcomes(1, [0]), outcomes(1, [0])) == Difference(0, 0, 0, 1)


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
