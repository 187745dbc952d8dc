"""Scores against scikit-learn and the formulas, on seeded random predictions."""

import numpy as np
import pytest
from sklearn import metrics

from erc_platform.corpora.targets import Targets
from erc_platform.runs.metrics import score

NAMES = ("anger", "neutral", "joy", "fear", "never")


@pytest.mark.filterwarnings("ignore:y_pred contains classes", "ignore:A single label")
@pytest.mark.parametrize("seed", range(8))
def test_classes(seed):
    random = np.random.default_rng(seed)
    truth, predicted = random.integers(-1, 3, 6 + 9 * seed), random.integers(0, 4, 6 + 9 * seed)
    found, pair = score(truth, predicted, Targets(NAMES)), (truth[truth >= 0], predicted[truth >= 0])
    expected = {f"{a}_f1": metrics.f1_score(*pair, average=a, zero_division=0) for a in ("weighted", "macro", "micro")}
    expected |= {"accuracy": metrics.accuracy_score(*pair), "uar": metrics.balanced_accuracy_score(*pair)}
    expected["micro_f1_without_neutral"] = metrics.f1_score(
        *pair, labels=[0, 2, 3, 4], average="micro", zero_division=0
    )
    assert {name: found[name] for name in expected} == pytest.approx(expected) and found["rows"] == len(pair[0])
    for name, oracle in (("f1", metrics.f1_score), ("recall", metrics.recall_score)):
        assert list(found[name].values()) == pytest.approx(
            oracle(*pair, labels=range(5), average=None, zero_division=0)
        )


@pytest.mark.parametrize("seed", range(4))
def test_several_labels(seed):
    truth, predicted = (np.random.default_rng(seed).random((2, 60, 4)) < 0.3).astype(float)
    truth[:5] = np.nan
    found, pair = score(truth, predicted, Targets(NAMES[:4], "multilabel")), (truth[5:], predicted[5:])
    expected = {f"{a}_f1": metrics.f1_score(*pair, average=a) for a in ("weighted", "macro", "micro")}
    expected["accuracy"] = metrics.accuracy_score(*pair)
    assert {name: found[name] for name in expected} == pytest.approx(expected) and found["rows"] == 55


@pytest.mark.parametrize("seed", range(4))
def test_concordance_is_lins_over_the_rows_that_have_each_target(seed):
    random = np.random.default_rng(seed)
    truth = random.normal(3, 1, (50, 2))
    predicted = 0.7 * truth + random.normal(size=truth.shape)
    truth[random.random(truth.shape) < 0.2] = np.nan
    found = score(truth, predicted, Targets(("valence", "arousal"), "continuous"))
    for name, a, b in zip(("valence", "arousal"), truth.T, predicted.T, strict=True):
        a, b = a[~np.isnan(a)], b[~np.isnan(a)]
        r = np.corrcoef(a, b)[0, 1]
        lin = 2 * r * a.std() * b.std() / (a.var() + b.var() + (a.mean() - b.mean()) ** 2)
        own = [found[f"{metric}_by_target"][name] for metric in ("ccc", "pearson", "mae")]
        assert own == pytest.approx([lin, r, metrics.mean_absolute_error(a, b)])
    assert found["ccc"] == pytest.approx(np.mean(list(found["ccc_by_target"].values())))
