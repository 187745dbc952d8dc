"""What a request may hold, and the limits on it. No field names a path or a URL."""

from __future__ import annotations

import math
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Annotated, Any, Protocol

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

Row = dict[str, Any]
Event = dict[str, Any]
"""`{"stage", "share"}` while a recording is worked on, and at last `{"utterances", "page"}`."""


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)
        self.status, self.message = status, message


@dataclass(frozen=True)
class Limits:
    megabytes: int = 200
    minutes: int = 120
    queue: int = 256
    """Text requests, waiting or being answered."""
    recordings: int = 4
    json_bytes: int = 1_000_000
    utterances: int = 1000
    stall_seconds: float = 30
    """How long a client may go without sending any of its request, or without reading any of the answer."""
    min_bytes_per_second: int = 10_000


def _number_as_name(speaker: object) -> object:
    """Lets a finite number serve as a speaker's id."""
    is_number = type(speaker) is int or (type(speaker) is float and math.isfinite(speaker))
    return str(speaker) if is_number else speaker


class Utterance(BaseModel):
    model_config = ConfigDict(extra="forbid")

    speaker: Annotated[
        str | None, BeforeValidator(_number_as_name), Field(description="Any name or id. It tells the speakers apart.")
    ] = None
    text: Annotated[str, Field(description="What was said.")]


class Conversation(BaseModel):
    model_config = ConfigDict(extra="forbid")

    utterances: Annotated[list[Utterance], Field(min_length=1, description="One conversation's turns, in order.")]


class RecordingOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    language: Annotated[str | None, Field(max_length=16, description="Such as en. By default it is detected.")] = None
    speakers: Annotated[int | None, Field(ge=1, le=100, description="How many. By default they are counted.")] = None


@dataclass(frozen=True)
class Upload:
    name: str
    """It is only ever shown."""
    content: bytes
    options: RecordingOptions


class Backend(Protocol):
    is_ready: bool
    """Whether the models have been loaded. From then on, a request waits for a replica if none is alive."""

    def has_live_replica(self) -> bool:
        """Says whether a request could be worked on now."""

    async def label_text(self, utterances: list[Row]) -> list[Row]:
        """Raises `Refusal`."""

    def label_recording(self, upload: Upload) -> AsyncGenerator[Event, None]:
        """Raises `Refusal`."""
