import random
from dataclasses import replace
from itertools import combinations

import naive
import pytest
import torch

from erc_models.baselines import BcLSTMConfig, DialogueRNNConfig, TextCNNConfig
from erc_models.batch import Batch, Feature, collate
from erc_models.config import MODALITIES, FeatureShape
from erc_models.ensemble import EnsembleConfig
from erc_models.layers import Standardize, fit_scalers
from erc_models.losses import Objective, focal_loss
from erc_models.m2er import M2ERConfig
from erc_models.ssean import SSEANConfig

INPUTS = {
    "text": [FeatureShape("bert", 7), FeatureShape("words", 3, sequence=True)],
    "audio": [FeatureShape("sound", 5)],
    "video": [FeatureShape("frames", 4, sequence=True)],
    "knowledge": [FeatureShape("knowledge", 7, sequence=True)],
}
SHAPES = [shape for shapes in INPUTS.values() for shape in shapes]
CONFIGS = {
    "ssean": SSEANConfig(
        text_size=6, audio_size=5, video_size=4, knowledge_size=9, emotion_size=3, hidden_size=8, frame_size=3
    ),
    "m2er": M2ERConfig(hidden_size=6, frame_size=3),
    "ensemble": EnsembleConfig(hidden_size=6, frame_size=3, prior=0.7),
    "text_cnn": TextCNNConfig(filter_size=4, utterance_size=9, frame_size=3),
    "bclstm": BcLSTMConfig(filter_size=4, utterance_size=9, frame_size=3, hidden_size=7),
    "dialogue_rnn": DialogueRNNConfig(filter_size=4, utterance_size=9, frame_size=3, hidden_size=7, state_size=5),
}
SUBSETS = [subset for size in (1, 2, 3) for subset in combinations(MODALITIES, size)]
CASES = [(kind, subset) for kind in CONFIGS for subset in SUBSETS]
CASES += [("ssean", (*subset, "knowledge")) for subset in SUBSETS if "text" in subset]
for fusion in ("concat", "interaction"):
    CONFIGS[f"m2er-{fusion}"] = replace(CONFIGS["m2er"], fusion=fusion)
    CASES += [(f"m2er-{fusion}", roles) for roles in (("audio",), MODALITIES)]
CONFIGS["ensemble-no-moods"] = replace(CONFIGS["ensemble"], moods=False)
CASES += [("ensemble-no-moods", MODALITIES)]
for part in ("screening", "speaker_identity", "speaker_vector", "scene_vector"):
    CONFIGS[f"ssean-no-{part}"] = replace(CONFIGS["ssean"], **{part: False})
    CASES += [(f"ssean-no-{part}", roles) for roles in (("text", "knowledge"), tuple(INPUTS))]
every_model = pytest.mark.parametrize(("kind", "roles"), CASES, ids=[f"{k}-{'+'.join(r)}" for k, r in CASES])


def random_dialogue(draw, turns):
    def steps(shape):
        if draw.random() < 0.25:
            return []
        if shape.name == "knowledge":
            return [torch.randn(shape.size).double() if draw.random() < 0.7 else None for _ in range(6)]
        return [3 * torch.randn(shape.size).double() + 1 for _ in range(draw.randint(1, 7) if shape.sequence else 1)]

    return [{"speaker": draw.randrange(3), **{shape.name: steps(shape) for shape in SHAPES}} for _ in range(turns)]


def to_batch(dialogue, filler=0.0, spare=0):
    """Masked places hold `filler`, and `spare` more frames and turns are padded on."""
    features = {}
    for shape in SHAPES:
        count = max(1, *(len(u[shape.name]) for u in dialogue)) + spare * (shape.name in ("frames", "words"))
        values = torch.full((len(dialogue), count, shape.size), filler, dtype=torch.float64)
        mask = torch.zeros(len(dialogue), count, dtype=torch.bool)
        for i, utterance in enumerate(dialogue):
            for j, vector in enumerate(utterance[shape.name]):
                if vector is not None:
                    values[i, j], mask[i, j] = vector, True
        features[shape.name] = Feature(values, mask)
    turns = (torch.arange(len(dialogue) + spare) < len(dialogue))[None]
    return Batch(features, turns, torch.tensor([u["speaker"] for u in dialogue]), torch.zeros(len(dialogue)).long())


def build(kind, roles, seed):
    torch.manual_seed(seed)
    draw = random.Random(seed)
    dialogues = [random_dialogue(draw, turns) for turns in (6, 1, 9, 2, 1, 4)]
    inputs = {role: INPUTS[role] for role in roles}
    model = CONFIGS[kind].build(inputs, 5).double().eval()
    for parameter in [*model.parameters(), *model.buffers(recurse=False)]:
        torch.nn.init.normal_(parameter, std=0.4)
    fit_scalers(model, [to_batch(dialogue) for dialogue in dialogues])
    return model, inputs, dialogues


@every_model
@pytest.mark.parametrize("seed", range(2))
def test_equals_a_naive_loop_over_the_equations(kind, roles, seed):
    model, inputs, dialogues = build(kind, roles, seed)
    loop = getattr(naive, CONFIGS[kind].kind)
    expected = [loop(model.state_dict(), CONFIGS[kind], inputs, dialogue) for dialogue in dialogues]
    torch.testing.assert_close(model(collate([to_batch(dialogue) for dialogue in dialogues])), torch.cat(expected))


@every_model
def test_no_output_depends_on_padding_or_batch_mates(kind, roles):
    model, _, dialogues = build(kind, roles, seed=7)
    alone = [model(to_batch(dialogue)) for dialogue in dialogues]
    order = [4, 2, 5, 0, 1, 3]
    together = model(collate([to_batch(dialogues[i], filler=float("nan"), spare=3) for i in order]))
    torch.testing.assert_close(together, torch.cat([alone[i] for i in order]))


@pytest.mark.parametrize(("kind", "roles"), dict(CASES).items())
def test_every_parameter_learns_even_with_rows_that_lack_everything(kind, roles):
    empty, idle = [{"speaker": 0, **{shape.name: [] for shape in SHAPES}}], []
    # At these widths one draw of the weights may leave a whole ReLU layer dead.
    for seed in (1, 2):
        model, _, dialogues = build(kind, roles, seed)
        batch = collate([to_batch(dialogue, filler=float("nan")) for dialogue in [*dialogues, empty]])
        model.train()(batch).square().sum().backward()
        assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
        idle.append({name for name, parameter in model.named_parameters() if not parameter.grad.any()})
    assert idle[0] & idle[1] == set()


def train_members(model, train, steps):
    model.count_classes([train])
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(steps):
        optimizer.zero_grad()
        focal_loss(model(train), train.labels, torch.ones(3), 0).backward()
        optimizer.step()


def test_an_ensemble_trusts_what_is_right_on_dev_and_not_what_was_right_on_train():
    def split(memorised):
        labels = torch.randint(3, (600,))
        values = {
            "memorised": 4 * torch.eye(3)[labels if memorised else torch.randint(3, (600,))],
            "honest": torch.eye(3)[labels] + 0.6 * torch.randn(600, 3),
        }
        features = {name: Feature(v[:, None], torch.ones(600, 1, dtype=torch.bool)) for name, v in values.items()}
        return Batch(features, torch.ones(1, 600, dtype=torch.bool), torch.zeros(600), labels)

    torch.manual_seed(0)
    train, dev, test = split(True), split(False), split(False)
    inputs = {"text": [FeatureShape("memorised", 3)], "audio": [FeatureShape("honest", 3)]}
    model = EnsembleConfig(hidden_size=8, dropout=0).build(inputs, 3)
    train_members(model, train, steps=60)
    before = (model.eval()(test).argmax(dim=1) == test.labels).float().mean()
    model.weigh([dev], Objective(torch.ones(3)))
    assert model.trust.tolist() == pytest.approx([0, 1, 0, 0], abs=0.25)
    assert before < 0.5 and (model(test).argmax(dim=1) == test.labels).float().mean() > 0.75


def test_an_ensemble_learns_on_dev_whose_mood_carries_over():
    torch.manual_seed(0)
    speakers, dialogues = torch.arange(10) % 2, []
    for _ in range(200):
        labels = torch.randint(3, (2,))[speakers]
        noisy = Feature((torch.eye(3)[labels] + torch.randn(10, 3))[:, None], torch.ones(10, 1, dtype=torch.bool))
        dialogues.append(Batch({"x": noisy}, torch.ones(1, 10, dtype=torch.bool), speakers, labels))
    train, test, accuracies = collate(dialogues[:100]), collate(dialogues[150:]), []
    for moods in (False, True):
        model = EnsembleConfig(hidden_size=8, dropout=0, moods=moods).build({"text": [FeatureShape("x", 3)]}, 3)
        train_members(model, train, steps=40)
        model.weigh(dialogues[100:150], Objective(torch.ones(3)))
        accuracies.append((model(test).argmax(dim=1) == test.labels).float().mean())
    assert model.trust[1] > 1 and model.trust[2] < 0.4 and accuracies[1] > accuracies[0] + 0.15


def noisy_dialogues(count, shares):
    """Turns that are independent of each other, with a feature that tells their class and one that does not."""
    dialogues = []
    for length in torch.randint(4, 12, (count,)).tolist():
        labels, mask = torch.tensor(shares).multinomial(length, True), torch.ones(length, 1, dtype=torch.bool)
        values = {"useful": torch.eye(3)[labels] + 0.8 * torch.randn(length, 3), "noise": torch.randn(length, 3)}
        features = {name: Feature(own[:, None], mask) for name, own in values.items()}
        dialogues.append(Batch(features, mask.T, torch.arange(length) % 2, labels))
    return dialogues


def test_cross_fitting_drops_what_does_not_help_and_scores_rows_that_it_was_not_fitted_to():
    torch.manual_seed(0)
    train, dev = collate(noisy_dialogues(100, [1.0, 1, 1])), noisy_dialogues(60, [1.0, 1, 1])
    inputs = {"text": [FeatureShape("useful", 3), FeatureShape("noise", 3)]}
    model = EnsembleConfig(hidden_size=8, dropout=0, prior=0.5, cross_fit=5).build(inputs, 3)
    train_members(model, train, steps=40)
    held_out = model.weigh(dev, Objective(torch.ones(3)))
    assert model.trust[0] > 0.7 and model.trust[1:].tolist() == [0, 0, 0]
    assert 0 < (held_out - model(collate(dev))).abs().max() < 0.5

    rows = len(dev[0].labels)
    changed = model.weigh([replace(dev[0], labels=(dev[0].labels + 1) % 3), *dev[1:]], Objective(torch.ones(3)))
    assert changed[:rows].equal(held_out[:rows]) and not changed.equal(held_out)


def test_a_cross_fitted_fusion_is_judged_at_the_class_mix_of_train():
    from sklearn.metrics import f1_score

    from erc_platform.corpora.targets import Targets
    from erc_platform.recipe import load_recipe
    from erc_platform.training.classifier import EnsembleTrainer

    torch.manual_seed(0)
    train, dev = noisy_dialogues(100, [8.0, 1, 1]), noisy_dialogues(60, [1.0, 4, 4])
    recipe = load_recipe("best", ["model={cross_fit: 3, hidden_size: 8, moods: false}", "train.learning_rate=0.05"])
    trainer = EnsembleTrainer(recipe, {"text": [FeatureShape("useful", 3)]}, Targets(("a", "b", "c")), train, dev)
    found, truth = trainer.run_epoch()["dev_weighted_f1"], collate(dev).labels
    weights = (collate(train).labels.bincount() / truth.bincount())[truth]
    predicted = trainer.model(collate(dev)).argmax(dim=1)
    assert found == pytest.approx(f1_score(truth, predicted, average="weighted", sample_weight=weights), abs=0.02)
    assert found > f1_score(truth, predicted, average="weighted") + 0.1


def test_scaler_equals_scikit_learns_on_real_steps_only():
    from sklearn.preprocessing import StandardScaler

    _, _, dialogues = build("m2er", ["video"], seed=3)
    scaler = Standardize(INPUTS["video"][0]).double()
    scaler.fit([to_batch(dialogue, filler=99.0) for dialogue in dialogues])
    expected = StandardScaler().fit(torch.stack([x for d in dialogues for u in d for x in u["frames"]]).numpy())
    assert scaler.mean.numpy() == pytest.approx(expected.mean_)
    assert scaler.deviation.numpy() == pytest.approx(expected.scale_)


def test_scaler_bounds_huge_values_and_those_constant_in_train():
    def batch(rows):
        feature = Feature(torch.tensor(rows)[:, None], torch.ones(len(rows), 1, dtype=torch.bool))
        return Batch({"x": feature}, torch.ones(1, len(rows), dtype=torch.bool), torch.zeros(2), torch.zeros(2))

    scaler = Standardize(FeatureShape("x", 2))
    scaler.fit([batch([[5.0, 1e12], [5.0, 3e12]])])
    assert scaler(batch([[6.0, 3e12], [5.0, -1e30]]))[0].flatten().tolist() == pytest.approx([10, 1, 0, -10])
