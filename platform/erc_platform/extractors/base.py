"""What an extractor is. It knows nothing of Ray, the store, labels or splits.

An extractor's module imports heavy libraries inside `load`, so that a recipe is checked without them.
"""

from __future__ import annotations

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, Literal, Self, TypeVar, overload

import pyarrow as pa
from pydantic import BaseModel, ConfigDict, PositiveInt, StringConstraints, model_validator

from erc_platform.corpora.manifest import MEDIA
from erc_platform.extractors.inference.runtime import Precision, Runtime
from erc_platform.io.fingerprints import hashed_settings
from erc_platform.io.media import Absent, Segment, Unreadable

Status = Literal["ok", "absent", "unreadable"]
ModelName = Annotated[str, StringConstraints(min_length=1)]

VECTOR = pa.list_(pa.float32())
SEQUENCE = pa.list_(VECTOR)

LOOKAHEAD = 4
"""How many turns each reader thread may read ahead of the network."""

T = TypeVar("T")


@dataclass(frozen=True)
class Row:
    columns: Mapping[str, Any] = field(default_factory=dict)
    status: Status = "ok"
    reason: str | None = None
    """Why it is not `ok`, or where the input of a row that is `ok` was cut."""


@dataclass(frozen=True)
class Input(Generic[T]):
    """What was read of a turn, with the reason if that is not all of it."""

    item: T
    cut: str | None = None


@dataclass(frozen=True)
class Turn:
    """An utterance as an extractor sees it. Only the fields that it `reads` are filled, as only those are hashed."""

    speaker: str = ""
    text: str = ""
    audio: Segment | None = None
    video: Segment | None = None
    upstream: Row = field(default_factory=Row)
    dialogue_id: str = ""
    utterance_id: str = ""

    def segment(self, medium: Literal["audio", "video"]) -> Segment:
        if (segment := getattr(self, medium)) is None:
            raise Absent("no file")
        return segment

    def words(self) -> str:
        if not self.text.strip():
            raise Absent("no text")
        return self.text


Dialogues = Sequence[Sequence[Turn]]
Extract = Callable[[Dialogues], list[Row]]
"""Returns one row per turn, dialogue after dialogue."""


class Extractor(BaseModel):
    """The settings of a feature, which load into the function that computes it.

    A subclass gives `kind` a default, declares what it `reads`, adds its own settings as fields, and implements `load`.
    A field named `model` is found or downloaded first, and `load` gets its path as `runtime.models["model"]`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", validate_default=True, allow_inf_nan=False)

    kind: str
    stored_version: PositiveInt | None = None
    """An earlier version, whose rows the store holds already. They are used as they are, and none is computed."""

    version: ClassVar[int] = 1
    """Raise it whenever the same settings would give other rows."""
    former_values: ClassVar[Mapping[str, Any]] = {}
    """For a later setting that `settled` fills in: the value that gives the rows from before it was added."""
    reads: ClassVar[tuple[str, ...]] = ()
    """The fields of `Turn` that it takes from the manifest."""
    masks_silence: ClassVar[bool] = False
    """Whether it marks digital silence as `absent` by itself. If not, prediction checks the sound for it."""
    upstream_kinds: ClassVar[tuple[str, ...]] = ()
    """The kinds that its `input` field may name."""
    pretrained: ClassVar[tuple[str, ...]] = ("model",)
    """The fields that name pretrained models."""
    columns: ClassVar[Mapping[str, pa.DataType]] = {"values": VECTOR}
    uses_gpu: ClassVar[bool] = True
    uses_bf16: ClassVar[bool] = True
    batch_sizes: ClassVar[tuple[int, int]] = (16, 128)
    """The batch size on a CPU, and the largest batch size on a GPU."""
    gpu_item_bytes: ClassVar[float] = 30e6
    """The GPU memory that each item of a batch takes: a quarter more than the default model's tensors in fp32."""
    shard_rows: ClassVar[int] = 32
    """How many utterances a CPU actor takes at a time. A crash loses only that much work."""

    @model_validator(mode="after")
    def _version_exists(self) -> Self:
        if self.rows_version > self.version:
            raise ValueError(f"stored_version is {self.stored_version}, and the latest version is {self.version}")
        return self

    @property
    def rows_version(self) -> int:
        return self.stored_version or self.version

    @property
    def upstream(self) -> str | None:
        """The name of the feature that it reads."""
        return getattr(self, "input", None)

    @property
    def decodes(self) -> tuple[str, ...]:
        """The tracks that it decodes, "audio" or "video", all from the first one's file."""
        return tuple(name for name in self.reads if name in MEDIA)

    def settled(self, models: Mapping[str, Path], source: Extractor | None = None) -> Self:
        """A copy with the settings filled in that depend on its models, or on the extractor that it reads."""
        return self

    def precisions(self, models: Mapping[str, Path]) -> tuple[Precision, ...]:
        """Those that it can be computed in with these models, from exact to roughest."""
        return ("fp32", "bf16") if self.uses_bf16 else ("fp32",)

    def fingerprinted(self) -> dict[str, Any]:
        """The settings that its fingerprint covers."""
        as_before = [name for name, value in self.former_values.items() if getattr(self, name) == value]
        return hashed_settings(self, exclude={"kind", "stored_version", "input", *self.pretrained, *as_before})

    def as_fingerprinted(self, settings: Mapping[str, Any]) -> Self:
        """With the settings that a run was trained on, whatever the defaults have become since."""
        return self.model_validate({**dict(self), **self.former_values, **settings, "stored_version": None})

    def models(self) -> dict[str, str]:
        return {name: value for name in self.pretrained if (value := getattr(self, name, None)) is not None}

    def files(self) -> list[str]:
        """Other files that it opens, which every node must be able to see."""
        return []

    @abstractmethod
    def load(self, runtime: Runtime) -> Extract:
        """Runs once in each worker. Returns a function from dialogues to a `Row` for each turn; see `per_turn`."""


ComputeColumns = Callable[[Iterator[T]], Iterable[Mapping[str, Any]]]


@overload
def per_turn(read: Callable[[Turn], Input[T]], compute: ComputeColumns[T], readers: int = 1) -> Extract: ...
@overload
def per_turn(read: Callable[[Turn], T], compute: ComputeColumns[T], readers: int = 1) -> Extract: ...
def per_turn(read: Callable[[Turn], Any], compute: ComputeColumns[T], readers: int = 1) -> Extract:
    """The usual extractor: `read` each turn, and `compute` columns for those that could be read, in order.

    `compute` pulls its inputs as it needs them, so only a few are in memory. Several `readers` run ahead of it.
    """
    # The same threads serve every call, because torch keeps cuDNN's plans for each thread.
    pool = ThreadPoolExecutor(readers)

    def attempt(turn: Turn) -> tuple[Row, T | None]:
        if turn.upstream.status != "ok":
            return Row(status=turn.upstream.status, reason=turn.upstream.reason), None
        try:
            found = item if isinstance(item := read(turn), Input) else Input(item)
        except (Absent, Unreadable) as error:
            return Row(status="absent" if isinstance(error, Absent) else "unreadable", reason=str(error)), None
        return Row(reason=found.cut or turn.upstream.reason), found.item

    def extract(dialogues: Dialogues) -> list[Row]:
        rows: list[Row] = []

        def readable() -> Iterator[T]:
            for row, item in _ahead(attempt, [turn for dialogue in dialogues for turn in dialogue], pool, readers):
                rows.append(row)
                if item is not None:
                    yield item

        results = iter(list(compute(readable())))
        return [Row(next(results), reason=row.reason) if row.status == "ok" else row for row in rows]

    return extract


def _ahead(work: Callable[[Turn], T], turns: Sequence[Turn], pool: ThreadPoolExecutor, threads: int) -> Iterator[T]:
    if threads == 1:
        yield from map(work, turns)
        return
    started: deque[Future[T]] = deque()
    try:
        for turn in turns:
            started.append(pool.submit(work, turn))
            if len(started) > LOOKAHEAD * threads:
                yield started.popleft().result()
        yield from (future.result() for future in started)
    finally:  # After a failure, none may still hold GPU memory when the batch is tried again.
        wait([future for future in started if not future.cancel()])
