"""Features that share one pass over the media, against each of them computed alone."""

import os
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import tiny

from erc_platform.corpora import load_corpus
from erc_platform.corpora.dialogues import Compressed
from erc_platform.extractors.video.retinaface import RetinaFace
from erc_platform.features import orders
from erc_platform.features.extraction import GroupWriter
from erc_platform.features.store import Store
from erc_platform.features.task_groups import task_groups
from erc_platform.io.media import Segment, frames, keeping_sound, read_audio, sound

MEDIA_FEATURES = ["compare", "faces", "every_face", "sparser", "spectrogram", "tracked", "face_cnn3d"]


def counting(monkeypatch, calls, owner, name, size=lambda *arguments: 1):
    original = getattr(owner, name)

    def counted(*arguments):
        calls[name] += size(*arguments)
        return original(*arguments)

    monkeypatch.setattr(owner, name, counted)


def test_each_clip_is_decoded_and_searched_once_and_no_row_changes(shared, sample, recipe_file, tmp_path, monkeypatch):
    detector = f"kind: faces, model: {shared / 'models' / 'retinaface_mnet025.onnx'}, detect_size: 320"
    recipe = tiny.recipe(
        recipe_file,
        f"features.faces={{{detector}, crop: largest, max_crops: 3}}",
        f"features.every_face={{{detector}, crop: all}}",
        f"features.sparser={{{detector}, every: 7}}",
        f"features.tracked={{{detector}, crop: tracks, embedder: dlib}}",
    )
    corpus = load_corpus(sample)
    manifest = replace(corpus, dialogues=(corpus.split("dev").dialogues[0][1:4],)).with_digests()
    alone, together = Store(str(tmp_path / "alone")), Store(str(tmp_path / "together"))
    specs = tiny.extract_here(recipe, manifest, alone, MEDIA_FEATURES)
    sampled = sum(
        frame.number % n == 0 for u in manifest for frame in frames.read_video(u.segment("video"), 600) for n in (5, 7)
    )

    (group,), calls = task_groups(list(tiny.tasks(recipe, manifest, together, MEDIA_FEATURES).values())), Counter()
    counting(monkeypatch, calls, sound, "read_audio")
    counting(monkeypatch, calls, frames, "read_video")
    counting(monkeypatch, calls, RetinaFace, "detect", lambda network, pixels, threshold: len(pixels))
    for spec in group.specs:
        together.create(spec)
    (block,) = orders.to_blocks(0, group, 1, on_gpu=False)
    GroupWriter(group.specs, together)(*orders.from_block(block)[1])

    # Only `sparser`, which looks at other frames, needs a second pass.
    assert calls == {"read_audio": 3, "read_video": 6, "detect": sampled}
    for spec in specs.values():
        found, expected = (store.read(spec, manifest.dialogues[0]).to_pylist() for store in (together, alone))
        assert {row["status"] for row in found} == {"ok"}
        for row, wanted in zip(found, expected, strict=True):
            for name in {"boxes", "landmarks", "scores"} & wanted.keys():
                np.testing.assert_allclose(row.pop(name), wanted.pop(name), atol=1e-3)
            assert row == wanted


@pytest.mark.parametrize("limits", [(30, 600), (0.25, 600), (600, 0.25), (0.25, 0.25)])
def test_kept_sound_is_what_each_limit_would_decode(manifest, limits):
    clip = Segment(manifest.dialogues[0][0].audio_path, "")
    expected = [read_audio(clip, limit) for limit in limits]
    with keeping_sound():
        for limit, wanted in [*zip(limits, expected, strict=True)] * 2:
            np.testing.assert_array_equal(found := read_audio(clip, limit), wanted)
            found[:] = 0


def test_arrow_rows_give_an_actor_the_drivers_inputs_and_file_names(recipe_file, manifest, store, monkeypatch):
    odd = {"start": 0, "end": 1, "region": [0, 0, 1, 0.5], "video_path": os.fsdecode(b"/caf\xe9/a.mp4")}
    dialogues = (Compressed(replace(u, **odd) for u in manifest.dialogues[0]), *manifest.dialogues[1:])
    tasks = tiny.tasks(tiny.recipe(recipe_file), replace(manifest, dialogues=dialogues), store)
    tasks["compare"] = replace(tasks["compare"], todo=dialogues[::2])
    monkeypatch.setattr(orders, "MOST_BLOCKS", 2)
    monkeypatch.setattr(orders, "BLOCKS_TO_AN_ACTOR", 1)
    for number, group in enumerate(task_groups(list(tasks.values()))):
        blocks = list(orders.to_blocks(number, group, 2, on_gpu=False))
        assert len(blocks) <= 2 and {len(block) for block in blocks} == {1}
        assert not {"label", "split"} & blocks[0]["utterances"][0].as_py()[0].keys()
        numbers, shards = zip(*map(orders.from_block, blocks), strict=True)
        arrived = [entry for own in shards for shard in own for entry in shard]
        assert set(numbers) == {number}
        for place, task in enumerate(group.tasks):
            found = {task.spec.stem(d): list(map(task.spec.inputs, d)) for d, lacks in arrived if place in lacks}
            assert found == {task.spec.stem(tuple(d)): list(map(task.spec.inputs, d)) for d in task.todo}
