"""Which of a repository's files are fetched, and with which token. The hub is a mock on loopback."""

import hashlib
import json
import shutil
import threading
from pathlib import Path

import pytest
import tiny
from cluster.mock_hub import Hub, hub_server
from huggingface_hub import constants, hf_api, hf_hub_download, snapshot_download
from transformers import AutoModelForCausalLM

from erc_platform.errors import UserError
from erc_platform.pretrained import locate, locate_base
from erc_platform.pretrained.names import needed_files
from erc_platform.runs.model_copies import recover

COMMIT, TOKEN = "c" * 40, "hf_made_up_for_this_test"
COPIES = ["model.fp32-00001-of-00002.safetensors", "model.fp32-00002-of-00002.safetensors", "consolidated.safetensors"]


class GatedHub(Hub):
    """As on the real hub, anybody may list a gated repository, and only its files need the token."""

    def do_GET(self):
        if "/lab/gated" in self.path and ("/resolve/" in self.path or self.path.endswith("/auth-check")):
            if self.headers["Authorization"] != f"Bearer {TOKEN}":
                self.send_response(401)
                self.send_header("X-Error-Code", "GatedRepo")
                return self.end_headers()
            if self.path.endswith("/auth-check"):
                return self.begin({"Content-Length": 0})
        return super().do_GET()

    do_HEAD = do_GET


@pytest.fixture(scope="module")
def hub_address(tmp_path_factory):
    root = tmp_path_factory.mktemp("hub")
    whole = tiny.write_decoder(root / "whole")
    sharded = shutil.copytree(whole, root / "sharded", ignore=shutil.ignore_patterns("*.safetensors"))
    AutoModelForCausalLM.from_pretrained(whole).save_pretrained(sharded, max_shard_size="150KB")
    for folder in (whole, sharded):
        for name in COPIES:
            (folder / name).write_text(name)
    repos = {"lab/whole": (COMMIT, whole), "lab/sharded": (COMMIT, sharded), "lab/gated": (COMMIT, whole)}
    with hub_server("127.0.0.1", 0, {"repos": repos, "flaky": [], "gated": ["lab/gated"]}) as server:
        server.RequestHandlerClass = GatedHub
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", root
        server.shutdown()


@pytest.fixture
def hub(hub_address, tmp_path, monkeypatch):
    """The folder of the hub's repositories. This process has an empty cache and no token."""
    address, root = hub_address
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(hf_api.api, "endpoint", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
    monkeypatch.delenv("HF_TOKEN", raising=False)
    return root


def digest_of_every_file(folder):
    """As version 0.2.0 recorded it."""
    files = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in folder.iterdir()}
    return hashlib.sha256(json.dumps(files, sort_keys=True).encode()).hexdigest()


@pytest.mark.parametrize("name", ["whole", "sharded"])
def test_only_the_weights_that_load_are_downloaded(name, hub, monkeypatch):
    model = locate({"key": f"lab/{name}"})["key"]
    assert {file.name for file in model.path.iterdir()} == {file.name for file in (hub / name).iterdir()} - {*COPIES}
    assert not AutoModelForCausalLM.from_pretrained(model.path, output_loading_info=True)[1]["missing_keys"]
    hf_hub_download(f"lab/{name}", COPIES[0])  # Another program's download changes no digest.
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert locate({"key": f"lab/{name}"})["key"] == model


@pytest.mark.parametrize(
    ("needed", "others"),
    [
        (["pytorch_model.bin"], ["pytorch_model.fp32-00001-of-00002.bin", "flax_model.msgpack"]),
        (["model.safetensors"], ["pytorch_model.bin", "model.fp16.safetensors", "onnx/model.safetensors"]),
        (["adapter_model.safetensors"], []),
    ],
)
def test_other_layouts_of_weights(needed, others):
    assert needed_files(["config.json", *others, *needed], Path) == ["config.json", *needed]


def test_a_digest_of_every_file_is_still_matched_by_a_run_an_adapter_and_a_store(hub, tmp_path):
    recorded = digest_of_every_file(hub / "whole")
    assert recover("key", "lab/whole", COMMIT, recorded, tmp_path).digest == recorded

    shutil.rmtree(tmp_path / "cache")
    (adapter := tmp_path / "adapter").mkdir()
    (adapter / "adapter_model.safetensors").touch()
    base = {"name": "lab/whole", "revision": COMMIT, "digest": recorded}
    record = {"format_version": 1, "base": base, "settings": {"lora": {"four_bit": False}}}
    (adapter / "weights.json").write_text(json.dumps(record))
    assert locate_base("key", locate({"": str(adapter)})[""]).digest == recorded
    # A cache or a folder that has every file names the store's features as before.
    assert {model.digest for model in locate({"a": "lab/whole", "b": str(hub / "whole")}).values()} == {recorded}


def test_a_node_and_its_driver_agree_whichever_of_them_has_every_file(hub, tmp_path):
    lean = locate({"key": "lab/whole"})["key"]
    snapshot_download("lab/whole")
    full = locate({"key": "lab/whole"})["key"]
    assert lean.digest != full.digest and lean.on_this_node() == lean.path
    shutil.rmtree(tmp_path / "cache")
    assert not (lean.on_this_node() / COPIES[0]).exists()
    assert (full.on_this_node() / COPIES[0]).exists()


def test_a_gated_model_asks_for_a_token_and_never_shows_it(hub, tmp_path, monkeypatch):
    with pytest.raises(UserError, match=r"lab/gated: the hub answered HTTP 401\. .*HF_TOKEN"):
        locate({"first": "lab/whole", "key": "lab/gated"})
    assert not any(tmp_path.rglob("*.safetensors"))
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    with pytest.raises(UserError, match="HF_TOKEN") as refusal:
        locate({"key": "lab/gated"})
    assert "hf_wrong" not in str(refusal.value)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert (locate({"key": "lab/gated"})["key"].path / "model.safetensors").is_file()


def test_a_worker_gets_the_drivers_login_with_its_work(hub, tmp_path, monkeypatch):
    from ray import cloudpickle

    from erc_platform.distributed.shipping import WithPlugins

    (tmp_path / "token").write_text(TOKEN)
    model = locate({"key": "lab/gated"})["key"]
    sent = cloudpickle.dumps(WithPlugins(model))
    (tmp_path / "token").unlink()
    shutil.rmtree(tmp_path / "cache")
    monkeypatch.setenv("HF_TOKEN", "")
    assert (cloudpickle.loads(sent).on_this_node() / "model.safetensors").is_file()
    assert not any(TOKEN.encode() in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
