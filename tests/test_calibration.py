import numpy as np
import pytest
from scipy.special import expit, softmax
from scipy.stats import beta
from sklearn.metrics import f1_score, log_loss

from erc_platform.corpora.targets import Targets
from erc_platform.runs.calibration import Calibration, averaged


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
    assert 0.6 < fitted("classes", logits, np.array([0, 1])).values(logits).max() < 0.84


@pytest.mark.parametrize("rows", [1, 10, 25, 200])
def test_no_class_is_surer_than_so_many_right_rows_can_show(rows):
    truth = np.arange(rows) % 5
    calibration = fitted("classes", 4 * np.eye(5)[truth], truth)
    outputs = np.vstack([1000 * np.eye(5), np.random.default_rng(0).normal(size=(50, 5))])
    values = calibration.values(outputs)
    assert values.max() == pytest.approx(beta(rows + 0.5, 0.5).mean()) and values.sum(axis=1) == pytest.approx(1)
    assert values.argmax(axis=1).tolist() == outputs.argmax(axis=1).tolist()


def test_the_bounds_lower_the_loss_on_new_rows_when_dev_is_small():
    random, losses = np.random.default_rng(0), []
    for _ in range(30):
        heard = random.integers(5, size=1015)
        truth = np.where(random.random(1015) < 0.03, random.integers(5, size=1015), heard)
        logits = 3.5 * (random.normal(size=(1015, 5)) + 3.5 * np.eye(5)[heard])
        calibration = fitted("classes", logits[:15], truth[:15])
        unbounded = softmax(logits[15:], axis=1)  # These would be the true probabilities, but for the wrong labels.
        losses.append([log_loss(truth[15:], unbounded), log_loss(truth[15:], calibration.values(logits[15:]))])
    before, after = np.mean(losses, axis=0)
    assert after < 0.9 * before


def test_several_labels_are_bounded_by_their_examples_and_the_threshold_still_parts_them():
    truth = np.array([[1.0, 0, 0], [0, 1, 0], [0, 0, 0], [1, 0, 0]])
    calibration = fitted("multilabel", 6 * truth - 3, truth)
    outputs = np.linspace(-300, 300, 3003).reshape(-1, 3)
    values = calibration.values(outputs)
    assert (values.min(), values.max()) == pytest.approx((beta(0.5, 9.5).mean(), beta(3.5, 0.5).mean()))
    unbounded = expit(outputs / calibration.fitted["temperature"] + calibration.fitted["bias"])
    assert calibration.decide(outputs).tolist() == (unbounded >= 0.5).tolist()


def test_three_dev_rows_with_nearly_equal_outputs_do_not_blow_the_scale_up():
    train, dev = np.linspace(1, 5, 50)[:, None], np.array([[2.0], [3], [4]])
    outputs = np.array([[-0.05], [0], [0.05]])
    calibration = Calibration.fit(Targets(("valence",), "continuous"), outputs, dev, train, "ccc")
    assert 3.2 < calibration.values(np.array([[0.2]])).item() < 4.2  # Dev's spread alone would give 7.


def test_an_ensemble_has_no_label_only_if_a_member_has_none():
    values = np.array([[[0.6, 0.3, 0.3]] * 2, [[0.2, 0.9, 0.2]] * 2, [[0.3, 0.3, 0.6], [0.3, 0.3, 0.4]]])
    _, predicted = averaged(Targets(tuple("abc"), "multilabel"), values, 1.0 * (values > 0.5))
    assert predicted.tolist() == [[0, 1, 0], [0, 0, 0]]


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
