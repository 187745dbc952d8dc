"""`make test-headline`: the documented jobs with the default recipes, on real clips and a head with two workers.

COMET, SFace, r3d_18 and ELMo are stand-ins, so the emotion scores mean nothing. The other models are the real ones.
"""

import json
import re
import shutil
import sys
import time
from contextlib import suppress
from dataclasses import replace
from itertools import chain, zip_longest
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import stand_ins
import torch
from hosts import SUBNET, require_namespaces
from launcher import HEAD, LAPTOP, launched
from safetensors.torch import load_file
from support import ERC, started, wait_until

from erc_platform.corpora import load_corpus
from erc_platform.corpora.manifest import SPLITS
from erc_platform.corpora.manifest_file import write_manifest
from erc_platform.io.digests import file_digests
from erc_platform.pretrained import REVISIONS, locate
from erc_platform.runs import Run

pytestmark = pytest.mark.headline
HUB = f"http://{SUBNET}.{LAPTOP}:8000"
REAL = ["FacebookAI/roberta-large", "google-bert/bert-base-uncased", "timm/densenet121.tv_in1k", "timm/vgg16.tv_in1k"]
R3D_18, ELMO = "r3d_18-b3b3357e.pth", "elmo_2x4096_512_2048cnn_2xhighway_weights.hdf5"
FEATURES = ["text", "commonsense", "knowledge", "compare", "faces", "face_cnn3d"]
FEATURES += ["text", "elmo", "spectrogram", "faces", "speaker_faces", "face_frames"]
LEADS = ("Chandler", "Joey", "Monica", "Phoebe", "Rachel", "Ross")
FOLDS = 5


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    require_namespaces()
    yield (folder := tmp_path_factory.mktemp("headline"))
    for large in (path for path in folder.iterdir() if path.is_dir()):  # Some 25 GB. The logs stay.
        shutil.rmtree(large)


@pytest.fixture(scope="module")
def data(folder, sample, pytestconfig):
    """The sample, or in MELD's layout the first dialogues of each split in turn."""
    dialogues, turns = pytestconfig.getoption("dialogues"), pytestconfig.getoption("turns")
    if not dialogues and not turns:
        return sample
    tables = {split: pd.read_csv(sample / f"{split}_sent_emo.csv") for split in SPLITS}
    by_split = ([(split, number) for number in table.Dialogue_ID.unique()] for split, table in tables.items())
    chosen = [each for each in chain(*zip_longest(*by_split)) if each][:dialogues]
    if len(chosen) < len(SPLITS):
        pytest.exit("DIALOGUES must be at least 3, one for each split")
    (root := folder / "MELD.Raw").mkdir()
    for split, table in tables.items():
        rows = table[table.Dialogue_ID.isin([number for own, number in chosen if own == split])]
        rows.groupby("Dialogue_ID").head(turns or len(rows)).to_csv(root / f"{split}_sent_emo.csv", index=False)
    for clips in (path for path in sample.iterdir() if path.is_dir()):
        (root / clips.name).symlink_to(clips)
    return root


@pytest.fixture(scope="module")
def served(folder, shared):
    """The mock hub's folder."""
    real = locate({name: name for name in [*REAL, "facebook/bart-large-cnn"]})
    (files := folder / "served" / "files").mkdir(parents=True)
    stand_ins.write_comet(real["facebook/bart-large-cnn"].path, comet := files.with_name("comet"))
    stand_ins.write_sface(sface := files.with_name("sface") / "face_recognition_sface_2021dec.onnx")
    stand_ins.write_r3d_18(files / R3D_18)
    stand_ins.write_elmo(files / ELMO)
    repos = {name: [REVISIONS[name], real[name].path] for name in REAL}
    others = {"mismayil/comet-bart-ai2": comet, "opencv/face_recognition_sface": sface.parent}
    repos |= {name: ["0" * 40, path] for name, path in (others | {"yakhyo/uniface-weights": shared / "models"}).items()}
    catalogue = {"repos": repos, "files": files, "flaky": [f"{SUBNET}.{HEAD + n}" for n in (1, 2)]}
    files.with_name("catalogue.json").write_text(json.dumps(catalogue, default=str))
    return files.parent


@pytest.fixture(scope="module")
def overrides(served):
    """By recipe, the model that its URL's checksum pins."""

    def named(feature, file):
        (checksum,) = file_digests([served / "files" / file]).values()
        return f"features.{feature}.model={HUB}/files/{file}#sha256={checksum}"

    return {"ssean": named("face_cnn3d", R3D_18), "m2er": named("elmo", ELMO)}


@pytest.fixture(scope="module")
def site(folder, data, served):
    # Each host has its own /run/tmp, so each must download for itself, and no stand-in enters this machine's cache.
    environment = {"HF_ENDPOINT": HUB, "HF_HOME": "/run/tmp/huggingface", "HF_HUB_DISABLE_XET": 1}
    with launched(folder, data, 2, environment, head_cpus=0) as site:
        hub = [sys.executable, Path(__file__).with_name("mock_hub.py"), site.laptop.address, 8000]
        with started(*site.laptop.command(*hub, served / "catalogue.json"), log=(log := folder / "hub.log")) as process:
            wait_until(lambda: "Serving" in log.read_text(), process, log)
            yield site


@pytest.fixture(scope="module")
def record(pytestconfig):
    """Adds a line to the figures that are printed at the end."""
    return pytestconfig.figures.append


def training_workers(host):
    found = []
    for process in psutil.Process(host.process.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [process] * ("RayTrainWorker" in " ".join(process.cmdline()))
    return found


@pytest.fixture(scope="module")
def job(site, record):
    """Submits a job, calls `meanwhile` until it has succeeded, and returns its log."""

    def submit(title, *words, meanwhile=lambda: time.sleep(1)):
        began, log = time.monotonic(), site.folder / f"{title.replace(' ', '-')}.log"
        with started(*site.job("--", *words), log=log) as process:
            while process.poll() is None:
                assert time.monotonic() - began < 3 * 3600, log.read_text()
                meanwhile()
        assert process.returncode == 0 and "Traceback" not in log.read_text(), log.read_text()
        record(f"{title}: {time.monotonic() - began:.0f} s")
        return log.read_text()

    return submit


@pytest.fixture(scope="module")
def extracted(site, job, overrides, record):
    peaks = {}

    def watch_fine_tuning():
        time.sleep(2)
        for worker in chain(*map(training_workers, site.workers)):
            with suppress(OSError, TypeError):
                peaks[time.monotonic()] = int(
                    re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{worker.pid}/status").read_text())[1]
                )

    output = job("extraction", "jobs/extract_meld.py", *overrides.values(), meanwhile=watch_fine_tuning)
    record(f"  Fine-tuning: {max(peaks) - min(peaks):.0f} s, with a peak of {max(peaks.values()) * 1024 / 1e9:.1f} GB")
    for line in re.findall(r"^Extracted \w+: .*|^The gallery knows.*", output, re.MULTILINE):
        record(f"  {line}")
    return output


@pytest.fixture(scope="module")
def ssean(site, job, overrides, extracted):
    hosts = set()

    def note_hosts():
        time.sleep(0.5)
        hosts.update(host.address for host in site.workers if training_workers(host))

    output = job(
        "ssean on two nodes", "jobs/train.py", "ssean", "--workers", 2, overrides["ssean"], meanwhile=note_hosts
    )
    assert len(hosts) == 2 and "(2 on cpu)" in output and "Extracting" not in output and "Fine-tuning" not in output
    return Run.load(*site.folder.glob("results/runs/ssean-*"))


def test_the_job_extracts_every_feature_of_both_papers_for_every_row(site, data, extracted):
    assert "Extracted on 2 nodes" in extracted and "A worker died" not in extracted and "%|" not in extracted
    rows = {(u.dialogue_id, u.utterance_id): u for u in load_corpus(data)}
    lost = {key for key, u in rows.items() if not u.video_path or key == ("train_125", "3")}
    folders = list(site.folder.glob("erc-store/features/*"))
    assert sorted(folder.name.partition("-")[0] for folder in folders) == sorted(FEATURES)
    assert sorted(re.findall(r"^Extracted (\w+): (\d+) rows", extracted, re.M)) == [
        (n, str(len(rows))) for n in sorted(FEATURES)
    ]
    widths = {"text": {768, 1024}, "knowledge": {1024}, "elmo": {1024}, "compare": {6373}, "spectrogram": {1024}}
    widths |= {"face_cnn3d": {512}, "face_frames": {4096}}
    for folder in folders:
        kind, table = folder.name.partition("-")[0], pd.read_parquet(folder).set_index(["dialogue_id", "utterance_id"])
        assert sorted(table.index) == sorted(rows)
        failed = set(table.index[table.status != "ok"])
        if kind in ("speaker_faces", "face_frames"):
            assert lost <= failed and len(failed) < len(rows) / 2
        else:
            assert failed == (set() if kind in ("text", "commonsense", "knowledge", "elmo") else lost)
        if kind in widths:
            vectors = np.vstack([np.stack(value) for value in table["values"].dropna()])
            assert vectors.shape[1] in widths[kind] and len(np.unique(vectors, axis=0)) > len(rows) / 2


def test_each_node_downloads_for_itself_and_a_worker_tries_again(site, extracted):
    events = [line.split() for line in (site.folder / "hub.log").read_text().splitlines()[1:]]
    for host in (site.head, *site.workers):
        sent = [path for event, client, path in events if (event, client) == ("sent", host.address)]
        assert len(sent) == len(set(sent)) and any("comet-bart-ai2/resolve" in path for path in sent)
    failures = [(event, client) for event, client, _ in events if event != "sent"]
    assert {("refused", host.address) for host in site.workers} < set(failures)
    assert all(["sent", client, path] in events for event, client, path in events if event == "cut")


def test_a_stand_in_is_refused_under_the_real_models_name(site, served, data):
    words = ["extract", "ssean", "--only", "face_cnn3d", "--data", data, "--dry-run"]
    assert "but its name asks for b3b3357e" in site.head.run(
        "env", f"ERC_MODELS={served}/files", *ERC, *words, status=2
    )


def test_killing_one_of_two_training_workers_changes_no_weight(site, job, overrides, ssean):
    killed = []

    def kill_once():
        time.sleep(0.05)
        if not killed and any(site.folder.glob("erc-store/scratch/train-*/after-*/whole")):
            (_,), (victim,) = map(training_workers, site.workers)
            victim.kill()
            killed.append(victim)

    words = ["jobs/train.py", "ssean", "--workers", 2, "--out", site.folder / "killed", overrides["ssean"]]
    output = job("ssean with a kill", *words, meanwhile=kill_once)
    assert killed and "goes on from its last checkpoint" in output
    assert 0 < int(re.search(r"Resuming after epoch (\d+)", output)[1]) < ssean.recipe.train.epochs
    assert Run.load(site.folder / "killed").record["history"] == ssean.record["history"]
    weights = (load_file(folder / "model.safetensors") for folder in (site.folder / "killed", ssean.folder))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_m2er_trains_and_is_tuned_and_all_of_it_is_reported(site, job, overrides, ssean, data):
    output = job("m2er", "jobs/train.py", "m2er", overrides["m2er"])
    sweeping = ["--trials", 4, "--seeds", 2, "train.epochs=6", "search.finalists=1"]
    output += job("a sweep of m2er", "jobs/tune.py", "m2er", *sweeping, overrides["m2er"])
    assert "Extracting" not in output
    m2er, sweep = (next(site.folder.glob(f"results/{kind}/m2er-*")) for kind in ("runs", "sweeps"))
    for run in (ssean, Run.load(m2er)):
        losses = [epoch["loss"] for epoch in run.record["history"]]
        assert len(losses) == run.recipe.train.epochs and losses[-1] < 0.8 * losses[0]
        assert run.metrics["test"]["rows"] == len(list(load_corpus(data).split("test")))
    trials = json.loads((sweep / "sweep.json").read_bytes())["trials"]
    assert len(trials) == 4 and {trial["state"] for trial in trials} <= {"finished", "stopped"}
    for name in ("report.csv", "report.html"):
        site.laptop.run(*ERC, "report", ssean.folder, m2er, sweep, "--out", site.folder / name)
    table = pd.read_csv(site.folder / "report.csv")
    assert list(table.seeds) == [1, 1, 2] and "comet-bart-ai2" in (site.folder / "report.html").read_text()
    assert table.weighted_f1[0] == pytest.approx(100 * ssean.metrics["test"]["weighted_f1"], abs=1e-3)


def test_video_alone_and_sound_alone_learn_who_speaks(site, job, data, sample, extracted, record):
    """Each dialogue is held out once. The models see no name and no text, and their weights are all real."""
    if data != sample:
        pytest.skip("needs the whole sample")
    common = {
        "features.faces.crop": "largest",
        "features.face_frames.input": "faces",
        "features.compare": {"kind": "compare"},
    }
    common |= {"train.epochs": 30, "train.batch_size": 4}
    paths = {"video": ("video", "face_frames"), "densenet": ("audio", "spectrogram"), "compare": ("audio", "compare")}
    rows = [
        {
            "name": name,
            "recipe": "m2er",
            "set": common | {"inputs": {"text": [], "audio": [], "video": [], role: [feature]}},
        }
        for name, (role, feature) in paths.items()
    ]
    for row in rows[1:]:  # Chosen by cross-validation within the sample's train dialogues.
        row["set"] |= {"train.learning_rate": 1e-4, "train.class_weights": "inverse"}
    (study := site.folder / "speakers.yaml").write_text(json.dumps({"title": "Who speaks", "seeds": 1, "rows": rows}))
    manifest = load_corpus(sample)
    for fold in range(FOLDS):
        splits = {fold: "test", (fold + 1) % FOLDS: "dev"}
        dialogues = tuple(
            [
                replace(
                    u,
                    split=splits.get(n % FOLDS, "train"),
                    label=u.speaker if u.speaker in LEADS else None,
                    speaker="",
                    text="",
                )
                for u in dialogue
            ]
            for n, dialogue in enumerate(manifest.dialogues)
        )
        write_manifest(
            replace(manifest, labels=LEADS, dialogues=dialogues), table := site.folder / f"fold-{fold}.parquet"
        )
        job(
            f"speakers in fold {fold}",
            "jobs/study.py",
            study,
            "--data",
            table,
            "--out",
            site.folder / f"speakers-{fold}",
        )
    margins = {}
    for name in paths:
        found = pd.concat(map(pd.read_parquet, site.folder.glob(f"speakers-*/{name}-*/seed-0/predictions.parquet")))
        held_out = found[found.split == "test"].dropna(subset="label")
        assert len(held_out) == sum(u.speaker in LEADS for u in manifest)
        accuracy, majority = (
            (held_out.label == held_out.predicted).mean(),
            held_out.label.value_counts(normalize=True).max(),
        )
        record(f"Speakers by {name}: {accuracy:.1%} of {len(held_out)} rows, and the majority class has {majority:.1%}")
        margins[name] = accuracy - majority
    # DenseNet's figure is only reported: it does not clearly tell these voices apart.
    assert margins["video"] > 0.1 and margins["compare"] > 0.1
