"""Vectors that the user computed elsewhere, from Parquet or .npy files."""

from __future__ import annotations

import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from erc_platform.errors import UserError
from erc_platform.extractors.base import SEQUENCE, VECTOR, Extract, Extractor, ModelName, Turn, per_turn
from erc_platform.extractors.inference.runtime import Runtime
from erc_platform.io.digests import digest, file_digests
from erc_platform.io.locations import Location, listing, located
from erc_platform.io.media import Absent

Key = tuple[str, str]
"""A dialogue's id, and an utterance's."""
IDS = ("dialogue_id", "utterance_id")


class Precomputed(Extractor):
    kind: Literal["precomputed"] = "precomputed"
    path: ModelName
    """A Parquet file with `dialogue_id` and `utterance_id`, or a folder of `<dialogue_id>/<utterance_id>.npy`."""
    column: str = "values"
    """The Parquet column that holds the vectors."""
    content: str | None = None
    """The digest of the files. It is filled in from them, as is `shape`."""
    shape: tuple[int | None, ...] | None = None
    """Of an utterance's array: (size,), or (None, size) for a sequence."""

    reads: ClassVar = IDS
    uses_gpu: ClassVar = False
    uses_bf16: ClassVar = False
    shard_rows: ClassVar = 4096

    @property
    def columns(self) -> Mapping[str, pa.DataType]:  # type: ignore[override]
        return {"values": SEQUENCE if self.shape and self.shape[1:] else VECTOR}

    def files(self) -> list[str]:
        return [self.path]

    def fingerprinted(self) -> dict[str, object]:
        return {name: value for name, value in super().fingerprinted().items() if name != "path"}

    def as_fingerprinted(self, settings: Mapping[str, Any]) -> Self:
        """Keeps the path that the user gave. A run, which may be somebody else's, does not choose what is read."""
        return super().as_fingerprinted({**settings, "path": self.path})

    def settled(self, models: Mapping[str, Path], source: Extractor | None = None) -> Self:
        listing.cache_clear()
        own = self.model_copy(update={"path": str(located(self.path).expanduser().absolute())})
        files = own._files()
        digests = file_digests(files.values())
        content = digest(sorted([*key, digests[file]] for key, file in files.items()))
        key, first = next(own._arrays(), (None, None))
        if key is None or first is None:
            raise UserError(f"{self.path} holds no vector. Check the path and the column.")
        shape = (*[None] * (first.ndim - 1), first.shape[-1])
        if self.shape and self.shape != shape:
            raise UserError(f"{self.path} holds arrays of shape {shape}, and the model needs {self.shape}.")
        return own.model_copy(update={"content": content, "shape": shape})

    def load(self, runtime: Runtime) -> Extract:
        shape, files = (self if self.shape else self.settled({})).shape or (), self._files()
        in_memory = dict(self._arrays()) if ("", "") in files else {}

        def read(turn: Turn) -> dict[str, np.ndarray]:
            key = turn.dialogue_id, turn.utterance_id
            if (values := self._read_npy(key, files[key]) if key in files else in_memory.get(key)) is None:
                raise Absent(f"no vector under its {' and '.join(IDS)}")
            if (values.ndim, values.shape[-1]) != (len(shape), shape[-1]):
                raise UserError(f"{self._name(key)} has the shape {values.shape}, and the first has {shape}.")
            return {"values": values}

        return per_turn(read, lambda rows: rows)

    def _files(self) -> dict[Key, Location]:
        """A Parquet file holds all the rows, and has the empty key."""
        if (path := located(self.path)).is_file():
            return {("", ""): path}
        found: list[Location] = list(path.glob("*/*.npy"))
        if not (files := {(file.parent.name, file.stem): file for file in sorted(found, key=str)}):
            raise UserError(f"{path} is neither a Parquet file nor a folder of <dialogue_id>/<utterance_id>.npy files.")
        return files

    def _arrays(self) -> Iterator[tuple[Key, np.ndarray]]:
        for key, file in self._files().items():
            yield from [(key, self._read_npy(key, file))] if any(key) else self._read_parquet(file)

    def _read_npy(self, key: Key, file: Location) -> np.ndarray:
        try:
            return self._checked(key, np.load(io.BytesIO(file.read_bytes()), allow_pickle=False))
        except (ValueError, EOFError) as error:
            raise UserError(f"{file} is not an array of numbers. Save it with numpy.save.") from error

    def _read_parquet(self, file: Location) -> Iterator[tuple[Key, np.ndarray]]:
        seen = set()
        try:
            with file.open("rb") as stream:
                parquet, wanted = pq.ParquetFile(stream), [*IDS, self.column]
                if missing := [name for name in wanted if name not in parquet.schema_arrow.names]:
                    raise UserError(f"{file} has no column {missing[0]}. It needs {', '.join(wanted)}.")
                for batch in parquet.iter_batches(1024, columns=wanted):
                    keys = zip(*(batch[name].cast(pa.string()).to_pylist() for name in IDS), strict=True)
                    for key, cell in zip(keys, batch[self.column].to_numpy(zero_copy_only=False), strict=True):
                        if key in seen:
                            raise UserError(f"{self._name(key)} is there twice. Keep one row for each utterance.")
                        seen.add(key)
                        if cell is not None and np.size(cell):
                            yield key, self._checked(key, cell)
        except pa.ArrowException as error:
            raise UserError(f"{file} does not open as a Parquet table of vectors: {error}") from error

    def _checked(self, key: Key, cell: object) -> np.ndarray:
        try:
            values = np.array(cell.tolist() if isinstance(cell, np.ndarray) and cell.dtype == object else cell, "f4")
        except (ValueError, TypeError):
            values = np.zeros(())
        if values.ndim not in (1, 2) or not values.size or not np.isfinite(values).all():
            raise UserError(f"{self._name(key)} is not a vector of finite numbers, or a sequence of such vectors.")
        return values

    def _name(self, key: Key) -> str:
        return f"{self.path}: the array of {'/'.join(map(str, key))}"
