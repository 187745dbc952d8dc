"""A segment's frames, as a player shows them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from erc_platform.io.media.opening import opened
from erc_platform.io.media.recording import TICK, Recording, Timed
from erc_platform.io.media.segment import Absent, Segment, Unreadable

if TYPE_CHECKING:
    from av import VideoFrame
    from av.video.reformatter import VideoReformatter

MOST_FRAMES_A_SECOND = 480
"""It ends a stream whose clock stands still."""
LUMA_FIRST = ("yuv420p", "yuvj420p", "yuv422p", "yuvj422p", "yuv444p", "yuvj444p", "nv12")
"""In these formats the first plane is a grey picture already."""
WIDEST_PIXEL = 8
"""A pixel aspect beyond it, either way, is a damaged header."""


def _converters() -> dict[str, VideoReformatter]:
    from av.video.reformatter import VideoReformatter

    return defaultdict(VideoReformatter)


@dataclass(frozen=True)
class Display:
    """How a track's stored pictures become the ones that are seen."""

    pixel_aspect: float
    matrix: np.ndarray
    """The display matrix's rotation and reflection: a stored point (x, y) is shown at (x, y) @ matrix."""
    region: tuple[float, ...] | None
    converters: dict[str, VideoReformatter] = field(default_factory=_converters)
    """By format. The frames of a clip share them, since each takes longer to set up than to use."""

    @classmethod
    def of(cls, track: Any, frame: VideoFrame, region: tuple[float, ...] | None) -> Display:
        aspect, tag = float(track.sample_aspect_ratio or 1), frame.side_data.get("DISPLAYMATRIX")
        matrix = np.eye(2) if tag is None else np.frombuffer(bytes(tag), np.int32).reshape(3, 3)[:2, :2].astype(float)
        return cls(aspect if 1 / WIDEST_PIXEL <= aspect <= WIDEST_PIXEL else 1.0, matrix, region)

    def show(self, frame: VideoFrame, format: str) -> np.ndarray:
        width = max(round(frame.width * self.pixel_aspect), 1)
        if format == "gray" and frame.format.name in LUMA_FIRST and width == frame.width:
            luma: Any = frame.planes[0]
            picture: np.ndarray = np.frombuffer(luma, np.uint8).reshape(-1, luma.line_size)[: luma.height, : luma.width]
        else:
            picture = self.converters[format].reformat(frame, width, format=format, threads=1).to_ndarray()
        (across, turned_down), (turned_across, down) = self.matrix
        if abs(turned_down) > abs(across):
            picture, across, down = picture.swapaxes(0, 1), turned_across, turned_down
        picture = picture[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]
        if self.region:
            left, top, right, bottom = (np.array(self.region) * (picture.shape[1::-1] * 2)).astype(int)
            picture = picture[top:bottom, left:right]
        return np.ascontiguousarray(picture)


@dataclass(frozen=True)
class Frame:
    number: int
    """Within the segment."""
    time: float
    """Seconds since the segment began."""
    span: float
    """The seconds of the whole segment, whatever part of it is read."""
    decoded: VideoFrame
    display: Display

    def picture(self, format: Literal["bgr24", "gray"] = "bgr24") -> np.ndarray:
        """Upright bytes with square pixels, [H, W, 3] or [H, W]."""
        return self.display.show(self.decoded, format)


def read_video(segment: Segment, max_seconds: float) -> Generator[Frame, None, None]:
    start, end = segment.bounds(max_seconds)
    with opened(segment) as recording:
        span = min(segment.bounds(np.inf)[1], recording.length) - start
        number, bad, display = 0, 0, None
        for time, frame in _shown(recording, start, end):
            if not frame:
                bad += 1
                continue
            display = display or Display.of(recording.track("video"), frame, segment.region)
            yield Frame(number, elapsed := max(time - start + TICK, TICK), max(span, elapsed), frame, display)
            if (number := number + 1) > MOST_FRAMES_A_SECOND * (end - start):
                break
        if bad > number or not (number or segment.start is not None):
            raise Unreadable("most of its frames do not decode" if number else "no frame decodes")
        if not number:
            raise Absent("no frame in the segment")


def _shown(recording: Recording, start: float, end: float) -> Iterator[Timed]:
    held = None
    for timed in recording.frames("video", start):
        if not timed.frame:
            if timed.time >= start or not start:
                yield timed
        elif timed.time < start - TICK:
            held = timed
        else:
            if held and timed.time > start + TICK:
                yield held
            if timed.time >= end - TICK:
                return
            held = None
            yield timed
    # The last frame stays on the screen for as long as any track goes on.
    if held and start < recording.reached - TICK:
        yield held
