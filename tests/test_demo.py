import sys

import pytest
from support import ROOT, run

from erc_platform.runs import Run


@pytest.mark.ray
@pytest.mark.download
def test_the_demo_runs_from_the_built_wheel_outside_the_checkout(tmp_path):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path / "site", *tmp_path.glob("*.whl"))
    env = {"PYTHONPATH": str(tmp_path / "site")}
    where = "import erc_models, erc_platform; print(erc_models.__file__, erc_platform.__file__)"
    assert run(sys.executable, "-c", where, env=env, cwd=tmp_path).count(str(tmp_path / "site")) == 2

    output = run(tmp_path / "site" / "bin" / "erc", "demo", env=env, cwd=tmp_path)
    assert "These scores mean nothing" in output.splitlines()[-1] and "Traceback" not in output
    assert "m2er-small, tuned" in (tmp_path / "erc-demo" / "report.html").read_text()
    runs = [Run.load(path.parent) for path in sorted(tmp_path.glob("erc-demo/**/metrics.json"))]
    assert [each.recipe.model.kind for each in runs] == ["m2er", "ssean", "m2er"]
    for each in runs:
        assert {"text", "audio", "video"} <= set(each.record["inputs"]) and each.metrics["test"]["rows"] == 7
        assert all(feature["rows"]["train"] == {"ok": 24} for feature in each.record["features"].values())
    assert runs[1].record["features"]["text"]["models"]["model"]["name"] == "FacebookAI/roberta-base"
