import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge as Oracle
from sklearn.preprocessing import StandardScaler

from erc_models.batch import Batch, Feature, collate
from erc_models.config import FeatureShape
from erc_models.layers import fit_scalers
from erc_models.losses import Objective
from erc_models.ridge import RidgeConfig, network
from erc_platform.testing import check_model


def as_dialogues(values, labels):
    features = (Feature(torch.tensor(row, dtype=torch.float32)[None, None], torch.ones(1, 1).bool()) for row in values)
    turns, speakers = torch.ones(1, 1).bool(), torch.zeros(1).long()
    return [Batch({"x": x}, turns, speakers, label[None]) for x, label in zip(features, labels, strict=True)]


def trained(dialogues, count, task="classes", classes=3, **settings):
    size = dialogues[0].features["x"].values.shape[2]
    model = RidgeConfig(**settings).build({"audio": [FeatureShape("x", size)]}, classes)
    fit_scalers(model, dialogues[:count])
    model.fit(dialogues[:count], dialogues[count:], Objective.of(task, dialogues[:count], classes, "inverse", 0))
    return model


@pytest.mark.parametrize("size", [7, 200], ids=["more rows than inputs", "more inputs than rows"])
def test_it_is_scikit_learns_weighted_ridge_on_train_and_then_on_train_and_dev(size, monkeypatch):
    monkeypatch.setattr(network, "BLOCK", 4)
    random = np.random.default_rng(size)
    labels = random.choice(3, 60, p=[0.6, 0.3, 0.1])
    values = random.normal(size=(60, size)) * 10 + labels[:, None]
    labels[3] = -1
    dialogues = as_dialogues(values, torch.from_numpy(labels))
    model = trained(dialogues, 45, penalty=0.5)

    scaled = StandardScaler().fit(values[:45]).transform(values).clip(-5, 5) / size**0.5
    inputs, weights = np.c_[scaled, np.ones(60)], (44 / 3 / np.bincount(np.delete(labels[:45], 3)))[labels]
    targets = 6 * weights[:, None] ** 0.25 * (np.eye(3)[labels] - 1 / 3)
    for own, count in ((model.before_refit(), 45), (model, 60)):
        rows = np.delete(np.arange(count), 3)
        oracle = Oracle(0.5, fit_intercept=False).fit(inputs[rows], targets[rows], weights[rows])
        np.testing.assert_allclose(own(collate(dialogues)).detach(), oracle.predict(inputs), atol=2e-3)
    torch.testing.assert_close(trained(dialogues, 45, penalty=0.5, refit=False).weight.data, model.without_dev)


@pytest.mark.parametrize("size", [7, 200], ids=["more rows than inputs", "more inputs than rows"])
@pytest.mark.parametrize("task", ["multilabel", "continuous"])
def test_each_target_is_scikit_learns_ridge_on_its_own_rows_and_weights(task, size, monkeypatch):
    monkeypatch.setattr(network, "BLOCK", 4)
    random = np.random.default_rng(size)
    values = random.normal(size=(60, size))
    labels = values[:, :3] + random.normal(size=(60, 3))
    if task == "multilabel":
        labels = (labels > [-0.5, 0.5, 1.5]).astype(float)
        counts = labels[:45].sum(axis=0)
        weights = np.where(labels == 1, counts.mean() / counts, 1)
        targets = 6 * weights**0.25 * (labels - 0.5)
    else:
        labels[random.random((60, 3)) < [0, 0.3, 0.7]] = np.nan
        weights = ~np.isnan(labels)
        targets = StandardScaler().fit(labels[:45]).transform(labels)
    dialogues = as_dialogues(values, torch.from_numpy(labels).float())
    model = trained(dialogues, 45, task, penalty=0.5)

    inputs = np.c_[StandardScaler().fit(values[:45]).transform(values).clip(-5, 5) / size**0.5, np.ones(60)]
    for fitted, count in ((model.before_refit(), 45), (model, 60)):
        outputs = fitted(collate(dialogues)).detach()
        for target in range(3):
            rows = np.flatnonzero(weights[:count, target])
            oracle = Oracle(0.5, fit_intercept=False).fit(inputs[rows], targets[rows, target], weights[rows, target])
            np.testing.assert_allclose(outputs[:, target], oracle.predict(inputs), atol=2e-3)


def test_dev_rows_that_lack_a_target_have_no_say_in_the_penalty():
    random = np.random.default_rng(0)
    values = random.normal(size=(400, 100))
    labels = values @ random.normal(size=(100, 2)) / 10 + 0.05 * random.normal(size=(400, 2))
    labels[::2, 0] = labels[1::2, 1] = np.nan
    model = trained(as_dialogues(values, torch.from_numpy(labels).float()), 300, "continuous", 2)
    assert model.penalty < 0.05


def test_noisier_targets_get_a_larger_penalty():
    random = np.random.default_rng(0)
    values = random.normal(size=(500, 250))
    clean = values @ random.normal(size=(250, 1)) / 250**0.5
    noisy = (torch.tensor(clean + noise * random.normal(size=clean.shape)).float() for noise in (0.1, 2))
    low, high = (trained(as_dialogues(values, labels), 300, "continuous", 1).penalty for labels in noisy)
    assert low < 0.05 and high > 1


def test_it_keeps_the_contract_that_plug_ins_are_held_to():
    check_model(RidgeConfig())
