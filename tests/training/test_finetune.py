import contextlib
import random
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from safetensors.torch import load_file, save_file

from erc_models.batch import collate
from erc_models.losses import Objective
from erc_platform.errors import UserError
from erc_platform.features.store import Store
from erc_platform.pretrained import locate
from erc_platform.pretrained.weights import Weights
from erc_platform.recipe import load_recipe
from erc_platform.training import encoder as finetune
from erc_platform.training.checkpoints import Checkpoints
from erc_platform.training.encoder import EncoderTrainer
from erc_platform.training.encoder_job import EncoderJob
from erc_platform.training.encoder_models import write_weights
from erc_platform.training.steps import backward

both_modes = pytest.mark.parametrize("context", ["utterance", "dialogue"])


@pytest.fixture
def job(recipe_file, manifest):
    def make(*overrides, data=manifest):
        recipe = tiny.recipe(recipe_file, *tiny.FINETUNE, *overrides)
        return EncoderJob.of(recipe, "text", locate({"text": recipe.features["text"].model})["text"], data)

    return make


def finish(loop):
    while not loop.done:
        loop.run_epoch()
    return loop


@both_modes
@pytest.mark.parametrize(
    ("device", "precision"), [("cpu", "fp32"), ("cpu", "bf16"), pytest.param("cuda", "auto", marks=pytest.mark.gpu)]
)
def test_it_learns_the_train_rows(job, context, device, precision, tmp_path):
    # The usual tiny model's large weights blend a passage's tokens until its utterances are all alike.
    tiny.write_roberta(tmp_path, spread=0.02)
    settings = [
        f"features.text.model={tmp_path}",
        "finetune.text={epochs: 40, learning_rate: 0.004}",
        f"features.text.context={context}",
        f"compute.precision={precision}",
    ]
    first, *_, last = finish(EncoderTrainer(job(*settings), device)).history
    assert last["loss"] < first["loss"] / 2 and last["train_weighted_f1"] > 0.7


@both_modes
def test_a_padded_batch_gives_the_gradients_of_its_passages_run_alone(job, context):
    loop = EncoderTrainer(job(f"features.text.context={context}"))
    model, losses = loop.model.eval(), []
    backward(model, loop.train, Objective(torch.ones(7)))
    found = [parameter.grad for parameter in model.parameters() if parameter.requires_grad]
    for passage in loop.train:
        tokens = passage.features["tokens"]
        states = model.network(tokens.values[tokens.mask].T).last_hidden_state[0]
        for own, label in zip(states.split(tokens.mask.sum(dim=1).tolist()), passage.labels, strict=True):
            losses.append(-model.head(own[0] if context == "utterance" else own.mean(dim=0)).log_softmax(0)[label])
    expected = torch.autograd.grad(torch.stack(losses).mean(), [p for p in model.parameters() if p.requires_grad])
    torch.testing.assert_close(found, list(expected), rtol=1e-3, atol=1e-5)


@both_modes
def test_features_from_the_weights_are_what_the_chosen_encoder_computed(
    job, context, recipe_file, manifest, store, tmp_path
):
    loop = finish(EncoderTrainer(work := job(f"features.text.context={context}", "finetune.text.frozen_layers=2")))
    write_weights(work, loop.best, loop.history, tmp_path / "weights")
    loop.model.load_state_dict(loop.best, strict=False)
    batch = collate(loop.dev)
    expected = sorted(zip(loop.model.eval()(batch)[:, 0].tolist(), batch.labels.tolist(), strict=True))

    # The recipe does not say how to read: that comes from the Weights.
    recipe = tiny.recipe(recipe_file, f"features.text.model={tmp_path / 'weights'}", "features.text.layers=1")
    spec = tiny.extract_here(recipe, manifest, store, ["text"])["text"]
    dev = manifest.split("dev")
    vectors = [row.columns["values"] for dialogue in dev.dialogues for row in store.read_rows(spec, dialogue)]
    found = loop.model.head(torch.tensor(vectors))[:, 0].tolist()
    labels = [manifest.labels.index(u.label) for u in dev]
    np.testing.assert_allclose(sorted(zip(found, labels, strict=True)), expected, atol=1e-4)
    assert spec.describe()["models"]["model"]["finetuned"]["context"] == context

    tuned, base = (load_file(folder / "model.safetensors") for folder in (tmp_path / "weights", work.base.path))
    changed = [name for name in tuned if "pooler" not in name and not tuned[name].equal(base[f"roberta.{name}"])]
    assert {name.split(".")[2] for name in changed} == {"2", "3", "4"}


@both_modes
def test_a_seed_repeats_exactly_even_across_a_checkpoint(job, context, tmp_path):
    work = job("finetune.text.epochs=4", f"features.text.context={context}")
    whole, first, second = finish(EncoderTrainer(work)), EncoderTrainer(work), EncoderTrainer(work)
    for _ in range(3):
        first.run_epoch()
    first.save(tmp_path)
    second.restore(tmp_path)
    assert finish(second).history == whole.history != finish(EncoderTrainer(replace(work, seed=1))).history
    torch.testing.assert_close((second.best, second.average), (whole.best, whole.average), rtol=0, atol=0)


class Killed(BaseException):
    pass


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_kills_at_random_moments_within_epochs_and_checkpoints_change_no_weight(job, store, monkeypatch, device):
    work, draw = job("finetune.text={epochs: 2, batch_tokens: 30}"), random.Random(0)
    whole, checkpoints, resumed_at = finish(EncoderTrainer(work, device)), Checkpoints(store, "run"), set()

    def save_or_die(tensors, path):
        save_file(tensors, path)
        if draw.random() < 0.08:
            path.write_bytes(path.read_bytes()[: draw.randrange(100)])
            raise Killed

    monkeypatch.setattr("erc_platform.training.trainer.save_file", save_or_die)
    while True:
        checkpoints.restore(loop := EncoderTrainer(work, device))
        resumed_at.add((len(loop.history), len(loop.losses)))
        with contextlib.suppress(Killed):
            while not loop.done:
                loop.run_epoch(lambda done, total, loop=loop: checkpoints.save(loop))
                checkpoints.save(loop)
            break
    assert sum(steps > 0 for _, steps in resumed_at) > 3
    assert [epoch["loss"] for epoch in loop.history] == pytest.approx(
        [epoch["loss"] for epoch in whole.history], rel=1e-5
    )
    exactly = {"rtol": 0, "atol": 0} if device == "cpu" else {"rtol": 1e-3, "atol": 1e-4}
    torch.testing.assert_close((checkpoints.best()[0], loop.average), (whole.best, whole.average), **exactly)


def test_each_window_of_a_long_utterance_is_trained_on_with_its_label(job, manifest, tmp_path):
    first, *rest = manifest.dialogues
    longer = replace(manifest, dialogues=([replace(first[0], text="word " * 120, label="fear"), *first[1:]], *rest))
    fear = [p for p in EncoderTrainer(job(data=longer)).train if p.labels.tolist() == [manifest.labels.index("fear")]]
    assert [int(passage.features["tokens"].mask.sum()) for passage in fear] == [202] * 3
    loop = finish(EncoderTrainer(work := job("features.text.max_windows=2", "finetune.text.epochs=1", data=longer)))
    write_weights(work, loop.best, loop.history, tmp_path)
    assert Weights.at(tmp_path).record["cut"] == {"cut at 508 tokens": 1}


def test_the_schedule_and_the_average_follow_their_definitions(job, monkeypatch):
    monkeypatch.setattr(finetune, "AVERAGE_EVERY", 1)
    loop = EncoderTrainer(job("finetune.text={epochs: 1, batch_tokens: 1, warmup: 0.25, averaging: 0.5}"))
    rates, heads = [], []

    def watch(done, total):
        rates.append(loop.optimizer.param_groups[0]["lr"])
        heads.append(loop.model.head[1].weight.detach().clone())

    loop.run_epoch(watch)
    assert rates == pytest.approx(np.interp((np.arange(18) + 0.5) / 18, [0, 0.25, 1], [0, 0.01, 0]))
    torch.testing.assert_close(loop.average["head.1.weight"], torch.stack(heads[9:]).mean(dim=0))
    assert loop.model.head[1].weight.equal(heads[-1])


def test_an_epoch_takes_every_utterance_once_and_short_ones_weigh_no_less(job):
    loop = EncoderTrainer(job())
    batches = loop.batches(np.random.default_rng(0))
    assert sorted(id(passage) for batch in batches for passage in batch) == sorted(map(id, loop.train))
    assert sorted(map(len, batches)) == [2, 4, 4, 4, 4]


def test_the_identity_covers_what_is_learnt_from_and_nothing_of_test(job, manifest):
    def relabelled(split):
        dialogues = [tuple(replace(u, label="fear") if u.split == split else u for u in d) for d in manifest.dialogues]
        return job(data=replace(manifest, dialogues=tuple(dialogues)))

    assert job().identity == relabelled("test").identity == job("train.epochs=9", "features.text.layers=1").identity
    assert job("finetune.text.seed=0", "train.seed=1").identity == job().identity
    changes = ["train.seed=1", "finetune.text.epochs=3", "features.text.context=dialogue", "features.text.pooling=mean"]
    others = [job(), relabelled("train"), relabelled("dev"), *map(job, changes)]
    assert len({other.identity for other in others}) == len(others)


def test_the_pooling_of_a_fine_tuning_yields_to_the_features_own(job):
    asked = job("finetune.text.pooling=query")
    assert asked.pooling == "query" and asked.identity == job("features.text.pooling=query").identity != job().identity
    assert job("finetune.text.pooling=query", "features.text.pooling=first").identity == job().identity


def test_best_asks_queries_only_of_an_encoder_that_was_trained_to_answer_them(job, models, tmp_path):
    for pooling in ("mean", "query"):
        loop = finish(EncoderTrainer(work := job("features.text.context=dialogue", f"finetune.text.pooling={pooling}")))
        write_weights(work, loop.best, loop.history, tmp_path / pooling)
    text = load_recipe("best").features["text"]
    folders = (models / "roberta", tmp_path / "mean", tmp_path / "query")
    assert [text.settled({"model": folder}).pooling for folder in folders] == ["mean", "mean", "query"]


def test_a_checkpoint_with_no_language_model_head_names_the_pooling_that_works(job, tmp_path):
    tiny.write_roberta(tmp_path)
    whole = load_file(tmp_path / "model.safetensors")
    save_file({name: value for name, value in whole.items() if "lm_head" not in name}, tmp_path / "model.safetensors")
    settings = [f"features.text.model={tmp_path}", "finetune.text.pooling=query"]
    with pytest.raises(UserError, match=r"lacks .* lm_head.*, or set features\.text\.pooling=mean\.$"):
        EncoderTrainer(job(*settings))
    assert EncoderTrainer(job(*settings, "features.text.pooling=mean")).run_epoch()["loss"] > 0


def test_more_frozen_layers_than_exist_is_refused(job):
    with pytest.raises(UserError, match="frozen_layers is 5, and the model has 5"):
        EncoderTrainer(job("finetune.text.frozen_layers=5"))


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_published_weights_are_found_by_name_and_never_replaced(job, scheme, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "cache"))
    loop, store = finish(EncoderTrainer(job())), Store(f"{scheme}{tmp_path / 'store'}")
    write_weights(job(), loop.best, loop.history, tmp_path / "first")
    write_weights(job(), loop.best, loop.history[:1], tmp_path / "second")
    assert store.weights("name") is None
    address = store.put_weights("name", tmp_path / "first")
    assert store.put_weights("name", tmp_path / "second") == store.weights("name") == address
    found = locate({"published": address, "first": str(tmp_path / "first")})
    assert found["published"].digest == found["first"].digest
    assert len(Weights.at(found["published"].on_this_node()).record["history"]) == 2


@both_modes
def test_attention_weights_are_dropped_only_for_single_utterances(job, context):
    layer = EncoderTrainer(job(f"features.text.context={context}")).model.network.encoder.layer[0]
    assert (layer.attention.self.dropout.p, layer.attention.output.dropout.p) == (0.1 * (context == "utterance"), 0.1)
