"""A user's text file, as a string."""

from __future__ import annotations

import codecs
import io
import re
from dataclasses import dataclass

from erc_platform.errors import UserError
from erc_platform.io.locations import Location

UNASKED = ("utf-8", "utf-16le", "utf-16be", "utf-32le", "utf-32be", "cp1252")
"""The encodings that need no --encoding. UTF-16 and UTF-32 are known by their byte-order mark."""
NOT_WESTERN = re.compile(
    rb"\xc3[\x80-\xbf]|\xc2[\xa0-\xbf]|\xe2[\x80-\x9f]|\xf0\x9f|[^\0-\x7f\x85\x91-\x97\xa0\xab\xbb]{4}"
)
"""Windows-1252 gives nearly any bytes a reading. These are UTF-8's accents and signs, or another script's words."""


@dataclass(frozen=True)
class Text:
    content: str
    remarks: tuple[str, ...] = ()


def read_bytes(path: Location) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from error


def read_text(path: Location, encoding: str | None = None) -> Text:
    from bs4.dammit import UnicodeDammit

    raw, given = read_bytes(path), [_codec(encoding)] if encoding else []
    decoded = UnicodeDammit(raw, known_definite_encodings=given, user_encodings=["utf-8", "cp1252"])
    used, text = decoded.original_encoding or "utf-8", decoded.unicode_markup or ""
    western = used == "cp1252" and not given
    if used not in (given or UNASKED) or (western and NOT_WESTERN.search(raw)) or text.count("\0", 0, 40) > 10:
        raise UserError(
            f"{path} is not {encoding or 'UTF-8, Windows-1252 or UTF-16 with a byte-order mark'} from start to end"
            f"{_first_fault(raw, given[0] if given else 'utf-8')}. Save it as UTF-8, or name its encoding, as in "
            "--encoding cp1251 or --encoding gbk."
        )
    remark = f"{path} is not UTF-8, and was read as Windows-1252. If its accents look wrong, give --encoding."
    return Text(io.StringIO(plain(text.removeprefix("\ufeff")), newline=None).read(), (remark,) * western)


def plain(text: str) -> str:
    """Without the characters that are invisible in a spreadsheet, but other tokens to a text encoder."""
    # A JSON escape may spell half of a surrogate pair, which no file can store.
    return text.replace("\xa0", " ").replace("\0", "").encode(errors="replace").decode()


def _codec(encoding: str) -> str:
    try:
        "".encode(encoding)
    except (LookupError, ValueError) as error:
        raise UserError(f"--encoding {encoding} is unknown. Give a name such as utf-8, cp1251 or gbk.") from error
    return codecs.lookup(encoding).name


def _first_fault(raw: bytes, encoding: str) -> str:
    try:
        raw.decode(encoding)
    except UnicodeDecodeError as error:
        return f": line {len(raw[: error.start + 1].splitlines())} is the first that is not {encoding.upper()}"
    return ""
