"""`ray job submit` to a head of the test's own, on real MELD clips."""

import os
import secrets
import socket
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from support import ROOT, run, started, wait_until

from erc_platform.corpora import load_corpus
from erc_platform.corpora.manifest import write_manifest
from erc_platform.distributed.connect import QUIET

pytestmark = pytest.mark.ray
RAY = Path(sys.executable).with_name("ray")


def free_ports(count):
    servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [server.getsockname()[1] for server in servers]
    for server in servers:
        server.close()
    return ports


@pytest.fixture
def submit(tmp_path, shared):
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    env = {
        **QUIET,
        "HOME": str(tmp_path),
        "PATH": f"{RAY.parent}{os.pathsep}{os.environ['PATH']}",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "ERC_MODELS": str(shared / "models"),
    }
    gcs, dashboard, agent = free_ports(3)
    ports = [f"--port={gcs}", f"--dashboard-port={dashboard}", f"--dashboard-agent-listen-port={agent}"]
    log = tmp_path / "head.log"
    with started(RAY, "start", "--head", "--block", "--num-cpus=2", *ports, log=log, env=env, cwd=ROOT) as head:
        wait_until(lambda: "Ray runtime started" in log.read_text(), head, log)
        yield lambda *args: run(
            RAY, "job", "submit", f"--address=http://127.0.0.1:{dashboard}", *args, env=env, cwd=ROOT
        )
        head.terminate()
        head.wait(60)


def test_a_submitted_job_extracts_real_clips_with_their_statuses(submit, sample, tmp_path):
    manifest = load_corpus(sample)
    chosen = tuple(d for d in manifest.dialogues if d[0].dialogue_id in ("train_4", "train_125", "dev_29"))
    write_manifest(replace(manifest, dialogues=chosen), tmp_path / "three.parquet")
    job = ["jobs/extract_meld.py", "ssean-small", "--only", "faces,compare"]
    job += ["--data", tmp_path / "three.parquet", "--store", tmp_path / "store"]
    submit("--", *job, "ssean")

    folders = sorted((tmp_path / "store" / "features").iterdir())
    assert [folder.name.partition("-")[0] for folder in folders] == ["compare", "faces"]
    for folder in folders:
        statuses = pd.read_parquet(folder).set_index(["dialogue_id", "utterance_id"]).status.sort_index()
        assert len(statuses) == sum(map(len, chosen)) and statuses["train_125", "3"] == "unreadable"
        assert statuses["train_125"].value_counts().to_dict() == {"absent": 8, "unreadable": 1}
        assert set(statuses.drop("train_125")) == {"ok"}

    output = submit("--working-dir", ".", "--", "python", *job, "features.compare.max_seconds=1")
    assert "compare (2 on cpu" in output and "faces (" not in output
