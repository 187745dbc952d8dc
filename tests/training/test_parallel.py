"""Several gloo processes against one, through the functions that Ray Train's workers call."""

import os
import socket
import tempfile
from unittest import mock

import pytest
import tiny
import torch
import torch.distributed as dist
from torch.nn import functional as F

from erc_models.layers import fit_scalers
from erc_models.losses import Objective
from erc_platform.features.store import Store
from erc_platform.recipe import override
from erc_platform.training import data, steps
from erc_platform.training.classifier import ClassifierTrainer, forget_features
from erc_platform.training.data import load_split

WEIGHTS = torch.linspace(0.5, 2, 7)
# Uneven lengths, an odd count, and a batch that leaves a worker with nothing.
BATCHES = [slice(0, 5), slice(3, 5), slice(4, 5)]


def gradients(model):
    return torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in model.parameters()])


def with_large_features(folder):
    """The dialogues that an epoch reads from the store, and the weights that it gives."""
    experiment, read, original = torch.load(folder / "experiment.pt", weights_only=False), set(), Store.read
    assert experiment.shapes

    def noted(store, spec, dialogue, columns=None):
        read.add(dialogue[0].dialogue_id)
        return original(store, spec, dialogue, columns)

    with (
        mock.patch.object(data, "SHARED_FROM_BYTES", 0),
        mock.patch.object(tempfile, "tempdir", str(folder)),
        mock.patch.object(Store, "read", noted),
    ):
        trainer = ClassifierTrainer.of(experiment)
        trainer.run_epoch()
    return read, trainer.weights(), trainer.history


def work(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    dist.init_process_group("gloo", init_method=f"file://{folder}/group", rank=rank, world_size=2)
    results = []
    for model, dialogues in torch.load(folder / "cases.pt", weights_only=False):
        updates = [
            (steps.backward(model, dialogues[part], Objective(WEIGHTS, 2.0)), gradients(model)) for part in BATCHES
        ]
        results.append(
            (updates, [steps.outputs(model, dialogues[part], 7, batch=2).softmax(dim=-1) for part in BATCHES])
        )
    torch.save(with_large_features(folder), folder / f"large-{rank}.pt")
    torch.save(results, folder / f"{rank}.pt")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("parallel")


@pytest.fixture(scope="module")
def outcomes(folder, recipe_file, manifest, filled_store):
    """For each model and worker: the model, the dialogues, and the worker's updates and probabilities."""
    cases = []
    for overrides in ([], tiny.M2ER):
        experiment = tiny.experiment(tiny.recipe(recipe_file, *overrides, "model.dropout=0"), manifest, filled_store)
        torch.manual_seed(0)
        model, dialogues = experiment.recipe.model.build(experiment.inputs, 7), load_split(experiment, "train")
        dialogues[4].labels[2] = -1
        fit_scalers(model, dialogues)
        cases.append((model, dialogues))
    torch.save(
        experiment.with_recipe(override(experiment.recipe, {"train.learning_rate": 1e-4})), folder / "experiment.pt"
    )
    torch.save(cases, folder / "cases.pt")
    torch.multiprocessing.spawn(work, (folder,), nprocs=2)
    return [
        (*case, *result)
        for rank in (0, 1)
        for case, result in zip(cases, torch.load(folder / f"{rank}.pt"), strict=True)
    ]


def test_two_workers_give_one_workers_gradients(outcomes):
    for model, dialogues, updates, _ in outcomes:
        for part, (loss, found) in zip(BATCHES, updates, strict=True):
            assert steps.backward(model, dialogues[part], Objective(WEIGHTS, 2.0)) == pytest.approx(loss, rel=1e-5)
            torch.testing.assert_close(found, gradients(model), rtol=1e-3, atol=1e-5)


def test_those_are_the_gradients_of_the_mean_over_labelled_rows(outcomes):
    for model, dialogues, updates, _ in outcomes:
        labels = torch.cat([dialogue.labels for dialogue in dialogues])
        logits, labels = torch.cat([model(dialogue) for dialogue in dialogues])[labels >= 0], labels[labels >= 0]
        entropy = F.cross_entropy(logits, labels, reduction="none")
        model.zero_grad()
        (WEIGHTS[labels] * (1 - (-entropy).exp()) ** 2 * entropy).mean().backward()
        torch.testing.assert_close(updates[0][1], gradients(model), rtol=1e-3, atol=1e-5)


def test_with_large_features_each_worker_reads_only_its_own_dialogues(outcomes, folder, manifest):
    trainer = ClassifierTrainer.of(torch.load(folder / "experiment.pt", weights_only=False))
    forget_features()
    epoch = trainer.run_epoch()
    for rank in (0, 1):
        read, weights, history = torch.load(folder / f"large-{rank}.pt")
        assert read == {
            d[0].dialogue_id for split in ("train", "dev") for d in manifest.split(split).dialogues[rank::2]
        }
        assert history == [pytest.approx(epoch, rel=1e-4)]
        torch.testing.assert_close(weights, trainer.weights(), rtol=1e-4, atol=1e-3)


def test_evaluation_counts_every_row_once(outcomes):
    for model, dialogues, _, probabilities in outcomes:
        for part, found in zip(BATCHES, probabilities, strict=True):
            torch.testing.assert_close(found, torch.cat([model(dialogue).softmax(-1) for dialogue in dialogues[part]]))
