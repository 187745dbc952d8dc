import numpy as np
import pytest
from scipy.special import softmax

from erc_platform.runs.calibration import calibrated, fit_temperature


@pytest.mark.parametrize("temperature", [0.5, 1, 3])
def test_the_temperature_that_distorted_true_probabilities_is_found(temperature):
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(8000, 5))
    truth = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    truth[::4] = -1
    distorted = softmax(logits * temperature, axis=1).astype(np.float32)
    assert fit_temperature(distorted, truth) == pytest.approx(temperature, rel=0.05)
    np.testing.assert_allclose(calibrated(distorted, temperature), softmax(logits, axis=1), atol=1e-5)


def test_a_few_right_rows_do_not_make_a_model_certain():
    shares = np.array([[0.7, 0.3, 0], [0.2, 0.8, 0]], np.float32)
    assert 0.8 < calibrated(shares, fit_temperature(shares, np.array([0, 1]))).max() < 0.95
