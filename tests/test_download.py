"""`erc download`, against a server on loopback that has the makers' files at their paths."""

import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import erc, refusal

from erc_platform.corpora import load_corpus

COMMIT = "declare-lab/MELD/2d2011b409d3ca2d7e94460cd007d434b1d0a102"


@pytest.fixture(autouse=True)
def mirror(shared, tmp_path, monkeypatch):
    data = tmp_path / "server" / COMMIT / "data"
    for name, folder in (("meld-text", "MELD"), ("emorynlp", "emorynlp")):
        (data / folder).mkdir(parents=True)
        for file in (shared / "data" / name).iterdir():
            shutil.copyfile(file, data / folder / file.name)
    monkeypatch.setattr(SimpleHTTPRequestHandler, "log_message", lambda *_: None)
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "server")
    ) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("ERC_CORPUS_MIRROR", f"http://127.0.0.1:{http.server_port}")
        yield data
        http.shutdown()


@pytest.mark.parametrize(("name", "corpus", "rows"), [("meld-text", "meld", 13_708), ("emorynlp", "emorynlp", 9489)])
def test_the_folder_is_a_corpus_and_is_fetched_once(name, corpus, rows, tmp_path):
    assert erc("download", name, "--out", tmp_path / "out").stderr.count("Downloading") == 3
    manifest = load_corpus(tmp_path / "out")
    assert (manifest.corpus, sum(map(len, manifest.dialogues))) == (corpus, rows)
    again = erc("download", name, "--out", tmp_path / "out")
    assert again.exit_code == 0 and not again.stderr


def test_a_changed_or_missing_file_is_refused_and_a_rerun_fetches_the_rest(mirror, tmp_path):
    command, served = ["download", "meld-text", "--out", tmp_path / "out"], mirror / "MELD" / "dev_sent_emo.csv"
    content = served.read_bytes()
    served.write_bytes(content[:-1])
    assert "has SHA-256" in refusal(*command, remarks=2)
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["train_sent_emo.csv"]
    served.unlink()
    assert "404" in refusal(*command, remarks=1)
    served.write_bytes(content)
    assert erc(*command).stderr.count("Downloading") == 2


def test_a_users_own_file_is_kept(tmp_path):
    (own := tmp_path / "test_sent_emo.csv").write_text("mine")
    assert "is kept" in refusal("download", "meld-text", "--out", tmp_path) and own.read_text() == "mine"
    assert "Choose from: meld-text, emorynlp" in refusal("download", "iemocap", "--out", tmp_path)
