"""A run that somebody else made chooses neither what is fetched nor which local files are read."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import tiny
from support import erc, refusal

import erc_platform
from erc_platform.errors import UserError
from erc_platform.extractors import BUILT_IN, Faces, Precomputed
from erc_platform.io.locations import is_uri
from erc_platform.pretrained import locate, locate_base
from erc_platform.runs import model_copies

CHECKSUM = hashlib.sha256(b"weights").hexdigest()


@pytest.fixture(scope="module")
def trained(recipe_file, manifest, filled_store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("theirs") / "run"
    return tiny.trained(tiny.recipe(recipe_file, *tiny.TEXT_ONLY), manifest, filled_store, folder)


@pytest.fixture
def theirs(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(trained, tmp_path / "theirs")


@pytest.fixture
def server(tmp_path, monkeypatch):
    """It answers every request with one file, and lists them in `asked`. Any bucket that is opened is listed too."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"weights")

        do_HEAD = do_GET

    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "cache"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        http.asked, address = [], f"http://127.0.0.1:{http.server_port}"
        http.model = f"{address}/weights.bin#sha256={CHECKSUM}"
        monkeypatch.setattr("erc_platform.io.locations._bucket", http.asked.append)
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield http
        http.shutdown()


@pytest.mark.parametrize("scheme", ["http", "s3", "file"])
def test_a_run_fetches_nothing_from_an_address_of_its_own(scheme, theirs, server, corpus, models):
    name = {"http": server.model, "s3": "s3://their-bucket/model", "file": f"file://{models / 'roberta'}"}[scheme]
    record = json.loads((theirs / "run.json").read_text())
    record["features"]["text"]["models"]["model"]["name"] = name
    (theirs / "run.json").write_text(json.dumps(record))
    shutil.rmtree(theirs / "models")
    result = erc("predict", theirs, corpus)
    assert result.exit_code == 2 and ("$ERC_MODELS/weights.bin" if scheme == "http" else "is missing") in result.stderr
    assert not server.asked


def test_a_model_at_a_url_comes_from_the_runs_copy_the_user_or_a_built_in_address(server, tmp_path, monkeypatch):
    def recovered(folder):
        return model_copies.recover("key", server.model, None, CHECKSUM, tmp_path / folder).path

    model_copies.keep(locate({"key": server.model})["key"], tmp_path / "run")
    shutil.rmtree(tmp_path / "cache")
    server.asked.clear()
    assert recovered("run").is_relative_to(tmp_path / "run")
    with monkeypatch.context() as patch:
        patch.setenv("ERC_MODELS", str(tmp_path))
        (tmp_path / "weights.bin").write_bytes(b"weights")
        assert recovered("other") == tmp_path / "weights.bin" and not server.asked
    monkeypatch.setattr(model_copies, "BUILT_IN_URLS", {server.model})
    assert recovered("other").read_bytes() == b"weights" and server.asked


def test_every_built_in_address_may_be_fetched():
    defaults = [kind.model_fields["model"].default for kind in BUILT_IN if "model" in kind.model_fields]
    names = [*defaults, *Faces(detector="retinaface-pytorch").models().values()]
    assert set(filter(is_uri, names)) == model_copies.BUILT_IN_URLS


def test_neither_an_adapters_record_nor_a_features_settings_name_an_address(server, tmp_path):
    base = {"name": server.model, "revision": None, "digest": CHECKSUM}
    record = {"format_version": 1, "base": base, "settings": {"lora": {"four_bit": False}}}
    (tmp_path / "weights.json").write_text(json.dumps(record))
    (tmp_path / "adapter_model.safetensors").touch()
    with pytest.raises(UserError, match="is not fetched"):
        locate_base("key", locate({"": str(tmp_path)})[""])
    assert not server.asked
    assert Precomputed(path="mine.parquet").as_fingerprinted({"path": "s3://their-bucket/x"}).path == "mine.parquet"


@pytest.mark.parametrize("place", ["model.safetensors", "models", "models/{}/notes.txt", "models/{}/more"])
def test_no_command_follows_a_link_out_of_a_run(place, theirs, corpus):
    Path("private").mkdir()
    Path("private/notes.txt").write_text("private")
    link = theirs / place.format(next((theirs / "models").iterdir()).name)
    if link.exists():
        link.rename("moved")
    link.symlink_to(Path("private/notes.txt" if link.suffix else "private").absolute())
    commands = [["export", "--out", "copy"], ["report"], ["predict", corpus], ["evaluate", "--data", corpus]]
    for command, *arguments in commands:
        assert f"{link} is a link that leads out" in refusal(command, theirs, *arguments)
    with pytest.raises(UserError, match="leads out"):
        erc_platform.Run.load(f"file://{theirs}")
    assert not Path("copy").exists()


def test_folds_and_studies_name_no_run_outside_their_folder(theirs):
    Path("folds/fold-1").mkdir(parents=True)
    Path("folds/metrics.json").write_text("{}")
    Path("folds/folds.json").write_text(json.dumps({"format_version": 1, "folds": ["1/../../theirs"]}))
    assert "names a run outside its folder" in refusal("export", "folds", "--out", "copy")
    Path("study").mkdir()
    Path("study/study.json").write_text(json.dumps({"format_version": 1, "rows": [{"runs": [str(theirs)]}]}))
    assert "names a run outside its folder" in refusal("report", "study")


def test_a_link_to_a_run_and_a_snapshot_in_the_hubs_cache_still_open(theirs, tmp_path):
    Path("latest").symlink_to(theirs)
    assert erc("report", "latest").exit_code == 0

    repository = tmp_path / "hub" / "models--lab--emotions"
    snapshot = shutil.copytree(theirs, repository / "snapshots" / ("a" * 40))
    for name, blobs in (("run.json", repository / "blobs"), ("model.safetensors", tmp_path / "hub" / "blobs" / "ab")):
        blobs.mkdir(parents=True)
        (snapshot / name).symlink_to((snapshot / name).rename(blobs / "123"))
    assert erc("export", snapshot, "--out", "copy").exit_code == 0
    (repository / "blobs").symlink_to((repository / "blobs").rename(tmp_path / "private"))
    assert "leads out" in refusal("report", snapshot)
