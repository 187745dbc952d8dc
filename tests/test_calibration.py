import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import f1_score

from erc_platform.corpora.targets import Targets
from erc_platform.runs.calibration import Calibration


def fitted(task, outputs, truth, metric="weighted_f1"):
    return Calibration.fit(Targets(tuple("abcde"[: outputs.shape[1]]), task), outputs, truth, truth, metric)


@pytest.mark.parametrize("temperature", [0.5, 1, 3])
def test_the_temperature_that_distorted_true_probabilities_is_found(temperature):
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(8000, 5))
    truth = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    truth[::4] = -1
    calibration = fitted("classes", logits * temperature, truth)
    assert calibration.fitted["temperature"] == pytest.approx(temperature, rel=0.05)
    np.testing.assert_allclose(calibration.values(logits * temperature), softmax(logits, axis=1), atol=0.03)
    exact = Calibration(calibration.targets, {"temperature": temperature})
    np.testing.assert_allclose(exact.values(logits * temperature), softmax(logits, axis=1), atol=1e-5)


def test_a_few_right_rows_do_not_make_a_model_certain():
    logits = np.log([[0.7, 0.3, 1e-30], [0.2, 0.8, 1e-30]])
    assert 0.8 < fitted("classes", logits, np.array([0, 1])).values(logits).max() < 0.95


@pytest.mark.parametrize("always_one", [False, True])
def test_several_labels_get_their_true_probabilities_and_the_best_threshold(always_one):
    random = np.random.default_rng(0)
    logits = 1.5 * random.normal(size=(6000, 3)) - 2
    truth = (random.random(logits.shape) < expit(logits)).astype(float)
    logits, truth = (logits[truth.any(axis=1)], truth[truth.any(axis=1)]) if always_one else (logits, truth)
    calibration = fitted("multilabel", outputs := 3 * logits + 4, truth, "micro_f1")
    assert calibration.decide(outputs).any(axis=1).all() == always_one
    if not always_one:
        np.testing.assert_allclose(calibration.values(outputs), expit(logits), atol=0.03)
        best = max(f1_score(truth, expit(logits) > cut, average="micro") for cut in np.linspace(0.1, 0.9, 17))
        assert f1_score(truth, calibration.decide(outputs), average="micro") > best - 0.005


def test_shrunken_outputs_get_the_spread_of_their_targets_and_constant_ones_the_mean():
    random = np.random.default_rng(0)
    truth = 3 + random.normal(size=(2000, 2)) * [0.5, 2]
    outputs = (0.3 * (truth - 3) / [0.5, 2] + 0.2 * random.normal(size=truth.shape)) * [1, 0]
    values = fitted("continuous", outputs, truth).values(outputs)
    np.testing.assert_allclose([values.mean(axis=0), values.std(axis=0)], [[3, 3], [0.5, 0]], atol=0.06)


def test_a_continuous_prediction_stays_on_the_rating_scale():
    truth = np.array([[1.0], [2], [4], [5]])
    assert fitted("continuous", truth - 3, truth).values(np.array([[-9.0], [0], [9]])).ravel().tolist() == [1, 3, 5]
