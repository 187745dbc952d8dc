import io

from erc_platform import console


def test_users_text_neither_steers_nor_breaks_a_terminal(monkeypatch):
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
    console.table("é", ["[b]text"], [["\x1b[2J🙂"]])
    assert all(part in terminal.buffer.getvalue() for part in (b"\\xe9", b"[b]text", b"\\x1b[2J\\U0001f642"))
