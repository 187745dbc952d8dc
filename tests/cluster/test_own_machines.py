"""`ray up deploy/own-machines.yaml` from a laptop onto two hosts, and jobs submitted as the guide says."""

import sys
from dataclasses import replace

import pandas as pd
import pytest
from hosts import require_namespaces
from launcher import launched
from support import ROOT

from erc_platform.corpora import load_corpus
from erc_platform.corpora.manifest_file import write_manifest

pytestmark = pytest.mark.cluster
STATUS = """
import http.client, sys
(connection := http.client.HTTPConnection(sys.argv[1], 8265)).request("GET", "/api/jobs/")
print(connection.getresponse().status)
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory, sample, shared):
    require_namespaces()
    folder = tmp_path_factory.mktemp("site")
    manifest = load_corpus(sample)
    chosen = tuple(d[:4] for d in manifest.dialogues[:5] + manifest.split("dev").dialogues[:1])
    chosen += tuple(d for d in manifest.dialogues[5:] if d[0].dialogue_id == "train_125")
    write_manifest(replace(manifest, dialogues=chosen), folder / "data.parquet")
    environment = {"ERC_MODELS": shared / "models", "HF_HUB_OFFLINE": 1}
    with launched(folder, folder / "data.parquet", 1, environment) as site:
        yield site


def test_a_submitted_extraction_runs_on_both_hosts(site):
    submit, folder = site.submit, site.folder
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
    output = site.submit("jobs/extract_meld.py", status=1)
    assert "cannot get the model" in output and "Traceback" not in output


def test_with_a_working_dir_both_packages_are_the_submitted_ones_on_every_node(site):
    submit, folder = site.submit, site.folder
    for package in ("erc_models", "platform/erc_platform"):
        with (folder / "checkout" / package / "__init__.py").open("a") as file:
            file.write(f"open('{folder}/ran-' + __name__ + '-' + __import__('socket').gethostname(), 'w').close()\n")
    job = ["python", "jobs/extract_meld.py", "ssean-small", "--only", "compare", "features.compare.max_seconds=1"]
    submit("--working-dir", ".", "--", *job)
    expected = [f"ran-{package}-host{number}" for package in ("erc_models", "erc_platform") for number in (10, 11)]
    assert sorted(file.name for file in folder.glob("ran-*")) == expected


def test_a_plug_ins_file_that_only_the_head_has_serves_every_node(site):
    example = ROOT / "examples" / "plugin" / "src" / "erc_example" / "word_counts.py"
    (file := site.head.home / "counts.py").write_text(
        example.read_text().replace("\nclass ", "\n@erc.register\nclass ")
    )
    words = ["m2er-text", "--plugin", file, "features.text={kind: word_counts}", "inputs.text=text", "train.epochs=2"]
    output = site.submit("--", "jobs/train.py", *words, "--workers", 2, "--out", site.folder / "plugged")
    assert "Extracted on 2 nodes" in output and (site.folder / "plugged" / "metrics.json").exists()


def test_a_store_that_one_node_cannot_see_is_refused_at_the_start(site):
    submit, head, (worker,) = site.submit, site.head, site.workers
    output = submit("--", "jobs/extract_meld.py", "ssean-small", "--only", "compare", "--store", "/run/store", status=1)
    assert f"The node {worker.address} cannot see the store /run/store" in output
    assert head.run("ls", "-A", "/run/store") == ""


def test_the_dashboard_needs_the_tunnel_and_the_token(site):
    laptop, head = site.laptop, site.head
    assert laptop.run(sys.executable, "-c", STATUS, "127.0.0.1").strip() == "401"
    assert "ConnectionRefusedError" in laptop.run(sys.executable, "-c", STATUS, head.address, status=1)
