"""The HTTP server on real sockets, with clients that stall or leave, and behind the manual's nginx example."""

import asyncio
import re
import select
import shutil
import socket
import ssl
import threading
import time
from contextlib import ExitStack, contextmanager

import httpx2 as httpx
import pytest
import uvicorn
from support import ROOT, run, started, unavailable, wait_until

from erc_platform.serving.app import build_app
from erc_platform.serving.schema import Limits

HELLO = {"utterances": [{"speaker": "Ann", "text": "well"}]}
SOUND = {"Content-Type": "audio/wav"}


class Backend:
    """It works for ever on a request that says "slow", and has a very long answer to one that says "long"."""

    is_ready = True

    def __init__(self):
        self.at_work = 0
        self.is_alive = True

    def has_live_replica(self):
        return self.is_alive

    async def label_text(self, utterances):
        if utterances[0]["text"] == "slow":
            with self.working():
                await asyncio.Future()
        return utterances

    async def label_recording(self, upload):
        with self.working():
            if upload.content != b"slow at once":
                yield {"stage": "Transcribing", "share": 0}
            if upload.content.startswith(b"slow"):
                await asyncio.Future()
            while upload.content == b"long":
                yield {"stage": "x" * 10**6, "share": 0}
            yield {"utterances": [{"bytes": len(upload.content)}], "page": ""}

    @contextmanager
    def working(self):
        self.at_work += 1
        try:
            yield
        finally:
            self.at_work -= 1


@contextmanager
def serving(token=None, **limits):
    """Yields a server's port and its back end."""
    backend = Backend()
    config = uvicorn.Config(build_app(backend, Limits(**limits), token), log_config=None, lifespan="off")
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield listener.getsockname()[1], backend
        finally:
            server.should_exit = server.force_exit = True
            thread.join(10)


def send_request(port, path, kind, body, length=None):
    """Returns a socket on which the request has been sent, or only its start if `length` is more than the body's."""
    connection = socket.create_connection(("127.0.0.1", port), timeout=10)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {kind}\r\nContent-Length: {length or len(body)}"
    connection.sendall(head.encode() + b"\r\n\r\n" + body)
    return connection


def post(port, **options):
    return httpx.post(f"http://127.0.0.1:{port}/predict", trust_env=False, **options)


def soon(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_stalled_requests_keep_nobody_waiting():
    with serving(queue=4) as (port, _), ExitStack() as stalled:
        for kind in ["audio/wav", "application/json"] * 8:
            stalled.enter_context(send_request(port, "/predict", kind, b"{", length=1000))
        assert post(port, content=b"abc", headers=SOUND).json() == {"utterances": [{"bytes": 3}]}
        assert post(port, json=HELLO).json() == HELLO


def test_large_stalled_uploads_fill_no_more_than_the_memory_allowed_and_are_then_dropped():
    with serving(megabytes=1, recordings=2, stall_seconds=2) as (port, _), ExitStack() as stack:
        stalled = [send_request(port, "/predict", "audio/wav", bytes(900_000), length=10**6) for _ in range(3)]
        statuses = [stack.enter_context(connection).recv(12) for connection in stalled]
        assert sorted(statuses) == [b"HTTP/1.1 408", b"HTTP/1.1 408", b"HTTP/1.1 503"]
        assert post(port, content=bytes(10**6), headers=SOUND).is_success


@pytest.mark.parametrize(("chunk_bytes", "status"), [(1, b"408"), (2000, b"200")])
def test_a_trickle_is_dropped_and_a_slow_steady_upload_is_not(chunk_bytes, status):
    with (
        serving(stall_seconds=1) as (port, _),
        send_request(port, "/predict", "audio/wav", b"", length=30 * chunk_bytes) as connection,
    ):
        for _ in range(30):
            if select.select([connection], [], [], 0.05)[0]:
                break
            connection.sendall(bytes(chunk_bytes))
        assert connection.recv(12).endswith(status)


@pytest.mark.parametrize(
    ("path", "kind", "body"),
    [
        ("/predict", "application/json", b'{"utterances": [{"text": "slow"}]}'),
        ("/predict", "audio/wav", b"slow"),
        ("/timeline", "audio/wav", b"slow"),
        ("/timeline", "audio/wav", b"slow at once"),
    ],
)
def test_work_ends_and_its_place_is_freed_when_the_client_leaves(path, kind, body):
    with serving(queue=1, recordings=1) as (port, backend):
        with send_request(port, path, kind, body):
            soon(lambda: backend.at_work == 1)
            assert post(port, content=body, headers={"Content-Type": kind}).status_code == 503
        soon(lambda: backend.at_work == 0)
        assert post(port, json=HELLO).is_success and post(port, content=b"a", headers=SOUND).is_success


def test_a_client_that_reads_no_answer_loses_its_place():
    with (
        serving(recordings=1, stall_seconds=0.5) as (port, backend),
        send_request(port, "/timeline", "audio/wav", b"long") as connection,
    ):
        assert connection.recv(12) == b"HTTP/1.1 200"
        soon(lambda: backend.at_work == 0)
        assert post(port, content=b"a", headers=SOUND).is_success


def test_the_health_check_follows_the_replicas():
    with serving() as (port, backend):
        for backend.is_alive, status in ((True, 200), (False, 503), (True, 200)):
            assert httpx.get(f"http://127.0.0.1:{port}/healthz", trust_env=False).status_code == status


@contextmanager
def nginx(site, port, folder):
    """Runs the manual's kind of `server` block on loopback, in front of `port`, and yields a client of it."""
    if not shutil.which("nginx"):
        unavailable("needs the nginx command")
    certificate = folder / "fullchain.pem"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
    command += ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    run(*command, "-keyout", folder / "privkey.pem", "-out", certificate)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    site = site.replace("listen 443", f"listen {address}").replace(":8000", f":{port}")
    site = site.replace("/etc/ssl/erc", str(folder))
    paths = "".join(f"{use}_temp_path {folder};" for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    settings = (
        f"daemon off; master_process off; pid {folder}/pid; events {{}} http {{ access_log off; {paths} {site} }}"
    )
    (folder / "nginx.conf").write_text(settings)
    trusted = ssl.create_default_context(cafile=certificate)
    with started("nginx", "-e", "stderr", "-c", folder / "nginx.conf", log=folder / "log") as process:
        wait_until((folder / "pid").exists, process, folder / "log")
        with httpx.Client(base_url=f"https://{address}", verify=trusted, trust_env=False) as client:
            yield client


def documented_site():
    return re.search(r"```nginx\n(.*?)```", (ROOT / "docs" / "serving.md").read_text(), re.DOTALL)[1]


def test_the_manuals_nginx_example_lets_in_only_those_with_the_token(tmp_path):
    with serving("secret") as (port, _), nginx(documented_site(), port, tmp_path) as client:
        assert client.post("/predict", json=HELLO).status_code == 401
        client.headers["Authorization"] = "Bearer secret"
        assert client.post("/predict", json=HELLO).json() == HELLO
        answer = client.post("/predict", files={"file": bytes(5_000_000)})
        assert answer.json() == {"utterances": [{"bytes": 5_000_000}]}


@pytest.mark.parametrize("is_bare", [False, True])
def test_with_no_token_nothing_passes_through_nginx(is_bare, tmp_path):
    site = documented_site()
    if is_bare:
        site = re.sub(r"proxy_(?!pass).*", "", site)
    with serving() as (port, _), nginx(site, port, tmp_path) as client:
        for answer in (client.post("/predict", json=HELLO), client.get("/")):
            assert answer.status_code == 403 and "secret in ERC_TOKEN" in answer.json()["detail"]
        assert post(port, json=HELLO).is_success
