"""`ray up deploy/own-machines.yaml` from a laptop onto two hosts, and jobs submitted as the guide says."""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from hosts import network, require_namespaces
from ruamel.yaml import YAML
from support import ROOT, started, wait_until

from erc_platform.corpora import load_corpus
from erc_platform.corpora.manifest_file import write_manifest
from erc_platform.distributed.connect import QUIET

pytestmark = pytest.mark.cluster
PROJECT = ["erc_models", "platform", "jobs", "pyproject.toml", "constraints.txt", "README.md"]
SERVER = "RAY_API_SERVER_ADDRESS=http://127.0.0.1:8265"
STATUS = """
import http.client, sys
(connection := http.client.HTTPConnection(sys.argv[1], 8265)).request("GET", "/api/jobs/")
print(connection.getresponse().status)
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory, sample, shared):
    """The laptop, the head, the worker, and a folder that all of them see."""
    require_namespaces()
    folder = tmp_path_factory.mktemp("site")
    (checkout := folder / "checkout").mkdir()
    for name in PROJECT:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, checkout / name)
    manifest = load_corpus(sample)
    chosen = tuple(d[:4] for d in manifest.dialogues[:5] + manifest.split("dev").dialogues[:1])
    chosen += tuple(d for d in manifest.dialogues[5:] if d[0].dialogue_id == "train_125")
    write_manifest(replace(manifest, dialogues=chosen), folder / "data.parquet")

    config = YAML(typ="safe", pure=True).load(ROOT / "deploy" / "own-machines.yaml")
    config["auth"] = {"ssh_user": "root", "ssh_private_key": str(folder / "key")}
    locations, *_, path = config["setup_commands"]
    locations = locations.replace("/shared/MELD.Raw", f"{folder}/data.parquet").replace("/shared", str(folder))
    # The hosts can download nothing, so they borrow this environment.
    config["setup_commands"] = [locations, f"ln -sfn {sys.prefix} ~/erc-platform/.venv", path]
    (checkout / "own.yaml").write_text(json.dumps(config))

    environment = {name: value for name, value in QUIET.items() if "WINDOWS" not in name}
    environment |= {"ERC_MODELS": shared / "models", "RAY_OVERRIDE_RESOURCES": '{"CPU": 1}', "HF_HUB_OFFLINE": 1}
    environment |= {"AUTOSCALER_UPDATE_INTERVAL_S": 1, "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": 2**28}
    with network(folder, [2, 10, 11], environment) as (laptop, head, worker):
        ray = Path(sys.executable).with_name("ray")
        laptop.run(ray, "up", "own.yaml", "--yes", "--no-config-cache", cwd=checkout)
        tunnel = laptop.command(ray, "dashboard", "own.yaml", cwd=checkout)
        with started(*tunnel, log=folder / "tunnel.log") as process:
            wait_until(lambda: "/2.0 CPU" in head.run("sh", "-c", "ray status; true"), process, folder / "tunnel.log")
            yield (
                lambda *words, status=0: laptop.run(
                    "env", SERVER, ray, "job", "submit", *words, cwd=checkout, status=status
                ),
                laptop,
                head,
                worker,
                folder,
            )


def test_a_submitted_extraction_runs_on_both_hosts(site):
    submit, *_, folder = site
    output = submit(
        "--", "jobs/extract_meld.py", "ssean-small", "--only", "faces,compare", "features.faces.max_crops=3"
    )
    assert "Extracted on 2 nodes" in output and "\r" not in output.replace("\r\n", "") and "Traceback" not in output
    features = sorted((folder / "erc-store" / "features").iterdir())
    assert [feature.name.partition("-")[0] for feature in features] == ["compare", "faces"]
    for feature in features:
        statuses = pd.read_parquet(feature).set_index(["dialogue_id", "utterance_id"]).status.sort_index()
        assert len(statuses) == len(pd.read_parquet(folder / "data.parquet")) and statuses.index.is_unique
        assert statuses["train_125"].value_counts().to_dict() == {"absent": 8, "unreadable": 1}
        assert set(statuses.drop("train_125")) == {"ok"}


def test_the_job_as_typed_reads_the_clusters_environment_and_fails_aloud(site):
    """With no route out, the papers' models cannot be fetched."""
    output = site[0]("jobs/extract_meld.py", status=1)
    assert "cannot get the model" in output and "Traceback" not in output


def test_with_a_working_dir_both_packages_are_the_submitted_ones_on_every_node(site):
    submit, *_, folder = site
    for package in ("erc_models", "platform/erc_platform"):
        with (folder / "checkout" / package / "__init__.py").open("a") as file:
            file.write(f"open('{folder}/ran-' + __name__ + '-' + __import__('socket').gethostname(), 'w').close()\n")
    job = ["python", "jobs/extract_meld.py", "ssean-small", "--only", "compare", "features.compare.max_seconds=1"]
    submit("--working-dir", ".", "--", *job)
    expected = [f"ran-{package}-host{number}" for package in ("erc_models", "erc_platform") for number in (10, 11)]
    assert sorted(file.name for file in folder.glob("ran-*")) == expected


def test_a_store_that_one_node_cannot_see_is_refused_at_the_start(site):
    submit, _, head, worker, _ = site
    output = submit("--", "jobs/extract_meld.py", "ssean-small", "--only", "compare", "--store", "/run/store", status=1)
    assert f"The node {worker.address} cannot see the store /run/store" in output
    assert head.run("ls", "-A", "/run/store") == ""


def test_the_dashboard_needs_the_tunnel_and_the_token(site):
    _, laptop, head, *_ = site
    assert laptop.run(sys.executable, "-c", STATUS, "127.0.0.1").strip() == "401"
    assert "ConnectionRefusedError" in laptop.run(sys.executable, "-c", STATUS, head.address, status=1)
