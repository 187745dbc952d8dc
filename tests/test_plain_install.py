"""A new user's install: pip, a git URL and no constraints, in a new environment outside the checkout.

It installs the last commit, so changes that are not committed are not tested.
"""

import shutil
import sys

import pytest
from support import ROOT, run

from erc_platform.runs import Run

pytestmark = pytest.mark.install
ISOLATED = {"PYTHONPATH": "", "HF_HUB_ETAG_TIMEOUT": "600"}
"""The latest httpcore2 overflows on a timeout of many days, which a machine behind a slow cache may have set."""


@pytest.fixture(scope="module")
def erc(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", folder)
    url = ROOT.as_uri().replace("file://", "file://localhost")  # Older versions of pip refuse a URL with no host.
    requirement = f"erc-platform[dlib] @ git+{url}"
    run(folder / "bin" / "pip", "install", "--quiet", "--no-compile", requirement, env=ISOLATED, cwd=folder)
    yield folder / "bin" / "erc"
    shutil.rmtree(folder)  # It takes several gigabytes.


def test_the_demo_runs(erc, tmp_path):
    output = run(erc, "demo", env=ISOLATED, cwd=tmp_path)
    assert "These scores mean nothing" in output.splitlines()[-1] and "Traceback" not in output
    assert "m2er-small, tuned" in (tmp_path / "erc-demo" / "report.html").read_text()
    runs = [Run.load(path.parent) for path in sorted(tmp_path.glob("erc-demo/**/metrics.json"))]
    assert [each.recipe.model.kind for each in runs] == ["m2er", "ssean", "m2er"]
    for each in runs:
        assert {"text", "audio", "video"} <= set(each.record["inputs"]) and each.metrics["test"]["rows"] == 7
        assert all(feature["rows"]["train"] == {"ok": 24} for feature in each.record["features"].values())
    assert runs[1].record["features"]["text"]["models"]["model"]["name"] == "FacebookAI/roberta-base"


def test_real_clips_are_trained_on(erc, shared, sample, tmp_path):
    environment = ISOLATED | {"ERC_MODELS": str(shared / "models")}  # The face detector's weights.
    run(erc, "train", "m2er-small", "--data", sample.parent, "--out", "run", env=environment, cwd=tmp_path)
    trained = Run.load(tmp_path / "run")
    assert trained.metrics["test"]["rows"] == 67
    assert trained.record["features"]["spectrogram"]["rows"]["test"] == {"ok": 67}
