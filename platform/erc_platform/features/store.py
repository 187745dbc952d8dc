"""The store: features as one Parquet file per dialogue, Weights and transcripts, under a local folder or an S3 URI."""

from __future__ import annotations

import json
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from erc_platform.corpora.dialogues import Dialogue
from erc_platform.corpora.manifest_file import METADATA_KEY
from erc_platform.errors import UserError, check_format
from erc_platform.extractors.base import Row
from erc_platform.extractors.inference.batching import batched
from erc_platform.features.spec import FeatureSpec
from erc_platform.features.tables import to_rows, to_table
from erc_platform.io.locations import BUCKET_THREADS, file_system, is_uri, reaching
from erc_platform.io.records import write_whole
from erc_platform.pretrained import weights

FORMAT_VERSION = 1
DESCRIPTION = "_feature.json"
INDEX = "_index.arrow"
# Arrow passes over names that begin with "_" or ".", and a *.parquet pattern over other endings.
CURRENT = "{}.parquet"
SUPERSEDED = "_{}.superseded"


class Store:
    def __init__(self, uri: str) -> None:
        uri = uri.removeprefix("file://")
        self.uri = uri.rstrip("/") if is_uri(uri) else str(Path(uri).expanduser().resolve())
        self.fs, self.root = file_system(self.uri)

    def __reduce__(self) -> tuple:
        """Each node opens it with its own credentials."""
        return Store, (self.uri,)

    @property
    def scratch(self) -> str:
        """For the checkpoints of unfinished runs, which every node must be able to reach."""
        return f"{self.root}/scratch"

    def clear_scratch(self, name: str) -> None:
        with suppress(OSError):
            self.fs.delete_dir(f"{self.scratch}/{name}")

    def folder(self, spec: FeatureSpec) -> str:
        return f"{self.root}/features/{spec.folder}"

    def check_writable(self) -> None:
        with self.probe():
            pass

    @contextmanager
    def probe(self) -> Iterator[str]:
        """The location of a new file, which only a node that sees this very store can find."""
        name = f".{uuid.uuid4().hex}"
        try:
            self.fs.create_dir(self.root)
            self.fs.open_output_stream(f"{self.root}/{name}").close()
        except OSError as error:
            raise UserError(f"The store {self.uri} cannot be written: {error}. Choose another with --store.") from error
        try:
            yield f"{self.uri}/{name}"
        finally:
            self.fs.delete_file(f"{self.root}/{name}")

    def exists(self, spec: FeatureSpec) -> bool:
        path = f"{self.folder(spec)}/{DESCRIPTION}"
        with reaching(self.uri):
            if self.fs.get_file_info(path).type != fs.FileType.File:
                return False
        with self.fs.open_input_stream(path) as file:
            check_format(json.loads(file.read())["format_version"], FORMAT_VERSION, path)
        return True

    def create(self, spec: FeatureSpec) -> None:
        if not self.exists(spec):
            self.fs.create_dir(self.folder(spec))
            description = {"format_version": FORMAT_VERSION, **spec.describe()}
            self._put(f"{self.folder(spec)}/{DESCRIPTION}", json.dumps(description, indent=2).encode())

    def missing(self, spec: FeatureSpec, dialogues: Sequence[Dialogue]) -> list[Dialogue]:
        """The dialogues that have no file for their present content."""
        if not self.exists(spec):
            return list(dialogues)
        names = self._names(spec)
        stems = map(spec.stem, dialogues)
        return [
            d for d, s in zip(dialogues, stems, strict=True) if not {CURRENT.format(s), SUPERSEDED.format(s)} & names
        ]

    def make_current(self, spec: FeatureSpec, dialogues: Sequence[Dialogue]) -> None:
        """Hide other versions of these dialogues, so that a reader of the folder sees each row once.

        They are renamed and not deleted: another job may be reading them, and an edit may be undone.
        """
        names = self._names(spec)
        wanted = {stem.partition(".")[0]: stem for stem in map(spec.stem, dialogues)}
        shown = [name.removesuffix(".parquet") for name in names if name.endswith(".parquet")]
        moves = [(CURRENT, SUPERSEDED, stem) for stem in shown if wanted.get(stem.partition(".")[0], stem) != stem]
        moves += [(SUPERSEDED, CURRENT, stem) for stem in wanted.values() if SUPERSEDED.format(stem) in names]
        for old, new, stem in moves:
            with suppress(FileNotFoundError):  # Another job moved it first.
                self.fs.move(f"{self.folder(spec)}/{old.format(stem)}", f"{self.folder(spec)}/{new.format(stem)}")

    def write(self, spec: FeatureSpec, dialogue: Dialogue, rows: Sequence[Row]) -> None:
        table = to_table(spec.extractor, dialogue, rows)
        table = table.replace_schema_metadata({METADATA_KEY: json.dumps({"format_version": FORMAT_VERSION})})
        pq.write_table(table, buffer := pa.BufferOutputStream(), use_dictionary=False, write_statistics=False)
        self._put(f"{self.folder(spec)}/{CURRENT.format(spec.stem(dialogue))}", buffer.getvalue())

    def read(self, spec: FeatureSpec, dialogue: Dialogue, columns: Sequence[str] | None = None) -> pa.Table:
        stem = spec.stem(dialogue)
        # Another job may rename the file between two tries.
        paths = [f"{self.folder(spec)}/{form.format(stem)}" for form in (CURRENT, SUPERSEDED, CURRENT)]
        for path in paths:
            try:
                with self.fs.open_input_file(path) as file:
                    return pq.ParquetFile(file).read(columns, use_threads=False)
            except FileNotFoundError:
                continue
            except pa.ArrowInvalid as error:
                raise UserError(
                    f"{path} is damaged ({error}). Delete it and rerun: only it is computed again."
                ) from error
        raise UserError(f"{paths[0]} is missing. Every node must see the store at the same path, or use an s3:// URI.")

    def read_each(
        self, spec: FeatureSpec, dialogues: Sequence[Dialogue], columns: Sequence[str] | None = None
    ) -> Iterator[pa.Table]:
        """In order. From a bucket, several are on their way at a time."""
        if not is_uri(self.uri):
            yield from (self.read(spec, dialogue, columns) for dialogue in dialogues)
            return
        with ThreadPoolExecutor(BUCKET_THREADS) as pool:
            for group in batched(dialogues, 4 * BUCKET_THREADS):
                yield from pool.map(lambda dialogue: self.read(spec, dialogue, columns), group)

    def read_rows(self, spec: FeatureSpec, dialogue: Dialogue) -> list[Row]:
        return to_rows(spec.extractor, self.read(spec, dialogue))

    def read_index(self, spec: FeatureSpec) -> pa.Buffer:
        with self.fs.open_input_stream(f"{self.folder(spec)}/{INDEX}") as file:
            return file.read_buffer()

    def put_index(self, spec: FeatureSpec, content: pa.Buffer) -> None:
        self._put(f"{self.folder(spec)}/{INDEX}", content)

    def weights(self, name: str) -> str | None:
        """The path or URI of these Weights, if they are there whole."""
        with reaching(self.uri):
            found = self.fs.get_file_info(f"{self.root}/weights/{name}/{weights.RECORD}").is_file
        return f"{self.uri}/weights/{name}" if found else None

    def put_weights(self, name: str, source: Path) -> str:
        """Never replaces published Weights. An object store cannot rename a folder, so there the record goes last."""
        if not self.weights(name):
            target = f"{self.root}/weights/{name}"
            staging = f"{self.scratch}/{uuid.uuid4().hex}" if isinstance(self.fs, fs.LocalFileSystem) else target
            self.fs.create_dir(f"{self.root}/weights")
            self.fs.create_dir(staging)
            for file in sorted(source.iterdir(), key=lambda file: file.name == weights.RECORD):
                fs.copy_files(str(file), f"{staging}/{file.name}", destination_filesystem=self.fs)
            if staging != target:
                try:
                    self.fs.move(staging, target)
                except OSError:
                    self.fs.delete_dir(staging)
                    if not self.weights(name):  # Else another job was first.
                        raise
        return f"{self.uri}/weights/{name}"

    def has_transcript(self, method: str, recording: str) -> bool:
        """Whether the recording with this digest has been transcribed so."""
        with reaching(self.uri):
            return bool(self.fs.get_file_info(self._transcript(method, recording)).size)

    def read_transcript(self, method: str, recording: str) -> tuple[bytes, str]:
        """Its content and its path."""
        with reaching(self.uri), self.fs.open_input_stream(path := self._transcript(method, recording)) as file:
            return file.read(), path

    def put_transcript(self, method: str, recording: str, content: bytes) -> None:
        self._put(self._transcript(method, recording), content)

    def _transcript(self, method: str, recording: str) -> str:
        return f"{self.root}/transcripts/{method}/{recording[:32]}.parquet"

    def _names(self, spec: FeatureSpec) -> set[str]:
        entries = self.fs.get_file_info(fs.FileSelector(self.folder(spec), allow_not_found=True))
        # A power cut can leave a renamed file empty.
        return {entry.base_name for entry in entries if entry.size}

    def _put(self, path: str, content: bytes | pa.Buffer) -> None:
        """The file appears whole or not at all."""
        if is_uri(self.uri):
            with reaching(self.uri), self.fs.open_output_stream(path) as file:
                file.write(content)
        else:
            write_whole(Path(path), content)
