"""Jobs that lose an actor, then a node, then their driver, all to SIGKILL; and jobs that race each other."""

import json
import random
import re
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from glob import glob

import pandas as pd
import pytest
import tiny
import torch
from safetensors.torch import load_file
from support import ERC, run, started, wait_until

from erc_platform.corpora.manifest_file import write_manifest
from erc_platform.distributed.connect import QUIET
from erc_platform.runs import Run
from erc_platform.training.classifier import ClassifierTrainer

pytestmark = pytest.mark.cluster
QUICK = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500, "health_check_failure_threshold": 6}
WORKER = {"num_cpus": 1, "object_store_memory": 2**27}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A head that takes no work and two workers, on loopback."""
    from ray._private import ray_constants
    from ray.cluster_utils import Cluster

    (home := tmp_path_factory.mktemp("home")).joinpath("ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (QUIET | {"HOME": str(home), "RAY_AUTH_TOKEN": secrets.token_hex(32)}).items():
            patch.setenv(name, value)
        patch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", False)
        cluster = Cluster()
        cluster.add_node(**WORKER | {"num_cpus": 0}, include_dashboard=False, _system_config=QUICK)
        for _ in range(2):
            cluster.add_node(**WORKER)
        patch.setenv("RAY_ADDRESS", cluster.address)
        yield cluster
        cluster.shutdown()


def working(cluster, title):
    """A node of this cluster, and its process that has `title`."""
    import psutil

    for node in cluster.worker_nodes:
        for process in psutil.Process(node.all_processes["raylet"][0].process.pid).children(recursive=True):
            try:
                if title in " ".join(process.cmdline()):
                    return node, process
            except psutil.NoSuchProcess:
                continue
    return None


def with_three_kills(cluster, command, title, progress, log):
    """Each kill comes after more progress. Returns that of the driver's last moment, and what the rerun printed."""
    with started(*command, log=log) as driver:

        def victim():
            before = progress()
            return wait_until(lambda: progress() > before + 1 and working(cluster, title), driver, log)

        victim()[1].kill()
        cluster.remove_node(victim()[0], allow_graceful=False)
        victim()  # The job goes on with the node that is left.
    cluster.add_node(**WORKER)
    return progress(), run(*command)


def test_extraction_keeps_finished_files_and_gives_every_row_once(cluster, manifest, tmp_path):
    dialogue = manifest.dialogues[4]
    copies = tuple(tuple(replace(u, dialogue_id=f"d{n}") for u in dialogue) for n in range(200))
    write_manifest(replace(manifest, dialogues=copies), tmp_path / "data.parquet")
    command = [*ERC, "extract", "ssean", "--only", "compare", "--data", tmp_path / "data.parquet", "--store", tmp_path]
    first_seen = {}

    def shards_done():
        for file in tmp_path.glob("features/*/*.parquet"):
            first_seen.setdefault(file, file.stat().st_mtime_ns)
        return len(first_seen) // 10

    done, _ = with_three_kills(cluster, command, "ExtractFeatures", shards_done, tmp_path / "log")
    assert done < 20 and all(file.stat().st_mtime_ns == stamp for file, stamp in first_seen.items())
    table = pd.read_parquet(next(iter(first_seen)).parent)
    expected = [(u.dialogue_id, u.utterance_id, "ok") for dialogue in copies for u in dialogue]
    assert sorted(zip(table.dialogue_id, table.utterance_id, table.status, strict=True)) == sorted(expected)


def test_training_ends_with_the_weights_of_an_uninterrupted_run(
    cluster, recipe_file, corpus, manifest, filled_store, tmp_path
):
    settings = [*tiny.M2ER, "train.epochs=60", "train.learning_rate=0.0005"]
    command = [*ERC, "train", recipe_file, "--data", corpus, "--store", filled_store.uri, "--out", tmp_path / "run"]
    log = tmp_path / "log"

    def saved():
        marks = glob(f"{filled_store.uri}/scratch/train-*/after-*/whole")
        return max((int(re.search(r"after-(\d+)", mark)[1]) for mark in marks), default=0) // 3

    done, output = with_three_kills(cluster, [*command, *settings], "RayTrainWorker", saved, log)
    assert log.read_text().count("goes on from its last checkpoint") == 2
    assert 3 * done - 3 <= int(re.search(r"Resuming after epoch (\d+)", output)[1]) < 60

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    fit = ClassifierTrainer.of(tiny.experiment(tiny.recipe(recipe_file, *settings), manifest, filled_store))
    history = [fit.run_epoch() for _ in range(60)]
    torch.set_num_threads(threads)
    assert Run.load(tmp_path / "run").record["history"] == history
    torch.testing.assert_close(load_file(tmp_path / "run" / "model.safetensors"), fit.best, rtol=0, atol=0)


def test_fine_tuning_that_is_killed_at_random_moments_ends_with_the_same_weights(
    cluster, recipe_file, corpus, tmp_path
):
    command = [*ERC, "finetune", recipe_file, "--data", corpus, "--workers", 2, *tiny.FINETUNE]
    command += ["finetune.text={epochs: 6, batch_tokens: 60}", "compute.checkpoint_seconds=0.01", "--store"]
    run(*command, tmp_path / "whole")
    draw, store, log = random.Random(0), tmp_path / "killed", tmp_path / "log"

    def checkpoints():
        return {mark.parent.name for mark in store.glob("scratch/*/after-*/whole")}

    for _ in range(2):
        before = checkpoints()
        with started(*command, store, log=log) as driver:
            wait_until(lambda before=before: checkpoints() - before, driver, log)
            time.sleep(draw.uniform(0, 0.3))
            working(cluster, "RayTrainWorker")[1].kill()
        for file in store.rglob("checkpoint_manager_snapshot.json"):
            file.write_bytes(b"")
    assert "Resuming after epoch" in run(*command, store)
    weights = (load_file(next(folder.glob("weights/*/model.safetensors"))) for folder in (store, tmp_path / "whole"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_a_sweep_keeps_its_finished_trials_and_runs_each_number_once(
    cluster, recipe_file, corpus, filled_store, tmp_path
):
    command = [*ERC, "tune", recipe_file, "--data", corpus, "--store", filled_store.uri, "--out", tmp_path / "out"]
    command += ["--trials", 40, "--seeds", 1, *tiny.M2ER, "train.epochs=12", "search.asha=false"]
    record, first_seen = tmp_path / "out" / "sweep.json", {}

    def finished():
        for trial in json.loads(record.read_text())["trials"] if record.exists() else ():
            if trial["state"] == "finished":
                first_seen.setdefault(trial["number"], trial)
        return len(first_seen)

    done, output = with_three_kills(cluster, command, "SweepTrial", finished, tmp_path / "log")
    trials = json.loads(record.read_text())["trials"]
    assert f"{40 - done}/{40 - done} trials" in output and all(trials[n] == trial for n, trial in first_seen.items())
    assert [(t["number"], t["state"], len(t["curve"])) for t in trials] == [(n, "finished", 12) for n in range(40)]
    assert [run.name for run in tmp_path.glob("out/best/*")] == ["seed-0"]


def test_two_jobs_write_one_store_and_one_run_at_once(cluster, recipe_file, corpus, tmp_path):
    command = [*ERC, "train", recipe_file, "--data", corpus, "--store", tmp_path / "store", "--out", tmp_path / "run"]
    command += [*tiny.M2ER, "inputs.text=[text]", *tiny.FINETUNE, "compute.actors=1"]
    with ThreadPoolExecutor(2) as pool:
        outputs = "".join(pool.map(lambda _: run(*command), range(2)))
    assert [outputs.count(words) for words in ("Fine-tuning /", "Training /", "is already finished")] == [1, 1, 1]
    assert [len(pd.read_parquet(feature)) for feature in tmp_path.glob("store/features/*")] == [30] * 4
    assert Run.load(tmp_path / "run").metrics["test"]["rows"] == 5
