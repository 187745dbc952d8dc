"""Exported runs, runs on a hub, and MLflow."""

import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny
from cluster.mock_hub import hub_server
from support import ERC, erc, refusal, run

import erc_platform
from erc_platform.corpora.content_keys import line_key
from erc_platform.corpora.overlap import Seen
from erc_platform.corpora.seen_records import anonymised, seen_record
from erc_platform.io.outputs import Output
from erc_platform.process_state import restoring
from erc_platform.reports.mlflow_tracking import Tracker
from erc_platform.runs.sweep import Sweep, Trial


@pytest.fixture(scope="module")
def trained(recipe_file, manifest, filled_store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("private") / "run"
    return tiny.trained(tiny.recipe(recipe_file, *tiny.TEXT_ONLY), manifest, filled_store, folder)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_an_export_predicts_and_reports_as_its_run_does_without_text_or_paths(trained, corpus, models, manifest):
    assert "without the corpus's text" in erc("export", trained, "--out", "shared").stdout
    said = pd.read_parquet("shared/utterances.parquet")
    assert set(said.text) == {""} and set(said.speaker) <= {"Speaker 1", "Speaker 2", "Speaker 3"}
    for name in ("run.json", "recipe.yaml", "README.md"):
        assert str(models.parent) not in Path("shared", name).read_text()
    score = 100 * erc_platform.Run.load(trained).metrics["test"]["weighted_f1"]
    assert f"| test | 5 | {score:.2f} |" in Path("shared/README.md").read_text()

    ours, theirs = (erc_platform.report(each).to_pandas() for each in (trained, "shared"))
    pd.testing.assert_frame_equal(ours, theirs)
    assert erc_platform.Predictor.load("shared").predict(corpus) == erc_platform.Predictor.load(trained).predict(corpus)
    assert "holds files already" in refusal("export", trained, "--out", "shared")
    erc("export", trained, "--out", "whole", "--with-text")
    assert list(pd.read_parquet("whole/utterances.parquet").text) == [u.text for u in manifest if u.split != "train"]


@pytest.mark.parametrize("name", ["query", "adapter", "sweep"])
def test_an_export_of_finetuned_weights_holds_no_train_id_and_no_relative_path(name, shared):
    released = shared / "released" / "v1-9ccfceb"
    assert erc("export", released / name, "--out", "shared").exit_code == 0
    for file in (file for file in Path("shared").rglob("*") if file.suffix in (".json", ".yaml", ".md")):
        assert '"d0"' not in file.read_text() and "models/" not in file.read_text(), file
    found = erc_platform.Predictor.load("shared").predict(released / "talks.csv").to_pandas()
    expected = pd.read_parquet(released / "predicted" / f"{name}.parquet")
    np.testing.assert_allclose(found.filter(like="p_"), expected.filter(like="p_"), atol=1e-4)


def test_a_short_line_cannot_be_singled_out_from_an_exports_keys():
    lines = [f"My PIN is {number:04}." for number in range(10_000)]
    corpus = erc_platform.load_corpus(pd.DataFrame({"dialogue_id": range(100), "text": lines[:100], "label": "joy"}))
    stored = Seen.stored(anonymised(seen_record(corpus, ["train"]))["train"])
    matches = {line for line in lines if stored.holders(line_key(line)[0])}
    assert matches >= {row.text for row in corpus.split("train")} and len(matches - set(lines[:100])) >= 5


def test_a_hub_id_works_wherever_a_run_is_named(trained, corpus, tmp_path):
    erc("export", trained, "--out", "shared")
    Path("other").mkdir()
    Path("other/config.json").write_text("{}")
    repos = {"lab/emotions": ("a" * 40, tmp_path / "shared"), "lab/other": ("b" * 40, tmp_path / "other")}
    hub = hub_server("127.0.0.1", 0, {"repos": repos, "flaky": []})
    threading.Thread(target=hub.serve_forever, daemon=True).start()
    env = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "0"}
    try:
        run(*ERC, "predict", "lab/emotions", corpus, "--out", "found.parquet", env=env)
        run(*ERC, "export", "lab/emotions", "--out", "again", env=env)
        assert "has no run.json" in run(*ERC, "report", "lab/other", env=env, status=2)
        assert "the hub answered HTTP 404" in run(*ERC, "report", "lab/nothing", env=env, status=2)
    finally:
        hub.shutdown()
    found, stored = pd.read_parquet("found.parquet").tail(12), pd.read_parquet("again/predictions.parquet")
    np.testing.assert_allclose(found.filter(like="p_"), stored.filter(like="p_"), atol=1e-4)
    for path in ("shared/mistyped", "runs/elsewhere"):
        assert refusal("report", path).endswith("Give the folder of a run, a sweep or a study.")


def test_mlflow_gets_parameters_curves_scores_and_the_report_once(recipe_file, corpus, filled_store, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    uri = f"sqlite:///{Path.cwd()}/mlflow.db"
    command = ["train", recipe_file, "--data", corpus, "--store", filled_store.uri, "--out", "a", "--seeds", 2]
    for _ in range(2):
        assert erc(*command, "--mlflow", uri, *tiny.TEXT_ONLY).exit_code == 0

    from mlflow import MlflowClient

    client = MlflowClient(uri)

    def logged():
        runs = client.search_runs([client.get_experiment_by_name("erc-platform").experiment_id])
        assert len(runs) == len(named := {each.info.run_name: each for each in runs})
        return named

    runs, own = logged(), erc_platform.Run.load("a/seed-1")
    seed, parent = runs["seed-1"], runs["a"].info.run_id
    assert set(runs) == {"a", "seed-0", "seed-1"} and seed.data.tags["mlflow.parentRunId"] == parent
    assert (seed.data.params["train.seed"], seed.data.params["model.kind"]) == ("1", "ssean")
    assert seed.data.metrics["test/weighted_f1"] == own.metrics["test"]["weighted_f1"]
    curve = sorted((point.step, point.value) for point in client.get_metric_history(seed.info.run_id, "train/loss"))
    assert curve == [(epoch["epoch"], epoch["loss"]) for epoch in own.record["history"]]
    assert "Confusion matrices" in Path(client.download_artifacts(parent, "report.html")).read_text()

    trials = [Trial(0, {"train.focal_gamma": 1.5}, "finished", [0.2, 0.4], [2, 1]), Trial(1, {}, "failed", error="x")]
    Path("a/sweep.html").write_text("the page")
    with restoring():
        Tracker(uri).log(Output(Path("a")), [own], Sweep(Output(Path("a")), "", dict(enumerate(trials))))
    trial = logged()["trial-0"].data
    assert trial.params == {"train.focal_gamma": "1.5"} and trial.metrics["dev/best_weighted_f1"] == 0.4
    assert "trial-1" not in logged() and "sweep.html" in [file.path for file in client.list_artifacts(parent)]


def test_a_wrong_or_missing_mlflow_is_found_before_training(recipe_file, corpus, filled_store, monkeypatch):
    command = ["train", recipe_file, "--data", corpus, "--store", filled_store.uri, "--mlflow", "nothing://a:secret@b"]
    assert (
        "--mlflow nothing://b: " in (line := refusal(*command)) and "secret" not in line and not Path("runs").exists()
    )
    monkeypatch.setitem(sys.modules, "mlflow", None)
    assert ".[mlflow]" in refusal(*command)
