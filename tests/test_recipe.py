import pytest

from erc_platform.errors import UserError
from erc_platform.features.graph import FeatureGraph
from erc_platform.recipe import dump_recipe, load_recipe, load_recipes
from erc_platform.recipe.files import BUILT_IN


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_recipe_survives_being_saved(name, tmp_path):
    (tmp_path / "saved.yaml").write_text(dump_recipe(load_recipe(name)))
    assert load_recipe(str(tmp_path / "saved.yaml")) == load_recipe(name)
    assert name.endswith("-small") or f"{name}-small" in BUILT_IN or name in ("text-cnn", "bclstm", "dialogue-rnn")


def test_a_recipe_needs_only_the_models_that_its_inputs_read():
    recipe = load_recipe("m2er-text-small")
    read = FeatureGraph(recipe.features, recipe.inputs.names()).extractors
    assert {f"features.{n}.{field}": model for n, e in read.items() for field, model in e.models().items()} == {
        "features.text.model": "FacebookAI/roberta-base"
    }


def test_files_extend_and_overrides_come_last(tmp_path):
    (tmp_path / "base.yaml").write_text("extends: ssean\ntrain: {learning_rate: 3e-4, epochs: 2}\n")
    (tmp_path / "my run.yaml").write_text("extends: base.yaml\ntrain:\n  class_weights: none\n", encoding="utf-16")
    recipe = load_recipe(str(tmp_path / "my run.yaml"), ["train.epochs=7", "inputs.video=[]", "inputs.audio=compare"])
    train = recipe.train
    assert (train.learning_rate, train.epochs, train.class_weights, train.focal_gamma) == (3e-4, 7, "none", 2)
    assert (recipe.name, recipe.inputs.video, recipe.inputs.audio) == ("my-run", (), ("compare",))


def test_null_turns_fine_tuning_off_in_a_file_and_in_an_override(tmp_path):
    (tmp_path / "frozen.yaml").write_text("extends: ssean\nfinetune: null\ntrain:\n")
    frozen = [load_recipe(str(tmp_path / "frozen.yaml"))]
    frozen += [load_recipe("ssean", [item]) for item in ("finetune=null", "finetune.text=null")]
    assert list(load_recipe("ssean").finetune) == ["text"] and [recipe.finetune for recipe in frozen] == [{}, {}, {}]


def test_a_default_and_the_same_value_written_out_are_one_setting():
    written = load_recipe("ssean", ["features.compare.max_seconds=30", "model.dropout=0"])
    assert dump_recipe(written) == dump_recipe(load_recipe("ssean", ["model.dropout=0.0"]))


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ("train.epoch=3", r"unknown key train\.epoch\. Did you mean epochs\?"),
        ("trian.epochs=3", r"unknown key trian\. Did you mean train\?"),
        ("train.lr=3", r"unknown key train\.lr\. Known here: epochs, .*learning_rate"),
        ("model.hiden_size=3", r"unknown key model\.hiden_size\. Did you mean hidden_size\?"),
        ("features.text.modle=x", r"unknown key features\.text\.modle\. Did you mean model\?"),
        ("features.txet.model=x", r"unknown key features\.txet\. The features are text, "),
        ("features.text.kind=words", r"features\.text: .*'words'"),
        ("train.epochs=0", r"train\.epochs is 0: .*greater than 0"),
        ("train.learning_rate=.nan", r"train\.learning_rate is NaN"),
        ("train.class_weights=heavy", r"train\.class_weights is \"heavy\": .*'inverse_sqrt'"),
        ("model.dropout=1.5", r"model: dropout must be"),
        ("search.space.train.learning_rate={low: 1, high: 0.1}", r"train\.learning_rate: low must be below high"),
        ("inputs.video=[faces]", r"inputs\.video cannot read 'faces'"),
        ("inputs.text=[]", r"inputs\.knowledge is one feature, for SSEAN with text"),
        ("features.knowledge.input=faces", r"features\.knowledge\.input is 'faces', not a feature of kind commonsense"),
        ("finetune.epochs=2", r"unknown key finetune\.epochs\. .* finetune\.text\.epochs"),
        ("finetune.text.epoch=2", r"unknown key finetune\.text\.epoch\. Did you mean epochs\?"),
        ("finetune.compare.epochs=2", r"finetune\.compare is not a feature of kind text"),
        ("model={scene_vector: false, speaker_vector: false}", r"SSEAN needs scene_vector"),
        ("epochs", r"'epochs' is not an override"),
        ("train.epochs=[1", r"The value of train\.epochs is not valid YAML"),
    ],
)
def test_a_wrong_override_names_its_key(item, message):
    with pytest.raises(UserError, match=message):
        load_recipe("ssean", [item])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is not a recipe"),
        ("extends: bad.yaml", "extends itself"),
        ("extends: nothing", "nothing is neither a recipe file nor a built-in"),
        ("extends: ssean\ntrain: {epochs: 1}\ntrain: {seed: 1}", "line 3: found duplicate key"),
        ("extend: ssean", r"unknown key extend\. Did you mean extends\?"),
        ("train: {epochs: 1}", "features is missing"),
    ],
)
def test_a_wrong_file_names_the_cause(tmp_path, content, message):
    (tmp_path / "bad.yaml").write_text(content)
    with pytest.raises(UserError, match=message):
        load_recipe(str(tmp_path / "bad.yaml"))


def test_among_several_recipes_an_override_goes_to_those_that_have_its_feature():
    changes = ["features.elmo.max_words=9", "features.faces.every=2", "features.compare={max_seconds: 3}"]
    ssean, m2er = load_recipes(["ssean", "m2er"], changes)
    assert (m2er.features["elmo"].max_words, ssean.features["compare"].max_seconds) == (9, 3)
    assert ssean.features["faces"].every == m2er.features["faces"].every == 2
    assert "elmo" not in ssean.features and "compare" not in m2er.features
    defined = load_recipes(["ssean", "m2er"], ["features.compare.kind=compare", "features.compare.max_seconds=3"])
    assert [recipe.features["compare"].max_seconds for recipe in defined] == [3, 3]
    with pytest.raises(UserError, match="elmoo"):
        load_recipes(["ssean", "m2er"], ["features.elmoo.max_words=9"])
