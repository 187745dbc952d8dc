"""Media, features, Weights, checkpoints, runs and sweeps in a bucket of SeaweedFS, on loopback."""

import json
import os
import secrets
import shutil
import socket
import time
from hashlib import sha256

import boto3
import pandas as pd
import pytest
import tiny
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from support import erc, refusal, started, unavailable, wait_until
from test_predict import assert_stored

from erc_platform.corpora import load_corpus
from erc_platform.features.store import Store
from erc_platform.io import locations
from erc_platform.io.digests import SETTLED_SECONDS
from erc_platform.io.outputs import Output
from erc_platform.predict import Predictor

pytestmark = pytest.mark.ray


def free_ports(count):
    servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [server.getsockname()[1] for server in servers]
    for server in servers:
        server.close()
    return ports


@pytest.fixture(scope="module")
def s3(tmp_path_factory, corpus):
    """A client of a server whose bucket `lab` holds the corpus."""
    if not shutil.which("weed"):
        unavailable("needs SeaweedFS's weed command")
    folder, secret = tmp_path_factory.mktemp("weed"), secrets.token_hex(16)
    user = {"name": "lab", "credentials": [{"accessKey": "lab", "secretKey": secret}], "actions": ["Admin"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = ["weed", "server", "-s3", "-ip=127.0.0.1", f"-dir={folder}", f"-s3.config={folder}/users.json"]
    command += ["-master.telemetry=false", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=64", "-volume.max=32"]
    environment = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}", "AWS_REGION": "us-east-1"}
    environment |= {"AWS_ACCESS_KEY_ID": "lab", "AWS_SECRET_ACCESS_KEY": secret, "AWS_EC2_METADATA_DISABLED": "true"}
    command += [f"-{name}={port}" for name, port in ports.items()]
    with pytest.MonkeyPatch.context() as patch, started(*command, log=folder / "log", cwd=folder) as server:
        for name, value in environment.items():
            patch.setenv(name, value)
        client = boto3.client("s3", config=Config(retries={"total_max_attempts": 1}, proxies={}))

        def serves():
            try:
                return client.list_buckets()["Buckets"] or client.create_bucket(Bucket="lab")
            except (BotoCoreError, ClientError):
                return False

        wait_until(serves, server, folder / "log")
        for file in (file for file in corpus.rglob("*") if file.is_file()):
            client.put_object(Bucket="lab", Key=f"my data #1/{file.relative_to(corpus)}", Body=file.read_bytes())
        yield client


def keys(s3, prefix):
    pages = s3.get_paginator("list_objects_v2").paginate(Bucket="lab", Prefix=prefix)
    return [item["Key"].removeprefix(prefix) for page in pages for item in page.get("Contents", ()) if item["Size"]]


DATA = "s3://lab/my data #1"


def test_a_corpus_in_a_bucket_gives_the_features_of_its_local_copy(s3, recipe_file, manifest, filled_store):
    remote, store = load_corpus(DATA).with_digests(), Store("s3://lab/plain")
    specs = tiny.extract_here(tiny.recipe(recipe_file), remote, store, ["compare", "faces"])
    for spec in specs.values():
        assert list(store.read_each(spec, remote.dialogues)) == list(filled_store.read_each(spec, manifest.dialogues))

    s3.put_object(
        Bucket="lab", Key="tables/t.csv", Body=b"dialogue_id,text,video\n1,a,../my data #1/train_splits/dia0_utt0.mp4"
    )
    assert erc("prepare", "csv", "s3://lab/tables/t.csv", "--out", "s3://lab/tables/t.parquet").exit_code == 0
    assert (
        load_corpus("s3://lab/tables/t.parquet").dialogues[0][0].video_digest == manifest.dialogues[0][0].video_digest
    )


def test_a_loaded_manifest_follows_the_files_in_a_bucket(s3):
    s3.put_object(Bucket="lab", Key="changing/t.csv", Body=b"dialogue_id,text,audio\n1,a,old.wav\n1,b,new.wav")
    s3.put_object(Bucket="lab", Key="changing/old.wav", Body=b"first")
    time.sleep(SETTLED_SECONDS)  # Only then is its digest remembered.
    manifest = load_corpus("s3://lab/changing/t.csv").with_digests()
    assert [u.audio_digest for u in manifest] == [sha256(b"first").hexdigest(), None]

    for name in ("old", "new"):
        s3.put_object(Bucket="lab", Key=f"changing/{name}.wav", Body=b"other")
    assert [u.audio_digest for u in manifest.with_digests()] == [sha256(b"other").hexdigest()] * 2
    s3.delete_object(Bucket="lab", Key="changing/old.wav")
    assert next(iter(manifest.with_digests())).audio_digest is None


def test_a_predictor_sees_new_files_and_lists_their_folder_once_a_call(
    s3, recipe_file, manifest, filled_store, tmp_path, monkeypatch
):
    recipe = tiny.recipe(recipe_file, "inputs={text: [], audio: [compare], video: [], knowledge: []}")
    predictor = Predictor.load(tiny.trained(recipe, manifest, filled_store, tmp_path / "run"), "cpu")
    clips = [tiny.write_tone(tmp_path / f"{hertz}.wav", hertz, 0.3) for hertz in (300, 2500)]
    for name, clip in zip(("a", "b", "a"), (*clips, clips[1]), strict=True):
        s3.put_object(Bucket="lab", Key=f"inbox/{name}.wav", Body=clip.read_bytes())
        found, expected = (predictor.predict(source).to_pandas() for source in (f"s3://lab/inbox/{name}.wav", clip))
        pd.testing.assert_frame_equal(found.filter(like="p_"), expected.filter(like="p_"))

    requests, file_system = [], locations.file_system

    class Counting:
        def __init__(self, system):
            self.system, self.open_input_file = system, system.open_input_file

        def get_file_info(self, what):
            requests.append(what)
            return self.system.get_file_info(what)

    monkeypatch.setattr(locations, "file_system", lambda uri: (Counting(file_system(uri)[0]), file_system(uri)[1]))
    predictor.predict(pd.DataFrame({"audio": ["s3://lab/inbox/a.wav", "s3://lab/inbox/b.wav"]}))
    assert len(requests) == 1


def test_a_wrong_bucket_or_key_gets_one_message(s3, recipe_file, corpus, tmp_path, monkeypatch):
    assert "s3://lab/nothing does not exist" in refusal("train", recipe_file, "--data", "s3://lab/nothing")
    assert "cannot be opened" in refusal("train", recipe_file, "--data", corpus, "--store", "ftp://lab/store")
    assert "s3://lab/nothing is not a folder" in refusal("report", "s3://lab/nothing", "--out", tmp_path / "report.md")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
    for place in ("--data", "--store", "--out"):
        line = refusal("train", recipe_file, "--data", corpus, "--store", tmp_path, place, "s3://other/folder")
        assert "s3://other" in line and "Check the bucket and the AWS credentials" in line


def test_a_folder_is_renamed_with_the_files_that_were_not_fetched(s3):
    for key in ("moved/a/metrics.json", "moved/a/models/1/model.safetensors"):
        s3.put_object(Bucket="lab", Key=key, Body=b"1")
    folder = Output.at("s3://lab/moved").fetch()
    (folder / "a").rename(folder / "b")
    assert keys(s3, "moved/") == ["b/metrics.json", "b/models/1/model.safetensors"]


def test_everything_from_clips_to_a_sweep_and_a_prediction(s3, cluster, recipe_file, manifest, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in {"ERC_DATA": DATA, "ERC_STORE": "s3://lab/store", "ERC_OUT": "s3://lab/results"}.items():
        monkeypatch.setenv(name, value)
    settings = [recipe_file, *tiny.M2ER, "inputs.text=[text]", *tiny.FINETUNE, "finetune.text.seed=0"]
    result = erc("tune", *settings, "--trials", 3, "--seeds", 1)
    (sweep,) = {f"s3://lab/results/sweeps/{key.partition('/')[0]}" for key in keys(s3, "results/sweeps/")}
    assert result.exit_code == 0 and f"{sweep}/sweep.html" in result.stdout and os.listdir(tmp_path) == []
    assert keys(s3, "store/scratch/") == [] and any(key.endswith("weights.json") for key in keys(s3, "store/weights/"))
    assert (
        "Trials still to run in s3://lab/results/sweeps/tiny-"
        in erc("tune", *settings, "--trials", 3, "--dry-run").stdout
    )
    assert "Sweeping" not in erc("tune", *settings, "--trials", 3, "--seeds", 1).stderr

    predictor = Predictor.load(sweep, "cpu")
    assert_stored(predictor.run.folder, predictor.predict(manifest.split("test")).to_pandas())
    assert erc("report", sweep, "--out", "s3://lab/results/table.csv").exit_code == 0
    assert len(pd.read_csv(s3.get_object(Bucket="lab", Key="results/table.csv")["Body"])) == 1
