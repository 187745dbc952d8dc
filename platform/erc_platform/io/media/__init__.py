"""Streaming decoders. A segment holds what a player shows and plays between its two times."""

from erc_platform.io.media.frames import Frame
from erc_platform.io.media.isolation import duration, isolating, layout, read_audio, read_video, rehearse, require_track
from erc_platform.io.media.kept_sound import keeping_sound
from erc_platform.io.media.recording import require_bytes
from erc_platform.io.media.segment import Absent, Harmful, Segment, Unreadable
from erc_platform.io.media.sound import SAMPLE_RATE

__all__ = [
    "SAMPLE_RATE",
    "Absent",
    "Frame",
    "Harmful",
    "Segment",
    "Unreadable",
    "duration",
    "isolating",
    "keeping_sound",
    "layout",
    "read_audio",
    "read_video",
    "rehearse",
    "require_bytes",
    "require_track",
]
