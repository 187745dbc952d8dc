"""Fine-tuning and studies on one embedded Ray with two CPUs."""

import json
import random
import shutil
from dataclasses import replace

import pandas as pd
import pytest
import tiny
from support import erc, refusal

from erc_platform.corpora.manifest_file import write_manifest
from erc_platform.pretrained.weights import Weights
from erc_platform.runs import Run
from erc_platform.training.classifier import ClassifierTrainer

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("cluster")]
BEST = [*tiny.FINETUNE, *tiny.TEXT_ONLY, "features.text.context=dialogue", "model={kind: ensemble, hidden_size: 8}"]


@pytest.mark.cluster
def test_weights_from_two_workers_serve_a_recipe_that_names_them(recipe_file, corpus, store, tmp_path):
    data = [recipe_file, "--data", corpus, "--store", store.uri]
    command = ["finetune", *data, "--out", tmp_path / "mine", "--workers", 2, *BEST]
    assert "Fine-tuning" in erc(*command).stderr and "Fine-tuning" not in erc(*command).stderr
    record = Weights.at(tmp_path / "mine").record
    assert (len(record["history"]), len(record["seen"]["train"]), len(record["seen"]["dev"])) == (2, 5, 3)
    assert "holds other Weights" in refusal(*command, "finetune.text.epochs=3")
    assert list((tmp_path / "store" / "scratch").iterdir()) == []

    # The same bytes, whether the recipe asks for that fine-tuning or names the copy.
    assert "Fine-tuning" not in erc("extract", *data, *BEST).stderr
    named = erc("extract", *data, *tiny.TEXT_ONLY, f"features.text.model={tmp_path / 'mine'}", "--dry-run")
    assert "0 of 10" in named.stdout


def test_scrambled_test_labels_change_no_epoch_trial_or_prediction(recipe_file, manifest, tmp_path):
    draw = random.Random(0)
    scrambled = [
        tuple(replace(u, label=draw.choice(manifest.labels)) if u.split == "test" else u for u in dialogue)
        for dialogue in manifest.dialogues
    ]
    for name, dialogues in (("true", manifest.dialogues), ("scrambled", tuple(scrambled))):
        write_manifest(replace(manifest, dialogues=dialogues), data := tmp_path / f"{name}.parquet")
        places = ["--data", data, "--store", tmp_path / f"{name}-store", "--out", tmp_path / name]
        assert erc("tune", recipe_file, *places, "--trials", 3, "--seeds", 1, *BEST).exit_code == 0

    folders = tmp_path / "true", tmp_path / "scrambled"
    first, second = (json.loads((folder / "sweep.json").read_text()) for folder in folders)
    first, second = ([trial | {"seconds": 0} for trial in record["trials"]] for record in (first, second))
    assert first == second
    first, second = (Run.load(folder / "best" / "seed-0").record for folder in folders)
    assert "finetuned" in first["features"]["text"]["models"]["model"]
    assert first["features"]["text"]["weights"] == second["features"]["text"]["weights"]
    assert (first["epoch"], first["history"]) == (second["epoch"], second["history"])
    first, second = (pd.read_parquet(folder / "best" / "seed-0" / "predictions.parquet") for folder in folders)
    assert first.drop(columns="label").equals(second.drop(columns="label")) and not first.label.equals(second.label)


def test_a_study_trains_what_is_missing_and_writes_its_table(recipe_file, corpus, manifest, filled_store, tmp_path):
    text = {"inputs.audio": [], "inputs.video": []}
    paper = {"meld": {"weighted_f1": 66.5}}
    rows = [
        {"name": "Whole", "recipe": str(recipe_file), "set": text, "paper": paper},
        {"name": "Ablated", "recipe": str(recipe_file), "set": {**text, "model.screening": False}},
        {"name": "With media", "recipe": str(recipe_file)},
        {"name": "Quoted", "paper": paper},
    ]
    (study := tmp_path / "study.yaml").write_text(json.dumps({"seeds": 2, "test_rows": {"meld": 2610}, "rows": rows}))
    data = shutil.copytree(corpus, tmp_path / "text", ignore=shutil.ignore_patterns("*splits*"))
    command = ["study", study, "--data", data, "--store", filled_store.uri, "--out", tmp_path / "out"]
    assert "2/2 runs" in erc(*command, "--only", "whole").stderr
    assert "not measured: not run yet" in (tmp_path / "out" / "table.md").read_text()
    result = erc(*command)
    assert "2/2 runs" in result.stderr and "the paper's 2,610, so the figures are not comparable" in result.stdout
    assert "runs" not in erc(*command).stderr

    table = pd.read_csv(tmp_path / "out" / "table.csv", index_col="system")
    runs = [Run.load(folder) for folder in sorted(tmp_path.glob("out/ablated-*/seed-*"))]
    assert table.weighted_f1["Ablated"] == pytest.approx(
        50 * sum(r.metrics["test"]["weighted_f1"] for r in runs), abs=1e-3
    )
    assert table.paper_weighted_f1.dropna().to_dict() == {"Whole": 66.5, "Quoted": 66.5}
    assert table.note["With media"] == "not measured: the data has no audio or video"
    fit = ClassifierTrainer.of(tiny.experiment(runs[1].recipe, manifest, filled_store))
    assert runs[1].record["history"] == [pytest.approx(fit.run_epoch(), rel=1e-3) for _ in range(3)]

    rows[1]["set"]["train.learning_rate"] = 1e30
    study.write_text(json.dumps({"seeds": 3, "rows": rows}))
    result = erc(*command)
    assert result.exit_code == 2 and "3 of 6 runs failed" in result.stderr and "diverged" in result.stderr
    table = pd.read_csv(tmp_path / "out" / "table.csv", index_col="system")
    assert table.seeds.dropna().to_dict() == {"Whole": 3} and Run.load(runs[0].folder)
