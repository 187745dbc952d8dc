"""What a request may hold, and the limits on it. No field names a path or a URL."""

from __future__ import annotations

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated, Any, Protocol

from pydantic import BaseModel, ConfigDict, Field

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


class Utterance(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    speaker: Annotated[str | None, Field(description="Any name or id. It tells the speakers apart.")] = None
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

    async def label_text(self, utterances: list[Row]) -> list[Row]:
        """Raises `Refusal`."""

    def label_recording(self, upload: Upload) -> AsyncIterator[Event]:
        """Raises `Refusal`."""
