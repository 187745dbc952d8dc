"""The command on an embedded Ray that lists one GPU: a pretend one, or one that torch cannot use."""

import re
import sys

import pandas as pd
import pytest
import tiny
from support import ERC, ROOT, run

from erc_platform.runs import Run

pytestmark = pytest.mark.cluster
LISTED = {"RAY_OVERRIDE_RESOURCES": '{"CPU": 6, "GPU": 1}', "CUDA_VISIBLE_DEVICES": "99"}
AS_ON_A_CLUSTER = (
    "from erc_platform.workflows import launch; launch.has_cluster = lambda: True;"
    "from erc_platform.cli import app; app()"
)
"""So that fine-tuning goes to Ray Train, whose worker has the pretend GPU."""


def test_a_sweep_fine_tunes_extracts_and_trains_on_a_card_too_small_for_its_first_plan(recipe_file, corpus, tmp_path):
    card = {
        "PYTHONPATH": str(ROOT / "tests" / "faults" / "pretend_gpu"),
        "PRETEND_BYTES": "8e9",
        "PRETEND_HELD": "3.6e9",
    }
    command = ["tune", recipe_file, "--data", corpus, "--trials", 1, "--seeds", 1, "--out", "sweep"]
    command += [*tiny.TEXT_ONLY, *tiny.FINETUNE, "compute={gpus: null, precision: auto, trials_per_gpu: 1}"]
    output = run(sys.executable, "-c", AS_ON_A_CLUSTER, *command, env=LISTED | card, cwd=tmp_path)
    steps = ["by utterance (1 on cuda)", "text (up to 2 on cuda)", "2 actors do not fit", "text (up to 1 on cuda)"]
    assert re.search(".*".join(map(re.escape, [*steps, "Sweeping (up to 1 on cuda)"])), output, re.DOTALL), output
    assert set(pd.read_parquet(next(tmp_path.glob("erc-store/features/*"))).status) == {"ok"}
    text = Run.load(tmp_path / "sweep" / "best" / "seed-0").record["features"]["text"]
    assert text["precision"] == text["models"]["model"]["finetuned"]["history"][0]["precision"] == "bf16"


def test_a_gpu_that_torch_cannot_use_gets_one_message_before_any_work(recipe_file, corpus, tmp_path):
    command = [*ERC, "extract", recipe_file, "--data", corpus, "--only", "text", "compute.actors=1"]
    _, error = run(*command, "compute.gpus=1", env=LISTED, cwd=tmp_path, status=2).splitlines()
    assert error.startswith("Error: torch ") and "cannot use the GPU of" in error and "Install " in error
    lines = run(*command, "compute.gpus=null", env=LISTED, cwd=tmp_path).splitlines()
    assert lines[1:3] == [f"{error[7:]} Until then, the work runs on CPUs.", "Extracting text (up to 1 on cpu)"]
