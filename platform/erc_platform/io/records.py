"""The JSON file that says what a stored folder is, and in which format version."""

from __future__ import annotations

import json
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from erc_platform.errors import UserError, check_format


def read_record(path: Path, version: int, shown_as: object = None) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
        check_format(record["format_version"], version, shown_as or path)
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{shown_as or path} is damaged, or was not written by erc. Choose another folder.") from error
    return record


def write_record(path: Path, version: int, record: Mapping[str, Any]) -> None:
    write_whole(path, json.dumps({"format_version": version, **record}, indent=2).encode())


def parquet_bytes(table: pa.Table) -> bytes:
    pq.write_table(table, buffer := pa.BufferOutputStream())
    return buffer.getvalue().to_pybytes()


def write_whole(path: Path, content: bytes) -> None:
    """The file appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)
