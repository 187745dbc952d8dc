"""Streaming decoders for sound and frames."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain, groupby
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import numpy as np

from erc_platform.errors import UserError
from erc_platform.locations import Remote, is_uri, located, reaching
from erc_platform.watchdog import decoding

if TYPE_CHECKING:
    from av import AudioFrame, VideoFrame
    from av.container import InputContainer
    from av.video.reformatter import VideoReformatter

SAMPLE_RATE = 16_000
READ_BYTES = 1 << 20
"""Most clips are then one request to a bucket."""
MOST_FRAMES_A_SECOND = 480
"""It ends a stream whose clock stands still."""
LUMA_FIRST = ("yuv420p", "yuvj420p", "yuv422p", "yuvj422p", "yuv444p", "yuvj444p", "nv12")
"""In these formats the first plane is a grey picture already."""
T = TypeVar("T")


@dataclass(frozen=True)
class Segment:
    """A media file, or the part of it between two times in seconds."""

    path: str
    digest: str
    start: float | None = None
    end: float | None = None
    region: tuple[float, ...] | None = None
    """Left, top, right and bottom of the picture's useful part, as fractions."""


class Absent(Exception):
    """There is nothing to read: no file, no such stream, no face."""


class Unreadable(Exception):
    """The file is there, and its bytes do not decode."""


@contextmanager
def _opened(path: str) -> Iterator[InputContainer]:
    import av

    try:
        with ExitStack() as stack:
            with reaching(path), decoding():
                source = stack.enter_context(Remote(path).open()) if is_uri(path) else path
                container = stack.enter_context(av.open(source, "r", buffer_size=READ_BYTES, metadata_errors="ignore"))
            if not container.streams:
                raise Unreadable("no track can be read")
            yield container
    except av.FFmpegError as error:
        # Only what the bytes cause may be stored as a status, but FFmpeg reports some damage as a system error.
        # So the machine is asked directly: for FFmpeg's largest allocation, and for the file's bytes.
        if isinstance(error, MemoryError):
            np.empty(1 << 31, np.uint8)
        require_bytes(path)
        raise Unreadable(error.strerror) from error


def require_bytes(path: str) -> None:
    try:
        with located(path).open("rb") as file:
            while file.read(READ_BYTES):
                pass
    except OSError as error:
        raise UserError(f"{path} cannot be read ({error.strerror or error}). Every node must see the data.") from error


def _watched(frames: Iterator[T]) -> Iterator[T]:
    while True:
        with decoding():
            frame = next(frames, None)
        if frame is None:
            return
        yield frame


def duration(path: str) -> float:
    """Seconds, from the file's header."""
    with _opened(path) as container:
        return (container.duration or 0) / 1e6


def _seek(container: InputContainer, segment: Segment, max_seconds: float) -> tuple[float, float, float]:
    """Go to a key frame before the segment. Returns the file's first time, and the segment's start and length."""
    origin = (container.start_time or 0) / 1e6
    start = segment.start or 0.0
    if start:
        # Sound decoders need earlier packets to settle.
        with decoding():
            container.seek(int((origin + max(start - 0.5, 0)) * 1e6))
    return origin, start, min(max_seconds, math.inf if segment.end is None else segment.end - start)


def read_audio(segment: Segment, max_seconds: float) -> np.ndarray:
    """Mono float32 samples at 16 kHz, as `ffmpeg -ac 1 -ar 16000` gives them."""
    chunks: list[np.ndarray] = []
    with _opened(segment.path) as container:
        if not container.streams.audio:
            raise Absent("no sound track")
        origin, start, length = _seek(container, segment, max_seconds)
        skip, wanted, count = 0, round(length * SAMPLE_RATE), 0
        for frame in _watched(_downmixed(container.decode(audio=0))):
            if start and not chunks:
                skip = max(round((origin + start - (frame.time or 0)) * SAMPLE_RATE), 0)
            chunks.append(frame.to_ndarray()[0])
            if (count := count + frame.samples) >= skip + wanted:
                break
    if count <= skip or wanted <= 0:
        raise Absent("no sound in the segment") if chunks or start else Unreadable("no sound decodes")
    return np.concatenate(chunks)[skip : skip + wanted].astype(np.float32) / 32768


def _downmixed(frames: Iterator[AudioFrame]) -> Iterator[AudioFrame]:
    import av

    # A track may change its layout midway, and a resampler takes only one.
    for _, run in groupby(frames, key=lambda frame: (frame.format.name, frame.layout.name, frame.sample_rate)):
        # FFmpeg scales a downmix against clipping only for integer output. In floats, 5.1 is 3.4 times louder.
        resampler = av.AudioResampler(format="s16", layout="mono", rate=SAMPLE_RATE)
        for frame in chain(run, [None]):
            yield from resampler.resample(frame)


@dataclass(frozen=True)
class Frame:
    number: int
    """Within the segment."""
    time: float
    """Seconds since the segment began."""
    decoded: VideoFrame
    region: tuple[float, ...] | None
    converters: dict[str, VideoReformatter]
    """By format. The frames of a clip share them, since each takes longer to set up than to use."""

    def picture(self, format: Literal["bgr24", "gray"] = "bgr24") -> np.ndarray:
        """Upright bytes, [H, W, 3] or [H, W]."""
        if format == "gray" and self.decoded.format.name in LUMA_FIRST:
            luma: Any = self.decoded.planes[0]
            picture: np.ndarray = np.frombuffer(luma, np.uint8).reshape(-1, luma.line_size)[: luma.height, : luma.width]
        else:
            picture = self.converters[format].reformat(self.decoded, format=format, threads=1).to_ndarray()
        picture = np.rot90(picture, round(self.decoded.rotation / 90))
        if self.region:
            left, top, right, bottom = (np.array(self.region) * (picture.shape[1::-1] * 2)).astype(int)
            picture = picture[top:bottom, left:right]
        return np.ascontiguousarray(picture)


def read_video(segment: Segment, max_seconds: float) -> Generator[Frame, None, None]:
    from av.stream import Disposition
    from av.video.reformatter import VideoReformatter

    with _opened(segment.path) as container:
        # A sound file's cover picture is a video track of one frame.
        tracks = [t for t in container.streams.video if not t.disposition & Disposition.attached_pic]
        if not tracks:
            raise Absent("no video track")
        origin, start, length = _seek(container, segment, max_seconds)
        number, converters = 0, defaultdict[str, VideoReformatter](VideoReformatter)
        for frame in _watched(container.decode(tracks[0])):
            elapsed = (frame.time or 0.0) - origin - start + 1e-6
            if elapsed >= length or number > MOST_FRAMES_A_SECOND * length:
                break
            if not start or elapsed >= 0:
                yield Frame(number, elapsed, frame, segment.region, converters)
                number += 1
        if not number:
            raise Absent("no frame in the segment") if start else Unreadable("no frame decodes")
