"""`erc serve` as a user starts it, on loopback, and its guards without Ray."""

import asyncio
import gc
import os
import random
import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import httpx2 as httpx
import pandas as pd
import psutil
import pyarrow.parquet as pq
import pytest
import tiny
from support import ERC, ROOT, erc, refusal, started, wait_until

from benchmarks.conversations import write_wav
from erc_platform.errors import UserError
from erc_platform.io.media import Segment, read_audio
from erc_platform.predict import Predictor
from erc_platform.serving.app import build_app
from erc_platform.serving.labeller import Labeller
from erc_platform.serving.schema import Limits, RecordingOptions, Refusal, Upload

TOKEN, WHISPER = "a test's own token", "openai/whisper-tiny"
HELLO = {"utterances": [{"speaker": "Ann", "text": "well"}]}


@pytest.fixture(scope="module")
def run(recipe_file, manifest, filled_store, tmp_path_factory):
    recipe = tiny.recipe(recipe_file, *tiny.TEXT_ONLY, "compute.stall_seconds=2")
    return tiny.trained(recipe, manifest, filled_store, tmp_path_factory.mktemp("run"))


def conversation(seed):
    draw = random.Random(seed)
    speakers = draw.choice([["ann", "Ben"], ["Ann", "ann ", None]])
    texts = (" ".join(draw.choices(tiny.WORDS, k=3)) for _ in range(draw.randint(1, 4)))
    return [{"speaker": draw.choice(speakers), "text": text} for text in texts]


def predicted(predictor, utterances):
    return predictor.predict(pd.DataFrame(utterances).assign(dialogue_id="request")).to_pylist()


def assert_same(found, expected):
    assert found == [pytest.approx(row, abs=1e-5) for row in expected]


def test_a_batch_answers_each_request_as_if_it_were_alone(run):
    predictor, requests = Predictor.load(run, "cpu"), list(map(conversation, range(12)))
    first, *answers = Labeller(predictor, None, Limits()).label_texts([[{"speaker": "A", "text": " "}], *requests])
    assert isinstance(first, Refusal) and first.status == 422
    for answer, request in zip(answers, requests, strict=True):
        assert_same(answer, predicted(predictor, request))


def test_a_request_that_breaks_the_model_fails_alone(run, monkeypatch):
    labeller, predict = Labeller(Predictor.load(run, "cpu"), None, Limits()), Predictor.predict_quietly
    monkeypatch.setattr(
        Predictor, "predict_quietly", lambda self, rows: 1 / all(u.text != "no" for u in rows) and predict(self, rows)
    )
    good, bad = labeller.label_texts([[{"speaker": "A", "text": text}] for text in ("yes", "no")])
    assert (good[0]["text"], bad.status) == ("yes", 500)


def strings_in_memory():
    """Every string that a container holds. The collector does not list a tuple or a dict of strings alone."""
    gc.collect()
    pending = gc.get_objects()
    while pending:
        for value in gc.get_referents(pending.pop()):
            if type(value) is str:
                yield value
            elif type(value) in (tuple, dict) and not gc.is_tracked(value):
                pending.append(value)


def test_nothing_of_a_text_request_stays_in_memory(run):
    labeller = Labeller(Predictor.load(run, "cpu"), None, Limits())
    marker = os.urandom(8).hex()
    requests = [[{"speaker": f"{marker} name {n}", "text": f"{marker} well {n}"}] for n in range(3)]
    answers = labeller.label_texts(requests)
    assert [answer[0]["text"] for answer in answers] == [request[0]["text"] for request in requests]
    del requests, answers
    assert [text for text in strings_in_memory() if marker in text and text != marker] == []


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_no_process_keeps_the_bytes_of_a_deleted_upload(run, tmp_path):
    class Reading:
        """A transcriber that reads a segment, as the real one does, and then fails."""

        method = SimpleNamespace(whisper=SimpleNamespace(name=""))

        def load(self):
            pass

        def told(self, language, speakers):
            return self

        def hear(self, path, content, advance):
            read_audio(Segment(path, content, 0.0, 0.5), 1)
            raise UserError("heard")

    upload = Upload("a.wav", write_wav(tmp_path / "a.wav", [0.1] * 16_000).read_bytes(), RecordingOptions())
    with pytest.raises(Refusal, match="heard"):
        Labeller(Predictor.load(run, "cpu"), Reading(), Limits()).label_recording(upload, lambda event: None)
    for process in (psutil.Process(), *psutil.Process().children()):
        for file in Path(f"/proc/{process.pid}/fd").glob("*"):
            if "erc-upload-" in os.path.realpath(file):
                assert file.stat().st_size == 0


class Waiting:
    """A back end that answers when it is told to."""

    is_ready = True

    def __init__(self):
        self.go = asyncio.Event()

    def has_live_replica(self):
        return True

    async def label_text(self, utterances):
        await self.go.wait()
        return utterances

    def label_recording(self, upload):
        pytest.fail("a wrong upload was passed on")


def with_client(check, token=None):
    async def main():
        app = build_app(backend := Waiting(), Limits(megabytes=1, queue=2, utterances=3), token)
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as client:
            await check(client, backend)

    asyncio.run(main())


async def endless():
    while True:
        yield bytes(100_000)


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ({"json": {"utterances": [{"text": "a", "audio": "a.wav"}]}}, 422, "utterances.0.audio: Extra inputs"),
        *(
            ({"content": b'{"utterances": [{"text": %s}]}' % value}, 422, "text: Input should be a valid string")
            for value in b"NaN Infinity -Infinity 1e999 7 1.5 true null [] {}".split()
        ),
        *(
            ({"content": b'{"utterances": [{"text": "a", "speaker": %s}]}' % value}, 422, "speaker: Input should be")
            for value in b"NaN -Infinity 1e999 true []".split()
        ),
        ({"content": b'{"utterances": [{"text": "a", "start": NaN}]}'}, 422, "start: Extra inputs"),
        ({"files": {"file": b"a"}, "data": {"speakers": "NaN"}}, 422, "speakers: Input should be"),
        *(
            ({"json": HELLO, "headers": {name: "proxy.test"}}, 403, "Start it with a secret in ERC_TOKEN")
            for name in ("Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Proto", "X-Real-IP")
        ),
        ({"json": {"utterances": []}}, 422, "at least 1 item"),
        ({"content": b"{\xff"}, 422, "Invalid JSON"),
        ({"json": {"utterances": [{"text": "a"}] * 4}}, 413, "4 utterances, and the limit is 3"),
        ({"json": {"utterances": [{"text": "a" * 10**6}]}}, 413, "limit of 1,000,000 bytes"),
        ({"files": {"file": bytes(1_100_000)}}, 413, "limit of 1 MB"),
        ({"content": endless(), "headers": {"Content-Type": "audio/wav"}}, 413, "limit of 1 MB"),
        ({"files": {"file": b"a"}, "data": {"path": "a.wav"}}, 422, "path: Extra inputs"),
        ({"files": {"a": b"a", "b": b"b"}}, 422, "2 files, and needs one"),
        ({"json": HELLO, "headers": {"Host": "elsewhere.test"}}, 403, "only requests to localhost"),
        ({"json": HELLO, "headers": {"Origin": "http://elsewhere.test"}}, 403, "from no other site"),
    ],
)
def test_a_wrong_request_is_refused_with_its_status_and_cause(options, status, cause):
    async def check(client, backend):
        answer = await client.post("/predict", **options)
        assert answer.status_code == status and cause in answer.json()["detail"]

    with_client(check)


def test_a_number_may_be_a_speakers_id():
    async def check(client, backend):
        backend.go.set()
        utterances = [{"speaker": speaker, "text": "NaN"} for speaker in (7, 2.5, None)]
        answer = await client.post("/predict", json={"utterances": utterances})
        assert [row["speaker"] for row in answer.json()["utterances"]] == ["7", "2.5", None]

    with_client(check)


def test_a_full_queue_refuses_at_once_and_then_takes_requests_again():
    async def check(client, backend):
        requests = [asyncio.ensure_future(client.post("/predict", json=HELLO)) for _ in range(3)]
        (refused,), waiting = await asyncio.wait(requests, return_when="FIRST_COMPLETED")
        assert refused.result().status_code == 503 and "Retry-After" in refused.result().headers
        backend.go.set()
        answers = [*await asyncio.gather(*waiting), await client.post("/predict", json=HELLO)]
        assert [answer.json() for answer in answers] == [HELLO] * 3

    with_client(check)


def test_with_a_token_only_the_health_check_is_open():
    async def check(client, backend):
        for path in ("/", "/docs", "/openapi.json", "/predict", "/timeline", "/other"):
            for wrong in ({}, {"Authorization": "Bearer a"}, {"Authorization": f"Basic {TOKEN}"}):
                assert (await client.post(path, headers=wrong)).status_code == 401
        described = await client.get("/docs", headers={"Authorization": f"Bearer {TOKEN}"})
        assert "utterances[].text" in described.text and "//" not in described.text
        for backend.is_ready, status in ((True, 200), (False, 503)):
            assert (await client.get("/healthz")).status_code == status

    with_client(check, TOKEN)


def test_another_address_needs_a_token(run, monkeypatch):
    monkeypatch.delenv("ERC_TOKEN", raising=False)
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("it went on to listen"))
    assert "Set ERC_TOKEN" in refusal("serve", run, "--host", "0.0.0.0")


@pytest.fixture(scope="module")
def server(run, tmp_path_factory):
    """A client, the server's process, and its temporary folder."""
    folder = tmp_path_factory.mktemp("server")
    (folder / "tmp").mkdir()
    environment = {"ERC_TOKEN": TOKEN, "PYTHONPATH": str(ROOT / "tests" / "faults")}
    environment |= {"TMPDIR": str(folder / "tmp"), "RAY_TMPDIR": "/tmp"}
    command = [*ERC, "serve", run, "--port", 0, "--whisper", WHISPER, "--max-minutes", 1]
    with started(*command, log=(log := folder / "log"), env=environment) as process:
        address = wait_until(lambda: re.search(r"at (http://127\S+)", log.read_text()), process, log)[1]
        headers = {"Authorization": f"Bearer {TOKEN}"}
        with httpx.Client(base_url=address, headers=headers, timeout=200, trust_env=False) as client:
            yield client, psutil.Process(process.pid), folder / "tmp"
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0 and "Traceback" not in log.read_text(), log.read_text()


@pytest.fixture(scope="module")
def recording(shared):
    return shared / "data" / "librispeech" / "1272-128104-0000.opus"


@pytest.mark.ray
@pytest.mark.download
class TestOnRayServe:
    def test_every_process_listens_on_loopback_alone(self, server):
        processes = [server[1], *server[1].children(recursive=True)]
        hosts = {
            each.laddr.ip for process in processes for each in process.net_connections() if each.status == "LISTEN"
        }
        assert hosts and {host.removeprefix("::ffff:") for host in hosts} <= {"127.0.0.1", "::1"}

    def test_a_recording_gets_the_rows_of_predict_and_is_deleted(self, server, run, recording, tmp_path):
        client, _, temporary = server
        options = ["--whisper", WHISPER, "--store", tmp_path, "--out", tmp_path / "rows.parquet"]
        assert erc("predict", run, recording, *options).exit_code == 0 and client.get("/healthz").is_success
        answer = client.post("/predict", files={"file": (f"../../{recording.name}", recording.read_bytes())})
        assert_same(answer.json()["utterances"], pq.read_table(tmp_path / "rows.parquet").to_pylist())
        assert not list(temporary.glob("erc-upload-*"))

    def test_a_bad_upload_fails_alone_and_cannot_name_another_file(self, server, recording, tmp_path):
        client, _, temporary = server
        own = write_wav(temporary / "own.wav", [0.0] * 16_000)
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\n{own}\n#EXT-X-ENDLIST\n"
        uploads = {
            b"crash.mp4": (422, "it crashes the decoder"),
            b"hang.mp4": (422, "it hangs the decoder"),
            b"ffconcat version 1.0\nfile upload\n": (415, "not a sound or video file"),
            playlist.encode(): (415, "not a sound or video file"),
            write_wav(tmp_path / "long.wav", [0.0] * 1_000_000).read_bytes(): (413, "the limit is 1"),
            own.read_bytes(): (422, "No speech was heard in a.m3u8,"),
        }
        for content, (status, cause) in uploads.items():
            answer = client.post("/predict", files={"file": ("a.m3u8", content)})
            assert answer.status_code == status and cause in answer.json()["detail"]
            assert client.post("/predict", json=HELLO).is_success
        assert not list(temporary.glob("erc-upload-*"))

    def test_the_first_page_takes_a_recording_and_plays_it_in_the_timeline(self, server, recording, browser):
        (page := browser.new_page()).goto(str(server[0].base_url))
        page.locator("#file").set_input_files(recording)
        page.locator("#status.failed", has_text="Authorization").wait_for()
        page.locator("#token").fill(TOKEN)
        page.locator("#file").set_input_files([])
        page.locator("#file").set_input_files(recording)
        page.locator("#status", has_text="Transcribing").wait_for()
        assert "middle classes" in page.frame_locator("#timeline").locator("td.text").first.text_content()
        page.frames[1].wait_for_function("player.duration > 5")

    def test_no_answer_is_wrong_or_lost_when_the_replica_is_killed_under_load(self, server, run):
        client, process, temporary = server
        replica, *_ = (
            child for child in process.children(recursive=True) if "ServeReplica" in " ".join(child.cmdline())
        )
        (abandoned := temporary / f"erc-upload-{replica.pid}-left").mkdir()
        predictor = Predictor.load(run, "cpu")

        def ask(seed):
            if seed == 100:
                replica.kill()
            return client.post("/predict", json={"utterances": conversation(seed)})

        with ThreadPoolExecutor(16) as clients:
            answers = list(clients.map(ask, range(200)))
        for seed, answer in enumerate(answers):
            assert_same(answer.json()["utterances"], predicted(predictor, conversation(seed)))
        wait_until(lambda: not abandoned.exists(), SimpleNamespace(poll=lambda: None), temporary.parent / "log")
        assert not replica.is_running()
