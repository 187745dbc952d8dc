"""Streaming decoders. A segment holds what a player shows and plays between its two times."""

from erc_platform.io.media.frames import Frame, read_video
from erc_platform.io.media.opening import duration, require_track
from erc_platform.io.media.recording import require_bytes
from erc_platform.io.media.segment import Absent, Segment, Unreadable
from erc_platform.io.media.sound import SAMPLE_RATE, read_audio

__all__ = [
    "SAMPLE_RATE",
    "Absent",
    "Frame",
    "Segment",
    "Unreadable",
    "duration",
    "read_audio",
    "read_video",
    "require_bytes",
    "require_track",
]
