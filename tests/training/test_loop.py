from dataclasses import replace

import pytest
import tiny
import torch
from sklearn.metrics import f1_score

from erc_platform.training import steps
from erc_platform.training.checkpoints import Checkpoints
from erc_platform.training.classifier import ClassifierTrainer
from erc_platform.training.data import load_split
from erc_platform.training.evaluation import evaluate
from erc_platform.training.trainer import Diverged, best_epoch
from erc_platform.workflows.corpus_fit import with_labels

BASELINE = ["inputs={text: [tokens], video: [], knowledge: []}"]
MODELS = {
    "ssean": [],
    "m2er": tiny.M2ER,
    "ensemble": [*tiny.M2ER, "model={kind: ensemble, hidden_size: 8, frame_size: 4}"],
    **{kind: [*BASELINE, f"model.kind={kind}"] for kind in ("text_cnn", "bclstm", "dialogue_rnn")},
}


@pytest.fixture
def start(recipe_file, manifest, filled_store):
    def make(*overrides, device="cpu"):
        experiment = tiny.experiment(tiny.recipe(recipe_file, *overrides), manifest, filled_store)
        splits = load_split(experiment, "train"), load_split(experiment, "dev")
        return experiment, ClassifierTrainer(experiment.recipe, experiment.inputs, manifest.targets, *splits, device)

    return make


def finish(fit):
    while not fit.done:
        fit.run_epoch()
    return fit


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_it_learns_and_keeps_the_best_dev_epoch(start, model, device):
    experiment, fit = start(*model, "train.epochs=25", device=device)
    curve = [epoch["dev_weighted_f1"] for epoch in finish(fit).history]
    assert fit.history[-1]["loss"] < fit.history[0]["loss"] / 2
    predictions, metrics = evaluate(experiment, fit.best)
    assert metrics["dev"]["weighted_f1"] == pytest.approx(max(curve)) and min(curve) < max(curve)
    for split, rows in predictions.to_pandas().groupby("split"):
        assert metrics[split]["weighted_f1"] == pytest.approx(f1_score(rows.label, rows.predicted, average="weighted"))
        assert metrics[split]["rows"] == len(rows) == len(list(experiment.manifest.split(split)))


def test_resuming_gives_the_weights_of_an_uninterrupted_run(start, tmp_path):
    whole = finish(start("train.epochs=4")[1])
    _, first = start("train.epochs=4")
    first.run_epoch()
    first.run_epoch()
    first.save(tmp_path)
    _, second = start("train.epochs=4")
    second.restore(tmp_path)
    assert finish(second).history == whole.history != finish(start("train.epochs=4", "train.seed=1")[1]).history
    torch.testing.assert_close(second.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(second.best, whole.best, rtol=0, atol=0)


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_a_seed_repeats_exactly(start, model):
    first, again, other = (finish(start(*model, f"train.seed={seed}")[1]) for seed in (3, 3, 4))
    assert first.history == again.history != other.history
    torch.testing.assert_close(first.best, again.best, rtol=0, atol=0)


def test_only_the_latest_whole_checkpoint_in_the_store_is_restored(start, store, tmp_path):
    (_, first), checkpoints = start(), Checkpoints(store, "run")
    assert not checkpoints.restore(first)
    for _ in range(2):
        first.run_epoch()
        checkpoints.save(first)
    (latest,) = (tmp_path / "store" / "scratch" / "run").iterdir()
    (partial := latest.with_name(latest.name.replace("2", "3"))).mkdir()
    (partial / "history.json").write_text("[")
    _, second = start()
    assert checkpoints.restore(second) and checkpoints.best()[1] == first.history
    assert len(second.history) == 2 and finish(second).history == finish(first).history


def test_ignored_labels_stay_as_context_and_leave_the_scores(recipe_file, manifest, filled_store):
    recipe = tiny.recipe(recipe_file, "ignore_labels=[Joy, fear]")
    experiment = tiny.experiment(recipe, with_labels(recipe, manifest), filled_store)
    predictions, metrics = evaluate(experiment, finish(ClassifierTrainer.of(experiment)).best)
    dev = [u.label for u in manifest.split("dev")]
    assert 0 < metrics["dev"]["rows"] == len(dev) - dev.count("joy") < len(dev)
    assert len(predictions) == 12 and "p_joy" not in predictions.column_names and len(metrics["dev"]["f1"]) == 5


def test_patience_stops_after_so_many_epochs_without_gain(start):
    history = finish(start("train.epochs=200", "train.patience=3")[1]).history
    assert len(history) == best_epoch(history)["epoch"] + 3


def test_divergence_is_an_error_and_not_a_score(start):
    with pytest.raises(Diverged, match="learning_rate"):
        finish(start("train.learning_rate=1e30")[1])


def test_stored_rows_become_the_right_tensors(start):
    experiment, fit = start(*tiny.M2ER)
    dialogue, batch = experiment.manifest.dialogues[1], fit.train[1]
    for name in ("spectrogram", "face_frames"):
        feature = batch.features[name]
        assert feature.mask.any(dim=1).tolist() == [True, False, True, True, True]
        for row, values, mask in zip(
            experiment.store.read_rows(experiment.specs[name], dialogue), feature.values, feature.mask, strict=True
        ):
            assert values[mask].flatten().tolist() == torch.tensor(row.columns["values"] or []).flatten().tolist()
    assert [experiment.manifest.labels[n] for n in batch.labels] == [u.label for u in dialogue]
    same = [[a.speaker == b.speaker for b in dialogue] for a in dialogue]
    assert (batch.speakers[:, None] == batch.speakers).tolist() == same


def test_workers_are_given_no_test_row_and_scalers_see_train_only(start):
    experiment, fit = start()
    assert {u.split for u in experiment.without_test().manifest} == {"train", "dev"}
    rows = torch.cat([dialogue.features["text"].values[:, 0] for dialogue in fit.train])
    torch.testing.assert_close(fit.model.state_dict()["projections.text.readers.0.standardize.mean"], rows.mean(dim=0))


@pytest.mark.parametrize("model", [MODELS["ssean"], MODELS["m2er"]], ids=["ssean", "m2er"])
def test_a_batch_that_is_run_in_parts_gives_the_same_gradients_and_probabilities(start, model, monkeypatch):
    _, fit = start(*model, "model.dropout=0")
    sizes, results = [], []
    fit.model.register_forward_pre_hook(lambda _, arguments: sizes.append(arguments[0].turns.numel()))
    for limit in (4096, 7):
        monkeypatch.setattr("erc_models.batch.PADDED_TURNS", limit)
        loss = steps.backward(fit.model, fit.train, replace(fit.objective, gamma=2))
        results.append([loss, [p.grad for p in fit.model.parameters()], steps.outputs(fit.model, fit.train, 7)])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-6)
    assert sizes[:2] == [35, 35] and max(sizes[2:]) == 7
