"""The command in a process of its own, on the Ray that it starts."""

import os
import re
import shutil
import signal
from dataclasses import replace

import pandas as pd
import pytest
from support import ERC, ROOT, run, started, unavailable, wait_until

from erc_platform.corpora.fake import write_acted_clip
from erc_platform.corpora.manifest_file import write_manifest

pytestmark = pytest.mark.ray


@pytest.mark.cluster
def test_it_connects_and_listens_on_loopback_alone_and_leaves_the_home_empty(recipe_file, corpus, tmp_path):
    """In a network of its own, where a wrong connection would reach nothing."""
    if os.geteuid() or not shutil.which("strace") or not shutil.which("ip"):
        unavailable("needs root, strace and iproute2")
    (home := tmp_path / "home").mkdir()
    # A route by which other addresses look reachable, so that nothing is given up untried.
    network = "ip link set lo up && ip link add out up type veth && ip address add 192.0.2.9/24 dev out"
    isolated = ["unshare", "--net", "sh", "-c", f'{network} && ip route add default dev out && exec "$@"', "sh"]
    trace = [
        "strace",
        "-f",
        "-qq",
        "--seccomp-bpf",
        "-o",
        tmp_path / "calls",
        "-e",
        "trace=connect,bind,sendto,sendmmsg",
    ]
    command = ["train", recipe_file, "--data", corpus, "--store", tmp_path / "store", "--out", tmp_path / "run"]
    command += ["--workers", 2, "inputs={text: [], audio: [compare], video: [], knowledge: []}"]
    run(*isolated, *trace, *ERC, *command, env={"HOME": str(home), "HF_HOME": str(tmp_path / "hf")})

    calls = re.findall(r"(\w+)\(.*sin6?_port=htons\((\d+)\).*?\"([\da-f.:]+)\"", (tmp_path / "calls").read_text())
    outside = {
        (call, port, address) for call, port, address in calls if not re.fullmatch(r"(::ffff:)?127\..*|::1", address)
    }
    assert len(calls) > 50 and outside == set()
    assert list(home.iterdir()) == []


def test_a_clip_that_crashes_or_hangs_its_decoder_is_isolated(manifest, tmp_path):
    first, *others = manifest.dialogues[4:7]
    for seed, name in enumerate(("crash.mp4", "hang.mp4")):
        write_acted_clip(tmp_path / name, 1, 0.4, seed)
    paths = {2: str(tmp_path / "crash.mp4"), 4: str(tmp_path / "hang.mp4")}
    first = tuple(replace(u, audio_path=paths.get(u.turn, u.audio_path)) for u in first)
    write_manifest(replace(manifest, dialogues=(first, *others)), tmp_path / "data.parquet")
    command = ["extract", "ssean", "--only", "compare", "--data", tmp_path / "data.parquet", "--store", tmp_path]
    output = run(*ERC, *command, "compute.stall_seconds=2", env={"PYTHONPATH": str(ROOT / "tests" / "faults")})
    rows = pd.read_parquet(next(tmp_path.glob("features/*")))
    bad = rows[rows.status != "ok"][["dialogue_id", "utterance_id", "status", "reason"]].to_numpy().tolist()
    assert bad == [
        ["train_4", n, "unreadable", f"it {verb} the decoder"] for n, verb in (("2", "crashes"), ("4", "hangs"))
    ]
    assert len(rows) == 12 and "Traceback" not in output


@pytest.mark.parametrize(
    ("words", "sign", "stop"),
    [
        (["train", "train.epochs=9999"], "(1 on cpu)", signal.SIGTERM),
        pytest.param(["train", "train.epochs=9999", "--workers=2"], "loss", signal.SIGINT, marks=pytest.mark.cluster),
        pytest.param(["tune", "--trials=9999"], "Sweep: ", signal.SIGINT, marks=pytest.mark.cluster),
        pytest.param(
            ["extract", "features.commonsense.beams=60"], "Extracting ", signal.SIGINT, marks=pytest.mark.cluster
        ),
    ],
)
def test_ctrl_c_stops_cleanly(words, sign, stop, recipe_file, corpus, filled_store, tmp_path):
    store = shutil.copytree(filled_store.uri, tmp_path / "store")
    command = [*ERC, words[0], recipe_file, "--data", corpus, "--store", store, *words[1:]]
    with started(*command, log=(log := tmp_path / "log"), cwd=tmp_path) as process:
        wait_until(lambda: sign in log.read_text(), process, log)
        (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)
        assert process.wait(90) == 1, log.read_text()
    assert log.read_text().splitlines()[-1] == "Interrupted. Rerun the command to resume."
    assert "Traceback" not in log.read_text() and list(store.glob("leases/*")) == []
