"""Stale features are never reused, and nothing else causes work."""

import os
import shutil
from dataclasses import replace
from typing import Literal, get_args, get_origin

import pytest
import tiny

from erc_platform.corpora import load_corpus
from erc_platform.corpora.fake import write_acted_clip
from erc_platform.extractors import BUILT_IN, Text
from erc_platform.features.graph import FeatureGraph
from erc_platform.io import digests
from erc_platform.recipe import override

DOWNSTREAM = {"faces": {"speaker_faces", "face_frames", "face_cnn3d"}, "commonsense": {"knowledge"}}
MEDIA_FEATURES = ["compare", "spectrogram", "speech", "faces", "speaker_faces", "face_frames", "face_cnn3d"]
SETTINGS = [
    (extractor.model_fields["kind"].default, name)
    for extractor in BUILT_IN
    if extractor.__name__ != "Precomputed"
    for name in extractor.model_fields
    if name not in ("kind", "input", "stored_version", "unmasked", *extractor.pretrained)
]
"""`unmasked` follows from the model, and is tested with ViT-MAE."""


@pytest.fixture
def work(recipe_file, manifest, filled_store):
    """The dialogues still to do, by feature, after a change to the recipe or the data."""

    def todo(changes=None, data=manifest):
        steps = tiny.tasks(override(tiny.recipe(recipe_file), changes or {}), data, filled_store)
        return {name: [d[0].dialogue_id for d in step.todo] for name, step in steps.items() if step.todo}

    return todo


def edited(manifest, **fields):
    first, *rest = manifest.dialogues
    return replace(manifest, dialogues=((replace(first[0], **fields), *first[1:]), *rest))


@pytest.mark.parametrize(("kind", "name"), SETTINGS)
def test_every_setting_recomputes_its_feature_and_those_downstream(work, recipe_file, models, kind, name):
    extractor = tiny.recipe(recipe_file).features[kind]
    value, annotation = getattr(extractor, name), type(extractor).model_fields[name].annotation
    if get_origin(annotation) is Literal:
        other = next(option for option in get_args(annotation) if option not in (value, "allenai"))
    elif value is None:
        other = {"context": "dialogue", "pooling": "first", "threshold": 0.4, "min_cosine": 0.2, "layers": [1]}.get(
            name, 1
        )
    else:
        other = value + 1 if isinstance(value, int) else value / 2
    # Planning only hashes a model, so any file will do for the detector.
    todo = work({f"features.{kind}.{name}": other, "features.faces.model": str(models / "tiny.yaml")})
    assert set(todo) == {kind, *DOWNSTREAM.get(kind, ())}
    assert all(len(dialogues) == 10 for dialogues in todo.values())


@pytest.mark.parametrize("file", ["model.safetensors", "config.json", "vocab.json"])
def test_other_bytes_under_the_same_name_size_and_date_are_another_model(work, models, tmp_path, monkeypatch, file):
    monkeypatch.setattr(digests, "SETTLED_SECONDS", 0)
    copy = shutil.copytree(models / "roberta", tmp_path / "copy")
    assert work({"features.text.model": str(copy)}) == {}
    before, content = (copy / file).stat(), (copy / file).read_bytes()
    (copy / file).write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    os.utime(copy / file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert set(work({"features.text.model": str(copy)})) == {"text"}


def test_precision_and_version_are_part_of_the_method(work, monkeypatch):
    halved = {"text", "commonsense", "knowledge", "spectrogram", "speech", "face_frames", "face_cnn3d"}
    assert set(work({"compute.precision": "bf16"})) == halved
    monkeypatch.setattr(Text, "version", Text.version + 1)
    assert set(work()) == {"text"}


def test_automatic_precision_takes_what_is_stored_and_else_what_the_hardware_has(recipe_file, manifest, filled_store):
    graph = FeatureGraph(tiny.recipe(recipe_file, "features.knowledge.layers=1").features, ["text", "knowledge"])
    graph.locate_models()
    tasks = graph.plan(manifest.dialogues, filled_store, lambda: "bf16").values()
    assert {step.spec.name: (step.spec.precision, len(step.todo)) for step in tasks} == {
        "text": ("fp32", 0),
        "commonsense": ("fp32", 0),
        "knowledge": ("bf16", 10),
    }


@pytest.mark.parametrize(
    ("fields", "features"),
    [
        ({"text": "Fixed."}, ["text", "tokens", "elmo", "commonsense", "knowledge"]),
        ({"speaker": "Z"}, ["commonsense", "knowledge", "speaker_faces"]),
        ({"end": 0.3}, MEDIA_FEATURES),
        ({"region": [0, 0, 0.5, 1]}, ["faces", "speaker_faces", "face_frames", "face_cnn3d"]),
        ({"label": "fear", "note": "checked"}, []),
    ],
)
def test_an_edit_recomputes_one_dialogue_of_the_features_that_read_it(work, manifest, fields, features):
    assert work(data=edited(manifest, **fields)) == {name: ["train_0"] for name in features}


def test_text_in_its_dialogue_depends_on_the_speakers(recipe_file, manifest, store):
    recipe = tiny.recipe(recipe_file, "features.text.context=dialogue")
    tiny.extract_here(recipe, manifest, store, ["text"])
    assert len(tiny.tasks(recipe, edited(manifest, speaker="Z"), store, ["text"])["text"].todo) == 1


def test_clips_count_by_content_and_not_by_path(work, corpus, tmp_path):
    moved = shutil.copytree(corpus, tmp_path / "moved")
    assert (
        work({"compute.batch_size": 3, "compute.actors": 1, "train.seed": 5}, load_corpus(moved).with_digests()) == {}
    )
    for clip in ("dia0_utt0.mp4", "dia1_utt1.mp4"):  # One replaced, and one that was missing.
        write_acted_clip(moved / "train_splits" / clip, 3, 0.5, seed=99)
    assert work(data=load_corpus(moved).with_digests()) == {name: ["train_0", "train_1"] for name in MEDIA_FEATURES}
