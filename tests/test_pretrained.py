import hashlib
import shutil
import threading
import time
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import ERC, run

from erc_platform.errors import UserError
from erc_platform.pretrained import HUB_ID, REVISIONS, locate
from erc_platform.recipe import load_recipe
from erc_platform.recipe.files import BUILT_IN

CHECKSUM = hashlib.sha256(b"weights").hexdigest()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A file server on loopback that holds /weights.bin, and refuses like a hub under /api."""

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            return self.send_error(403) if self.path.startswith("/api") else super().send_head()

    (tmp_path / "weights.bin").write_bytes(b"weights")
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "cache"))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{http.server_port}"
        http.shutdown()


def test_a_url_is_checked_and_fetched_once(server, tmp_path):
    name = f"{server}/weights.bin#sha256={CHECKSUM}"
    model = locate({"key": name})["key"]
    (tmp_path / "weights.bin").unlink()
    assert (model.path.read_bytes(), model.digest) == (b"weights", CHECKSUM) and locate({"key": name})["key"] == model


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("weights.bin#sha256=00000000", f"has SHA-256 {CHECKSUM}"),
        ("weights.bin", "#sha256="),
        ("no.bin#sha256=00000000", "404"),
    ],
)
def test_a_wrong_url_is_refused_and_leaves_nothing(server, tmp_path, name, message):
    with pytest.raises(UserError, match=f"key: cannot get the model .*{message}"):
        locate({"key": f"{server}/{name}"})
    assert not any(path.is_file() for path in (tmp_path / "cache").glob("*/*/*"))


def test_nothing_is_downloaded_until_every_model_is_known_to_be_there(server, tmp_path):
    with pytest.raises(UserError, match="second"):
        locate({"first": f"{server}/weights.bin#sha256={CHECKSUM}", "second": f"{server}/no.bin#sha256={CHECKSUM}"})
    assert not (tmp_path / "cache").exists()


def test_erc_models_is_searched_first(server, tmp_path, models, monkeypatch):
    shutil.copytree(models / "roberta", tmp_path / "org" / "name")
    monkeypatch.setenv("ERC_MODELS", str(tmp_path))
    found = locate(
        {"repo": "org/name", "file": "org/files/weights.bin", "url": f"{server}/x/weights.bin#sha256={CHECKSUM}"}
    )
    assert [model.path for model in found.values()] == [tmp_path / "org/name", *[tmp_path / "weights.bin"] * 2]
    with pytest.raises(UserError, match="its name asks for 00000000"):
        locate({"url": f"{server}/weights.bin#sha256=00000000"})
    monkeypatch.setenv("ERC_MODELS", str(tmp_path / "typo"))
    with pytest.raises(UserError, match=r"ERC_MODELS is .*typo, which is not a folder"):
        locate({"repo": "org/name"})


def test_a_node_refuses_a_copy_that_differs(models):
    model = locate({"key": str(models / "roberta")})["key"]
    assert model.on_this_node() == replace(model, path=models / "elsewhere").on_this_node() == models / "roberta"
    with pytest.raises(UserError, match="differs"):
        replace(model, digest="other").on_this_node()


def test_a_worker_tries_a_failed_download_again_and_then_names_itself(server, tmp_path, monkeypatch):
    model = locate({"key": f"{server}/weights.bin#sha256={CHECKSUM}"})["key"]
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "weights.bin").unlink()
    monkeypatch.setattr(time, "sleep", (waits := []).append)
    with pytest.raises(UserError, match=r"The node .+: cannot get the model .*404"):
        model.on_this_node()
    assert waits == [1, 5, 20, 60]
    answers = [b"weights", b"weig"]
    monkeypatch.setattr(time, "sleep", lambda _: (tmp_path / "weights.bin").write_bytes(answers.pop()))
    assert model.on_this_node().read_bytes() == b"weights" and not answers


def test_the_built_in_hub_models_are_pinned_but_for_those_that_were_never_fetched():
    names = {name for recipe in BUILT_IN for e in load_recipe(recipe).features.values() for name in e.models().values()}
    unpinned = {hub["repo"] for name in names if (hub := HUB_ID.fullmatch(name))} - set(REVISIONS)
    assert unpinned == {
        "Qwen/Qwen3-8B",
        "mismayil/comet-bart-ai2",
        "opencv/face_recognition_sface",
        "yakhyo/uniface-weights",
    }


def test_a_later_upload_does_not_replace_a_pinned_model(models, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    name, later = "FacebookAI/roberta-base", "b" * 40
    for commit in (REVISIONS[name], later):
        shutil.copytree(models / "roberta", tmp_path / "models--FacebookAI--roberta-base" / "snapshots" / commit)
    (refs := tmp_path / "models--FacebookAI--roberta-base" / "refs").mkdir()
    (refs / "main").write_text(later)
    found = locate({"default": name, "latest": f"{name}@main"})
    assert [model.revision for model in found.values()] == [REVISIONS[name], later]


def test_a_hubs_refusal_is_one_line_before_ray_starts(server, corpus, tmp_path):
    env = {"HF_ENDPOINT": server, "HF_HOME": str(tmp_path / "hf")}
    output = run(*ERC, "train", "ssean-uni", "--data", corpus, env=env, cwd=tmp_path, status=2)
    (line,) = output.splitlines()
    assert (
        "FacebookAI/roberta-large: the hub answered HTTP 403" in line and "$ERC_MODELS/FacebookAI/roberta-large" in line
    )
    assert not (tmp_path / "erc-store").exists()


def test_a_hub_cache_that_may_be_partial_is_used_only_offline(server, corpus, models, tmp_path):
    repository = tmp_path / "hf" / "hub" / "models--FacebookAI--roberta-base"
    shutil.copytree(models / "roberta", repository / "snapshots" / (commit := REVISIONS["FacebookAI/roberta-base"]))
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    command = [*ERC, "extract", "m2er-text-small", "--data", corpus, "--dry-run", "compute.precision=fp32"]
    env = {"HF_ENDPOINT": server, "HF_HOME": str(tmp_path / "hf")}
    assert "HTTP 403" in run(*command, env=env, cwd=tmp_path, status=2)
    assert "10 of 10" in run(*command, env={**env, "HF_HUB_OFFLINE": "1"}, cwd=tmp_path)
