"""A feature's index: how many rows of each file have each status, so that counting them opens no file of rows.

It only saves time. A file's name is the hash of its input, so an entry never goes out of date, and one that is missing
is read from its file.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from erc_platform.corpora.dialogues import Dialogue
from erc_platform.errors import UserError
from erc_platform.features.spec import FeatureSpec
from erc_platform.features.store import Store

SCHEMA = pa.schema({"file": pa.string(), "status": pa.string(), "reason": pa.string(), "rows": pa.int32()})


def entries(spec: FeatureSpec, files: Iterable[tuple[Dialogue, Iterable[tuple[str, str | None]]]]) -> pa.Table:
    """From dialogues with each row's status and reason."""
    found = [(spec.stem(d), *key, count) for d, statuses in files for key, count in Counter(statuses).items()]
    return pa.table([[entry[place] for entry in found] for place in range(len(SCHEMA))], schema=SCHEMA)


def add_entries(store: Store, spec: FeatureSpec, new: pa.Table) -> None:
    """Of two jobs that add at once, one's entries are lost, and are read from their files the next time."""
    old = _read(store, spec)
    whole = pa.concat_tables([old.filter(pc.invert(pc.is_in(old["file"], new["file"]))), new]).combine_chunks()
    with pa.ipc.new_file(buffer := pa.BufferOutputStream(), SCHEMA) as writer:
        writer.write_table(whole)
    with suppress(OSError, UserError):
        store.put_index(spec, buffer.getvalue())


def indexed(store: Store, spec: FeatureSpec, dialogues: Sequence[Dialogue]) -> pa.Table:
    """The entries of these stored dialogues, and maybe of others."""
    known = _read(store, spec)
    found = pc.is_in(pa.array(map(spec.stem, dialogues), pa.string()), known["file"]).to_pylist()
    if not (unknown := [dialogue for dialogue, is_known in zip(dialogues, found, strict=True) if not is_known]):
        return known
    tables = store.read_each(spec, unknown, ["status", "reason"])
    new = entries(spec, zip(unknown, (zip(*table.to_pydict().values(), strict=True) for table in tables), strict=True))
    add_entries(store, spec, new)
    return pa.concat_tables([known, new])


def _read(store: Store, spec: FeatureSpec) -> pa.Table:
    with suppress(OSError, pa.ArrowException):
        (table := pa.ipc.open_file(store.read_index(spec)).read_all()).validate(full=True)
        if table.schema == SCHEMA:
            return table
    return SCHEMA.empty_table()
