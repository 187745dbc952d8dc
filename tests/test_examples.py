"""The example plug-in and the example notebook, against the built wheel and outside the checkout."""

import shutil
import sys

import nbformat
import pandas as pd
import pytest
from support import ROOT, run

pytestmark = pytest.mark.ray
BUILD = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir"]
INSTALL = [sys.executable, "-m", "pip", "install", "--no-deps", "--target"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(*BUILD, folder, ROOT)
    run(*INSTALL, site := folder / "site", *folder.glob("*.whl"))
    where = "import erc_models, erc_platform; print(erc_models.__file__, erc_platform.__file__)"
    assert run(sys.executable, "-c", where, env={"PYTHONPATH": str(site)}, cwd=folder).count(str(site)) == 2
    return site


def test_the_example_plug_in_installs_keeps_the_contracts_and_serves_a_study(site, tmp_path):
    plugin = shutil.copytree(ROOT / "examples" / "plugin", tmp_path / "plugin")
    run(*BUILD, tmp_path, plugin)
    run(*INSTALL, tmp_path / "installed", *tmp_path.glob("*.whl"))
    without = {"env": {"PYTHONPATH": str(site)}, "cwd": tmp_path}
    within = {"env": {"PYTHONPATH": f"{site}:{tmp_path / 'installed'}"}, "cwd": tmp_path}
    assert "3 passed" in run(sys.executable, "-m", "pytest", plugin, **within)

    (tmp_path / "chats").mkdir()
    for n in range(30):
        (tmp_path / "chats" / f"{n}.txt").write_text(f"Ann (joy): Great, {n}!\nBen (anger): Awful, {n}.\nAnn: Bye.")
    (tmp_path / "study.yaml").write_text("seeds: 2\nrows: [{name: mine, recipe: plugin/recipe.yaml}]")
    erc, data = site / "bin" / "erc", ["--corpus", "chat_logs", "--data", "chats"]
    run(erc, "study", "study.yaml", *data, "--out", "study", "compute.actors=1", **within)
    (seeds,) = (tmp_path / "study").glob("mine-*")
    run(erc, "predict", seeds, "chats", "--corpus", "chat_logs", "--out", "found.csv", **within)
    found = pd.read_csv(tmp_path / "found.csv").dropna(subset="label")
    assert (found.predicted == found.label).mean() > 0.9

    assert "chat_logs" in (run(erc, "report", "study", **without) and (tmp_path / "report.html").read_text())
    assert "install the package erc-example 0.1.0" in run(erc, "predict", seeds, "found.csv", status=2, **without)


def test_the_example_notebook_runs_and_shows_tables_and_bars(site, tmp_path):
    shutil.copy(ROOT / "examples" / "dataframe_to_report.ipynb", file := tmp_path / "notebook.ipynb")
    env = {"PYTHONPATH": str(site), "IPYTHONDIR": str(tmp_path / "ipython"), "JUPYTER_DATA_DIR": str(tmp_path / "data")}
    run(sys.executable, "-c", "from nbclient.cli import main; main()", "--inplace", file, env=env, cwd=tmp_path)
    outputs = [output for cell in nbformat.read(file, 4).cells for output in cell.get("outputs", ())]
    tables = [output["data"]["text/html"] for output in outputs if "text/html" in output.get("data", ())]
    assert len(tables) == 5 and "bclstm" in tables[3] and "joy" in tables[4] and (tmp_path / "report.html").exists()
    assert "| 400/400 rows" in "".join(output.get("text", "") for output in outputs)
