"""What the command does before Ray is needed."""

import re
import shutil
import sys
from importlib.metadata import version

import pandas as pd
import pytest
import tiny
from support import ERC, ROOT, erc, refusal, run

from erc_platform.corpora import load_corpus
from erc_platform.distributed import capacity


@pytest.fixture(autouse=True)
def no_ray(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(capacity, "connect", lambda: pytest.fail("Ray was started"))


@pytest.mark.parametrize("command", ["extract", "finetune", "train", "tune"])
def test_wrong_input_gets_one_line_and_writes_nothing(command, corpus, recipe_file, tmp_path):
    assert "nowhere does not exist" in refusal(command, recipe_file, "--data", "nowhere")
    assert "has no train_sent_emo.csv" in refusal(command, recipe_file, "--data", tmp_path)
    assert "unknown key train.epoch." in refusal(command, recipe_file, "--data", corpus, "train.epoch=1")
    assert "sean is neither" in refusal(command, "sean", "--data", corpus)
    assert "no reader for the corpus 'x'" in refusal(command, recipe_file, "--data", corpus, "--corpus", "x")
    assert "features.text.model: cannot get" in refusal(
        command, recipe_file, "--data", corpus, "features.text.model=/no"
    )
    assert "--store" in refusal(command, recipe_file, "--data", corpus, "--store", recipe_file / "store")
    assert list(tmp_path.iterdir()) == []


def test_a_split_with_no_clips_stops_a_recipe_that_needs_them(corpus, recipe_file, tmp_path):
    copy = shutil.copytree(corpus, tmp_path / "copy", ignore=shutil.ignore_patterns("dev_splits_complete"))
    line = refusal("train", recipe_file, "--data", copy, remarks=1)
    assert "7 of 7 dev rows have no audio file" in line and "no folder dev_splits_complete" in line
    text_only = ["inputs.audio=[]", "inputs.video=[]"]
    assert erc("train", recipe_file, "--data", copy, "--dry-run", *text_only).exit_code == 0


def test_a_folder_with_someone_elses_files_is_not_written_to(corpus, recipe_file, filled_store, tmp_path):
    (tmp_path / "recipe.yaml").write_text("mine")
    line = refusal("train", recipe_file, "--data", corpus, "--store", filled_store.uri, "--out", tmp_path)
    assert "holds files already" in refusal("finetune", recipe_file, "--data", corpus, "--out", tmp_path)
    assert "already has a recipe.yaml" in refusal(
        "train", recipe_file, "--data", corpus, "--out", tmp_path, *tiny.FINETUNE
    )
    assert "already has a recipe.yaml" in line and (tmp_path / "recipe.yaml").read_text() == "mine"


def test_results_may_not_go_where_ray_deletes_them(corpus, recipe_file, tmp_path, monkeypatch):
    (folder := tmp_path / "runtime_resources" / "working_dir_files" / "_ray_pkg_0").mkdir(parents=True)
    monkeypatch.chdir(folder)
    assert "--store as an absolute path" in refusal("extract", recipe_file, "--data", corpus)
    assert "--out as an absolute path" in refusal("train", recipe_file, "--data", corpus, "--store", tmp_path)


def test_a_dry_run_shows_the_recipe_and_the_work(corpus, recipe_file, tmp_path):
    result = erc(
        "extract",
        recipe_file,
        "--data",
        corpus,
        "--only",
        "face_frames",
        "elmo",
        "--limit",
        2,
        "train.seed=9",
        "--dry-run",
    )
    recipe, work = result.stdout.split("still to do")
    assert "seed: 9" in recipe and list(tmp_path.iterdir()) == []
    rows = [line.split() for line in work.splitlines() if " of " in line]
    assert {row[0]: row[-4:] for row in rows} == {
        name: ["2", "of", "2", "8"] for name in ("faces", "face_frames", "elmo")
    }
    assert "--only face is not a feature" in refusal("extract", recipe_file, "--data", corpus, "--only", "face")


def test_optional_media_are_left_out_only_if_the_corpus_has_none(corpus, recipe_file, tmp_path):
    command = ["train", recipe_file, "--dry-run", "optional_inputs=[audio, video]", "--data"]
    text = shutil.copytree(corpus, tmp_path / "text", ignore=shutil.ignore_patterns("*splits*"))
    result = erc(*command, text)
    assert "has no audio or video" in result.stderr and "compare-" not in result.stdout
    assert "compare-" in erc(*command, corpus).stdout
    partial = shutil.copytree(corpus, tmp_path / "partial", ignore=shutil.ignore_patterns("dev_splits_complete"))
    assert "dev rows have no audio file" in refusal(*command, partial, remarks=1)


def test_fine_tuning_is_announced_by_a_dry_run_and_never_started_by_a_limit(corpus, recipe_file, filled_store):
    command = [recipe_file, "--data", corpus, "--store", filled_store.uri, *tiny.FINETUNE]
    for name in ("extract", "train", "tune"):
        assert "Still to do for text: fine-tune" in erc(name, *command, "--dry-run").stdout
    assert "still to fine-tune: text" in erc("finetune", *command, "--dry-run").stdout
    assert "--limit left out text" in erc("extract", *command, "--limit", 2).stdout


def test_a_wrong_label_to_ignore_is_named(corpus, recipe_file):
    assert "ignore_labels names fright" in refusal("train", recipe_file, "--data", corpus, "ignore_labels=[fright]")


def test_a_rerun_imports_neither_ray_nor_torch(corpus, recipe_file, filled_store):
    code = (
        "import sys; from erc_platform.cli import app; app(sys.argv[1:], standalone_mode=False);"
        "assert not {'ray', 'torch'} & set(sys.modules)"
    )
    args = ["extract", recipe_file, "--data", corpus, "--store", filled_store.uri, "compute.precision=auto"]
    rows = [line.split() for line in run(sys.executable, "-c", code, *args).splitlines() if line.startswith(" compare")]
    assert [row[2:6] for row in rows] == [["28", "1", "1", "0"]]


@pytest.mark.parametrize("job", ["extract_meld", "finetune", "study", "train", "tune"])
def test_a_job_exits_with_the_commands_status(job):
    name = "ssean-table8" if job == "study" else "ssean"
    assert "does not exist" in run(sys.executable, ROOT / "jobs" / f"{job}.py", name, "--data", "nowhere", status=2)


def test_the_standard_librarys_platform_is_not_shadowed():
    assert run(sys.executable, "-c", "import platform; print(platform.python_version())", cwd=ROOT).startswith("3.")


def own_table(path, corpus, **columns):
    """The fake corpus as a user's table, with some columns replaced."""
    rows = [
        {
            "dialogue_id": u.dialogue_id,
            "name": u.speaker,
            "text": u.text,
            "label": ["joy", "anger"][u.turn % 2],
            "split": u.split,
            "video": u.video_path,
        }
        for u in load_corpus(corpus)
    ]
    pd.DataFrame(rows).assign(**columns).to_csv(path, index=False)
    return ["--corpus", "csv", "--data", path]


@pytest.mark.parametrize("command", ["extract", "train", "finetune", "tune"])
def test_every_command_shows_the_readers_remarks(command, corpus, recipe_file, tmp_path):
    data = own_table(tmp_path / "t.csv", corpus, mood="x")
    erc("prepare", "csv", tmp_path / "t.csv", "--out", tmp_path / "t.parquet")
    for source in (data, ["--data", tmp_path / "t.parquet"]):
        said = erc(command, recipe_file, *source, "--store", tmp_path / "store", "--dry-run").stderr
        assert "Read the column name as speaker." in said and "These columns are not used: mood." in said


def test_a_corpus_that_cannot_feed_the_recipe_is_refused_with_a_remedy_that_works(
    corpus, recipe_file, ffmpeg, tmp_path
):
    ffmpeg("-f", "lavfi", "-i", "sine=d=1", tmp_path / "sound.wav")
    command = ["train", recipe_file, "--store", tmp_path / "store", "--out", tmp_path / "run", *tiny.FINETUNE]
    # Where every row has the same segment, the reader also remarks on the copies.
    for columns, cause, remarks in [
        ({"text": ""}, "18 of 18 train rows have no text", 1),
        ({"video": "sound.wav", "start": 0, "end": 1}, "sound.wav: no video track", 2),
    ]:
        data = own_table(tmp_path / "t.csv", corpus, **columns)
        line = refusal(*command, *data, remarks=remarks)
        assert cause in line and line == refusal(*command, *data, "--dry-run", remarks=remarks)
        assert erc(*command, *data, "--dry-run", *re.findall(r"inputs\.\w+=null", line)).exit_code == 0
    late = own_table(tmp_path / "t.csv", corpus, video="sound.wav", start=1500, end=2500)
    assert "a row starts at 1500 s, and the file lasts 1.0 s" in refusal(*command, *late, remarks=2)
    assert "needs two labels" in refusal(*command, *own_table(tmp_path / "t.csv", corpus, label="joy"), remarks=1)


def test_a_folder_never_mixes_results(corpus, recipe_file, manifest, filled_store, tmp_path):
    words = [recipe_file, "--data", corpus, "--store", filled_store.uri, *tiny.TEXT_ONLY]
    single = tiny.trained(tiny.recipe(recipe_file, *tiny.TEXT_ONLY), manifest, filled_store, tmp_path / "single")
    seeds = shutil.copytree(single, tmp_path / "seeds" / "seed-0").parent
    assert "holds a single run" in refusal("train", *words, "--out", single, "--seeds", 2, "train.epochs=4")
    assert "holds a single run" in refusal("tune", *words, "--out", single)
    assert "holds runs by seed" in refusal("train", *words, "--out", seeds, "train.epochs=4")
    later = ["train", *words, "--out", seeds, "--seeds", 2, "train.seed=5", "--dry-run"]
    assert "seed-0 holds a run with other settings" in refusal(*later, "train.epochs=4")
    assert erc(*later).exit_code == 0

    tiny.trained(tiny.recipe(recipe_file, *tiny.TEXT_ONLY, "train.epochs=1"), manifest, filled_store, single / "seed-0")
    assert "runs by seed with other settings" in refusal("report", single, "--out", tmp_path / "report.md")


def test_the_version_the_recipes_and_a_whole_line_on_each_command():
    assert erc("--version").stdout == f"erc-platform {version('erc-platform')}\n"
    listed = erc("recipes").stdout
    assert all(re.search(rf"^ {name} +\S", listed, re.MULTILINE) for name in ("ssean", "best-small", "m2er-table4"))
    lines = run(*ERC, "--help", env={"COLUMNS": "80"}).partition("Commands:\n")[2].splitlines()
    assert len(lines) == 17 and all(line.endswith(".") and not line.endswith("...") for line in lines)


def test_a_small_job_trains_without_importing_ray_and_logs_few_lines(corpus, recipe_file, filled_store):
    code = "import sys; from erc_platform.cli import app; app(standalone_mode=False); assert 'ray' not in sys.modules"
    words = ["train", recipe_file, "--data", corpus, "--store", filled_store.uri, "train.epochs=20", *tiny.TEXT_ONLY]
    lines = [line for line in run(sys.executable, "-c", code, *words).splitlines() if " epochs, " in line]
    assert len(lines) < 5 and lines[-1].startswith("Training: 20/20 epochs, loss ")
