"""The replicas of `erc serve` on a cluster: they follow the recordings, report their health, and end with the driver.

Run as a script, this file is that driver. Its replicas label nothing, and so start quickly.
"""

import os
import re
import secrets
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import httpx2 as httpx
import psutil
import pytest

from erc_platform.errors import UserError

pytestmark = pytest.mark.cluster
SOUND = {"Content-Type": "audio/wav"}


class FileLabeller:
    """It works on a recording for as long as a file of that name exists, and writes its process id there."""

    def __init__(self, folder, device):
        if (folder / "broken").exists():
            raise UserError("The model is damaged. Fetch it again.")
        self.folder = folder

    def label_texts(self, requests):
        return [[{"pid": os.getpid()}] for _ in requests]

    def label_recording(self, upload, tell):
        file = self.folder / upload.content.decode()
        file.write_text(str(os.getpid()))
        try:
            while file.exists():
                tell({"stage": "Transcribing", "share": 0})
                time.sleep(0.1)
        finally:
            file.unlink(missing_ok=True)
        return {"utterances": [{"pid": os.getpid()}], "page": ""}


def serve(folder):
    import uvicorn

    from erc_platform.distributed.capacity import Pool
    from erc_platform.distributed.connect import connect
    from erc_platform.distributed.serve import Replicas
    from erc_platform.serving.app import build_app
    from erc_platform.serving.schema import Limits

    connect()
    backend, listener = Replicas(), socket.create_server(("127.0.0.1", 0))
    with backend.deployed("test", partial(FileLabeller, folder), Pool(2, cpus=1, gpus=0), fixed=False):
        print(f"Serving at http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        uvicorn.Server(uvicorn.Config(build_app(backend, Limits(), None), log_level="error")).run([listener])


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A head that takes no work and two workers of one CPU each, on loopback."""
    from ray._private import ray_constants
    from ray.cluster_utils import Cluster

    from erc_platform.distributed.connect import QUIET

    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (QUIET | {"HOME": str(home), "RAY_AUTH_TOKEN": secrets.token_hex(32)}).items():
            patch.setenv(name, value)
        patch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", False)
        cluster = Cluster()
        cluster.add_node(num_cpus=0, object_store_memory=2**27, include_dashboard=False)
        for _ in range(2):
            cluster.add_node(num_cpus=1, object_store_memory=2**27)
        patch.setenv("RAY_ADDRESS", cluster.address)
        yield cluster
        cluster.shutdown()


@contextmanager
def server(folder):
    """Yields a client, the driver's process, and a function that waits for a condition."""
    from support import started, wait_until

    log = folder / "log"
    with started(sys.executable, __file__, folder, log=log) as driver:
        wait = partial(wait_until, process=driver, log=log)
        address = wait(lambda: re.search(r"at (http://\S+)", log.read_text()))[1]
        with httpx.Client(base_url=address, timeout=200, trust_env=False) as client:
            yield client, driver, wait


def test_a_server_from_its_first_recording_to_its_death(cluster, tmp_path):
    def pid_in(name):
        return (tmp_path / name).exists() and (tmp_path / name).read_text()

    with server(tmp_path) as (client, driver, wait), ThreadPoolExecutor() as clients:
        # A client that leaves frees its replica.
        with pytest.raises(httpx.ReadTimeout):
            client.post("/predict", content="left", headers=SOUND, timeout=5)
        wait(lambda: not (tmp_path / "left").exists())

        # A second recording gets a second replica, while the first is still at work.
        answers = []
        for name in ("first", "second"):
            answers.append(clients.submit(client.post, "/predict", content=name, headers=SOUND))
            wait(partial(pid_in, name))
        replicas = [psutil.Process(int(pid_in(name))) for name in ("first", "second")]
        assert replicas[0] != replicas[1] and client.get("/healthz").status_code == 200
        for name, answer, replica in zip(("first", "second"), answers, replicas, strict=True):
            (tmp_path / name).unlink()
            assert answer.result().json() == {"utterances": [{"pid": replica.pid}]}

        # The health check fails while the replicas are dead, or cannot load their models.
        (tmp_path / "broken").touch()
        for replica in replicas:
            replica.kill()
        wait(lambda: client.get("/healthz").status_code == 503)
        waiting = clients.submit(client.post, "/predict", json={"utterances": [{"text": "well"}]})
        for _ in range(30):
            assert client.get("/healthz").status_code == 503
            time.sleep(0.5)
        (tmp_path / "broken").unlink()
        replica = psutil.Process(waiting.result().json()["utterances"][0]["pid"])
        wait(lambda: client.get("/healthz").status_code == 200)

        driver.kill()
        replica.wait(60)

    deadline = time.monotonic() + 60
    while left := [title for title in titles(cluster) if re.search("ServeReplica|Cleaner|Lifeline", title)]:
        assert time.monotonic() < deadline, left
        time.sleep(0.2)


def titles(cluster):
    """Yields the title of each worker process on the cluster's nodes."""
    for node in cluster.list_all_nodes():
        for process in psutil.Process(node.all_processes["raylet"][0].process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                yield " ".join(process.cmdline())


def test_a_model_that_does_not_load_gets_its_own_message(cluster, tmp_path):
    from support import run

    (tmp_path / "broken").touch()
    output = run(sys.executable, __file__, tmp_path, status=1)
    assert output.rpartition("Traceback")[2].strip().endswith("UserError: The model is damaged. Fetch it again.")


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
