import math
from typing import get_args

import pytest
import torch
from sklearn.preprocessing import StandardScaler
from torch.nn import functional as F

from erc_models.batch import Batch
from erc_models.config import ClassWeights
from erc_models.losses import Objective, class_weights, focal_loss

MELD_TRAIN = torch.tensor([4710, 1743, 1205, 1109, 683, 271, 268])


@pytest.mark.parametrize("gamma", [0, 0.5, 2])
def test_focal_loss_equals_its_formula(gamma):
    torch.manual_seed(0)
    logits, weights, labels = torch.randn(6, 3), torch.rand(3), [2, 0, -1, 1, 1, -1]
    expected = 0
    for row, y in zip(logits.tolist(), labels, strict=True):
        if y >= 0:
            p = math.exp(row[y]) / sum(map(math.exp, row))
            expected -= float(weights[y]) * (1 - p) ** gamma * math.log(p)
    assert float(focal_loss(logits, torch.tensor(labels), weights, gamma)) == pytest.approx(expected, rel=1e-5)


def test_an_ensembles_loss_is_the_mean_of_its_members():
    logits, weights, labels = torch.randn(3, 4, 5), torch.rand(5), torch.tensor([4, -1, 0, 2])
    expected = sum(focal_loss(member, labels, weights, 2) for member in logits) / 3
    torch.testing.assert_close(focal_loss(logits, labels, weights, 2), expected)


@pytest.mark.parametrize("gamma", [0, 0.3, 2])
def test_focal_loss_has_a_finite_gradient_when_certain(gamma):
    logits = torch.tensor([[200.0, 0.0], [0.0, 200.0]], requires_grad=True)
    focal_loss(logits, torch.tensor([0, 0]), torch.ones(2), gamma).backward()
    assert logits.grad.flatten().tolist() == pytest.approx([0, 0, -1, 1], abs=1e-6)


def test_log_scheme_on_meld():
    expected = [0.840, 0.882, 0.901, 0.905, 0.933, 0.999, 1]
    assert class_weights(MELD_TRAIN, "log").tolist() == pytest.approx(expected, abs=6e-4)


@pytest.mark.parametrize(
    ("scheme", "ratio"),
    [("none", 1), ("inverse", 4), ("inverse_sqrt", 2), ("effective_number", (1 - 0.999**400) / (1 - 0.999**100))],
)
def test_other_schemes_keep_the_mean_row_at_one(scheme, ratio):
    common, rare = class_weights(torch.tensor([400, 100]), scheme).tolist()
    assert rare / common == pytest.approx(ratio)
    assert (400 * common + 100 * rare) / 500 == pytest.approx(1)


@pytest.mark.parametrize("scheme", get_args(ClassWeights))
def test_counts_of_zero_and_one_are_safe(scheme):
    weights = class_weights(torch.tensor([50, 1, 0]), scheme)
    assert weights.isfinite().all() and 0 < weights[0] <= weights[1] and weights[2] == 1


def test_the_other_tasks_losses_are_torchs_over_the_values_that_are_known():
    torch.manual_seed(0)
    outputs, values, weights = torch.randn(9, 3), 5 * torch.randn(9, 3) + 2, torch.tensor([1.0, 2, 0.5])
    flags = (values > 2).float()
    expected = F.binary_cross_entropy_with_logits(outputs[1:], flags[1:], pos_weight=weights, reduction="sum")
    flags[0] = values[0, 1] = torch.nan
    torch.testing.assert_close(Objective(weights, 0, "multilabel")(outputs, flags), expected)

    standardised = torch.from_numpy(StandardScaler().fit_transform(values.numpy()))
    objective = Objective.of("continuous", [Batch({}, None, None, values)], 3, "inverse", 2)
    torch.testing.assert_close(objective(outputs, values), (outputs - standardised).square().nansum() / 2)
