"""What users have stored keeps its name. Each release's own code wrote its file of hashes: never renew one."""

import json
from dataclasses import make_dataclass
from pathlib import Path

import pytest
from hashes import hashes
from pydantic import create_model

from erc_platform.extractors import BUILT_IN as EXTRACTORS
from erc_platform.io.fingerprints import ALWAYS_HASHED, hashed_settings
from erc_platform.recipe import load_recipe
from erc_platform.recipe.registry import BUILT_IN_MODELS

RELEASED = json.loads(Path(__file__).with_name("hashes_v0.1.0.json").read_text())
LATEST = json.loads(Path(__file__).with_name("hashes_v0.2.0.json").read_text())
AS_RELEASED = {"commonsense": "tokenization=plain", "speaker_faces": "threshold=0.3"}
BEST_AS_RELEASED = [
    "inputs.audio=[spectrogram]",
    "model.cross_fit=0",
    "finetune.text={pooling: mean, head_learning_rate: 5e-4}",
    "features.alone.model=FacebookAI/roberta-base",
    "finetune.alone={learning_rate: 3e-5, epochs: 3}",
]
RAISED = dict.fromkeys(("text", "faces"), 2) | dict.fromkeys(
    ("tokens", "elmo", "commonsense", "knowledge", "compare", "spectrogram", "speaker_faces"), 1
)
"""The kinds that have a newer version, with the one that 0.1.0 had."""
LATER_DEFAULTS = {"Commonsense.tokenization": "auto", "SpeakerFaces.min_cosine": None, "Text.queries": None} | {
    f"{kind}.max_windows": 20
    for kind in ("Text", "Knowledge", "Elmo", "Commonsense", "ComParE", "Spectrogram", "Speech", "Faces")
}
LATER_DEFAULTS["FaceFrames.unmasked"] = False
"""No hash covers these. If one changes, raise the extractor's version."""


@pytest.mark.parametrize("name", [name for name in LATEST if name != "llm"])
def test_a_built_in_recipe_keeps_its_hashes(name, store):
    assert hashes(load_recipe(name), store) == LATEST[name]


def test_llm_keeps_its_hashes_but_for_its_four_bit_adapter_whose_gradients_were_wrong(store):
    found = hashes(load_recipe("llm", ["finetune.text.batch_tokens=700"]), store)
    assert found.keys() == LATEST["llm"].keys()
    assert [key for key in found if found[key] != LATEST["llm"][key]] == ["text's encoder"]


@pytest.mark.parametrize("name", RELEASED)
def test_the_changelogs_overrides_give_the_released_hashes(name, store):
    recipe = load_recipe(name)
    kinds = {feature: extractor.kind for feature, extractor in recipe.features.items()}
    overrides = [f"features.{f}.{AS_RELEASED[kind]}" for f, kind in kinds.items() if kind in AS_RELEASED]
    overrides += [f"features.{f}.stored_version={RAISED[kind]}" for f, kind in kinds.items() if kind in RAISED]
    overrides += BEST_AS_RELEASED if name.startswith("best") else []
    found = hashes(load_recipe(name, overrides), store)
    assert {key: value for key, value in found.items() if key != "speech"} == RELEASED[name]


def test_later_settings_keep_their_defaults():
    later = {
        f"{kind.__name__}.{name}": field.default
        for kind in EXTRACTORS
        for name, field in kind.model_fields.items()
        if name not in ("kind", "input", "stored_version", *kind.pretrained, *ALWAYS_HASHED[kind.__name__].split())
    }
    assert later == LATER_DEFAULTS


def test_a_released_run_predicts_with_the_settings_that_it_was_trained_on():
    features = load_recipe("ssean").features | load_recipe("m2er").features
    comet = features["commonsense"].as_fingerprinted({"prompt": "comet", "beams": 5, "max_new_tokens": 24})
    chooser = features["speaker_faces"].as_fingerprinted({"threshold": 0.3, "max_crops": 30})
    assert comet.settled({}).tokenization == "plain"
    assert chooser.settled({}, features["faces"]).fingerprinted() == {"threshold": 0.3, "max_crops": 30}


def with_later_setting(settings, value):
    """As a later release might define it."""
    kind = type(settings)
    if hasattr(settings, "model_dump"):
        return create_model("Later", __base__=kind, later=(int, 7)).model_construct(**dict(settings), later=value)
    return make_dataclass("Later", [("later", int, 7)], bases=(kind,), frozen=True)(**vars(settings), later=value)


@pytest.mark.parametrize("name", ["ssean", "m2er", "best", "text-cnn", "bclstm", "dialogue-rnn"])
def test_a_later_setting_changes_a_hash_only_when_it_is_set(name, store):
    recipe = load_recipe(name)
    before = hashes(recipe, store)
    for section, own in [("features", "{}"), ("finetune", "{}'s encoder"), ("model", "run"), ("train", "run")]:
        part = getattr(recipe, section)
        for key, settings in part.items() if isinstance(part, dict) else [(None, part)]:
            default, changed = (
                hashes(recipe.model_copy(update={section: part | {key: later} if key else later}), store)
                for later in (with_later_setting(settings, 7), with_later_setting(settings, 8))
            )
            assert default == before and changed[own.format(key)] != before[own.format(key)]


def test_a_later_setting_of_a_search_or_its_ranges_is_left_out_too():
    search = load_recipe("m2er").search
    space = search.space | {"train.focal_gamma": with_later_setting(search.space["train.focal_gamma"], 7)}
    later = with_later_setting(search, 7).model_copy(update={"space": space})
    assert hashed_settings(later) == search.model_dump(mode="json", exclude={"trials", "seeds", "finalists"})


def test_every_built_in_kind_lists_the_settings_that_it_was_released_with():
    assert {kind.__name__ for kind in (*EXTRACTORS, *BUILT_IN_MODELS)} <= set(ALWAYS_HASHED)
