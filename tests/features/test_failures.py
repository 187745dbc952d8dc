"""A GPU or a disk that fills up, and jobs that share a store."""

import gc
import os
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar

import pytest
import tiny
import torch
from support import run, unavailable

from erc_platform.errors import UserError
from erc_platform.extractors.base import Extractor, per_turn
from erc_platform.extractors.inference.runtime import Runtime
from erc_platform.features import leases
from erc_platform.features.extraction import LoadedExtractor, ShardWriter
from erc_platform.features.leases import lease
from erc_platform.features.spec import FeatureSpec
from erc_platform.io.media import read_audio
from erc_platform.training.classifier import ClassifierTrainer


def test_an_extractor_halves_its_batch_until_it_fits(recipe_file, manifest, filled_store, monkeypatch):
    spec = tiny.tasks(tiny.recipe(recipe_file), manifest, filled_store)["spectrogram"].spec
    pixels, room = Runtime.pixels, [3]

    def limited(self, images, *scaling):
        if len(images) > room[0]:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return pixels(self, images, *scaling)

    monkeypatch.setattr(Runtime, "pixels", limited)
    compute, dialogue = LoadedExtractor(spec, batch_size=16), manifest.dialogues[4]
    for row, stored in zip(compute([dialogue])[0], filled_store.read_rows(spec, dialogue), strict=True):
        assert row.columns["values"] == pytest.approx(stored.columns["values"], rel=1e-3, abs=1e-4)
    assert compute.runtime.batch_size == 2
    room[0] = 0
    with pytest.raises(UserError, match="even one item at a time"):
        compute([dialogue])


def test_a_features_weights_are_freed_before_the_next_one_loads(recipe_file, manifest, filled_store, monkeypatch):
    tasks, place, weights = tiny.tasks(tiny.recipe(recipe_file), manifest, filled_store), Runtime.place, []

    def watched(self, network):
        assert not any(weight() is not None for weight in weights)
        weights.extend(map(weakref.ref, network.parameters()))
        return place(self, network)

    monkeypatch.setattr(Runtime, "place", watched)
    gc.disable()
    try:
        for name in ("spectrogram", "face_frames"):
            assert ShardWriter(tasks[name].spec, filled_store).compute and weights
    finally:
        gc.enable()


def test_training_in_smaller_parts_makes_the_same_updates(recipe_file, manifest, filled_store):
    recipe = tiny.recipe(recipe_file, *tiny.M2ER, "model.dropout=0", "train.batch_size=5")
    roomy, cramped = (ClassifierTrainer.of(tiny.experiment(recipe, manifest, filled_store)) for _ in range(2))

    def limited(model, inputs):
        if len(inputs[0].turns) > 1:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    cramped.model.register_forward_pre_hook(limited)
    for _ in range(3):
        assert cramped.run_epoch() == pytest.approx(roomy.run_epoch(), rel=1e-3)
    assert cramped.parts.most == 1


@pytest.mark.ray
def test_a_full_disk_stops_cleanly_and_a_rerun_finishes(corpus, tmp_path):
    if os.geteuid():
        unavailable("needs root to mount a small disk")
    erc = f"{sys.executable} -m erc_platform extract ssean --only compare --data {corpus} --store {tmp_path}"
    script = f"""
        mount -t tmpfs -o size=400k tmpfs {tmp_path}
        {erc}; echo status $? with $(ls -A {tmp_path}/features/* | grep -c partial) partial files
        mount -o remount,size=9m {tmp_path} && {erc}
    """
    first, second = run("unshare", "--mount", "sh", "-c", script).split("status 2 with 0 partial files")
    assert first.splitlines()[-1].startswith("Error: a disk is full") and str(tmp_path) in first.splitlines()[-1]
    assert "Traceback" not in first
    *_, ok, _, _, computed = next(line for line in second.splitlines() if line.startswith(" compare")).split()[:6]
    assert int(ok) == 28 and 0 < int(computed) < 30


def test_a_lease_has_one_holder_at_a_time(store):
    holders, most = [], []

    def work(number):
        with lease(store, "key", "it"), lease(store, f"own {number}", "another"):
            holders.append(number)
            time.sleep(0.05)
            most.append(len(holders))
            holders.remove(number)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
    assert most == [1] * 3 and os.listdir(f"{store.root}/leases") == []


@pytest.mark.parametrize("machine", ["this", "another"])
def test_a_dead_jobs_lease_is_taken_over(store, monkeypatch, machine):
    die = "import os, sys; from erc_platform.features import leases, store\n"
    subprocess.run(
        [sys.executable, "-c", f"{die}with leases.lease(store.Store({store.uri!r}), 'key', ''): os._exit(0)"]
    )
    (claim,) = (f"{store.root}/leases/{name}" for name in os.listdir(f"{store.root}/leases"))
    waits = []
    monkeypatch.setattr(time, "sleep", lambda seconds: (waits.append(seconds), os.utime(claim, (0, 0))))
    if machine == "another":
        monkeypatch.setattr(leases, "_machine", lambda: "other")
    with lease(store, "key", "it"):
        assert not os.path.exists(claim) and len(waits) == (machine == "another")


def test_a_plug_in_with_no_window_settings_is_quarantined_too(manifest, store):
    class Loudness(Extractor):
        kind: str = "loudness"
        reads: ClassVar = ("audio",)

        def load(self, runtime):
            return per_turn(lambda turn: {"values": [read_audio(turn.segment("audio"), 1).std()]}, lambda rows: rows)

    store.create(spec := FeatureSpec("loudness", Loudness(), {}, "fp32"))
    assert ShardWriter(spec, store)(manifest.dialogues[:1], stall_seconds=30)["rows"].to_numpy().sum() == 3
    assert store.read(spec, manifest.dialogues[0])["status"].to_pylist() == ["ok"] * 3
