"""An open media file: its tracks, its length, and the decoded frames from any time on."""

from __future__ import annotations

import io
import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain
from operator import itemgetter
from typing import Any, Literal, NamedTuple

import numpy as np

from erc_platform.errors import UserError
from erc_platform.io.locations import Remote, is_uri, located, reaching
from erc_platform.io.media.clock import Clock, Seams, Splicer, counted, packet_length, packet_time, spliced
from erc_platform.io.media.decoder_versions import keep_end_padding, tag_options
from erc_platform.io.media.segment import Absent, Unreadable
from erc_platform.io.watchdog import decoding

READ_BYTES = 1 << 20
"""Most clips are then one request to a bucket."""
KEPT_SCANS = 64
MPEG_STREAMS = ("mpegts", "mpeg")
STATED_LENGTH = ("mov", "matroska", "wav", "w64", "aiff", "caf", "flac", "asf", "flv", "mxf")
"""For other formats FFmpeg may guess the length from the bit rate, or give that of one joined part."""
LATE_ORIGIN = 0.1
KEY_FRAME_SPACING = 0.5
"""The fewest seconds between two key frames that a scan notes."""
SETTLING = {"audio": 1.0, "video": 0.0}
"""Seconds decoded ahead of a segment. Sound decoders need earlier packets, whose first timestamps may be wrong."""
TICK = 1e-6


class Timed(NamedTuple):
    time: float
    """On the player's time line."""
    frame: Any
    """None for a packet that does not decode."""


@dataclass
class Scan:
    """What one pass over all of a file's packets finds."""

    length: float
    key_frames: dict[int, list[tuple[float, int]]]
    """By track: the time and the byte."""
    seams: Seams


class Recording:
    def __init__(self, path: str, digest: str = "", formats: str | None = None) -> None:
        self._allowed = {"format_whitelist": formats} if formats else {}
        self.path, self.digest, self._resources = path, digest, ExitStack()
        self._open()
        self.origin = (self._container.start_time or 0) / 1e6
        # FFmpeg's seeks land anywhere in an MPEG stream, and go by a rounded bit rate in a compressed WAV file.
        compressed = any(not (t.codec_context and t.name.startswith("pcm_")) for t in self._container.streams.audio)
        self._seeks_by_scan = self._format in MPEG_STREAMS or (self._format == "wav" and compressed)
        self._first_rate = next(
            (t.codec_context.sample_rate for t in self._container.streams.audio if t.codec_context), None
        )
        self.reached = 0.0
        """The end of the latest packet that was read, in any track: the recording lasts at least so long."""
        self._last_packets: dict[int, float] = {}
        """By track, its last packet's time, once the file's end has been read."""

    def _open(self) -> None:
        import av

        self.close()
        with reaching(self.path), decoding():
            source = self._resources.enter_context(Remote(self.path).open()) if is_uri(self.path) else self.path
            self._container: Any = av.open(
                source, "r", buffer_size=READ_BYTES, container_options=self._allowed, **tag_options()
            )
            self._resources.enter_context(self._container)
        self._at_start, self._format = True, self._container.format.name.partition(",")[0]
        self._clock: Clock | None = Splicer() if self._format in MPEG_STREAMS else None
        if self._format == "ogg":
            self._clock = Splicer(forward_jump=math.inf)
        if not self._container.streams:
            raise Unreadable("no track can be read")

    def close(self) -> None:
        self._resources.close()

    def track(self, medium: Literal["audio", "video"]) -> Any:
        """The one that a player takes: the default track, or else the first."""
        from av.stream import Disposition

        # A sound file's cover picture is a video track of one frame.
        tracks = [t for t in getattr(self._container.streams, medium) if not t.disposition & Disposition.attached_pic]
        if not tracks:
            raise Absent("no sound track" if medium == "audio" else "no video track")
        if not (tracks := [track for track in tracks if track.codec_context]):
            raise Unreadable("FFmpeg has no decoder for it")
        return next((track for track in tracks if track.disposition & Disposition.default), tracks[0])

    @cached_property
    def length(self) -> float:
        """Seconds, from the header if that states them."""
        header = (self._container.duration or 0) / 1e6
        # Matroska states no track's length, so one that has it was given FFmpeg's guess.
        guessed = self._format == "matroska" and any(track.duration for track in self._container.streams.audio)
        # Some formats count the length from zero, and others from their first timestamp.
        stated = self._format in STATED_LENGTH and header > 0 and self.origin < LATE_ORIGIN and not guessed
        return header if stated else self._scan.length

    @cached_property
    def _scan(self) -> Scan:
        return (_scanned if self.digest else _scanned.__wrapped__)(self.path, self.digest)

    def scan(self) -> Scan:
        key_frames = defaultdict[int, list[tuple[float, int]]](list)
        for time, packet in self._packets():
            if self._seeks_by_scan and packet.is_keyframe and packet.pos:
                noted = key_frames[packet.stream_index]
                if not noted or time >= noted[-1][0] + KEY_FRAME_SPACING:
                    noted.append((time, packet.pos))
        return Scan(self.reached, key_frames, self._clock.seams if isinstance(self._clock, Splicer) else {})

    def frames(self, medium: Literal["audio", "video"], start: float) -> Iterator[Timed]:
        """The track's frames to its end, from one that is no later than `start` unless the track begins after it."""
        track, lead = self.track(medium), SETTLING[medium]
        begins = self._seconds(track, track.start_time) or 0.0
        # A seek may land late, so each is checked. Joined Ogg files cannot be sought in at all.
        while (target := max(start, begins) - lead) > begins and not (self._format == "ogg" and self._scan.seams):
            if self._seek(track, target):
                frames = self._decoded(track, target)
                first = next((timed for timed in frames if timed.frame), None)
                if first and self._format == "aac" and first.frame.sample_rate != self._first_rate:
                    break  # Its timestamps are counted at the first sample rate.
                if first and first.time <= start - SETTLING[medium] / 2 + TICK:
                    return chain([first], frames)
            lead = 2 * lead + 1
        if not self._at_start:  # A seek to the start would lose the encoder's delay, or the first packets.
            self._open()
        return self._decoded(self.track(medium), None)

    def _seconds(self, track: Any, ticks: int | None) -> float | None:
        return None if ticks is None else ticks * float(track.time_base) - self.origin

    def _seek(self, track: Any, time: float) -> bool:
        import av

        if self._seeks_by_scan:
            key_frames = self._scan.key_frames[track.index]
            if not (place := bisect_right(key_frames, time + TICK, key=itemgetter(0))):
                return False
            time, byte = key_frames[place - 1]
            self._clock = counted(self.origin + time) if self._format == "wav" else spliced(self._scan.seams, byte)
            where = {"offset": byte, "unsupported_byte_offset": True}
        elif track.type == "video":
            where = {"offset": math.floor((self.origin + time + TICK) / track.time_base), "stream": track}
        else:  # Matroska's index covers the video alone.
            where = {"offset": math.floor((self.origin + time) * 1e6)}
        self._at_start, self._clock = False, self._clock if self._seeks_by_scan else None
        try:
            with decoding():
                self._container.seek(**where)
        except av.FFmpegError:
            return False
        return True

    def _packets(self) -> Iterator[tuple[float, Any]]:
        """Of all sound and video tracks, with their times. As in a player, the file ends where it cannot be parsed."""
        import av

        streams = self._container.streams
        packets = self._container.demux(*streams.audio, *streams.video)
        latest: dict[int, float] = {}
        # A packet with no timestamp follows the one before, which after a seek is not known.
        ends = {track.index: 0.0 if self._at_start else math.inf for track in streams}
        self._at_start = False
        while True:
            try:
                with decoding():
                    packet = next(packets, None)
            except av.FFmpegError as error:
                rule_out_the_machine(self.path, error)
                packet = None
            if packet is None:
                self._last_packets |= latest
                return
            if packet.size:
                if self._clock:
                    self._clock(packet)
                index, time = packet.stream_index, packet_time(packet)
                latest[index] = time = ends[index] if time is None else time - self.origin
                ends[index] = time + packet_length(packet)
                if time < math.inf:
                    self.reached = max(self.reached, ends[index])
                yield time, packet

    def _decoded(self, track: Any, target: float | None) -> Iterator[Timed]:
        """From the present place, which is the file's start or else where a seek to `target` landed."""
        import av

        index, seeked = track.index, target is not None
        decoder = _new_decoder(track) if seeked and track.type == "audio" else track.codec_context
        usual = 1 / float(track.guessed_rate or 25) if track.type == "video" else 0.0
        expected: float | None = None

        def packets() -> Iterator[tuple[float, Any]]:
            started, last = not seeked, self._last_packets.get(index) if track.type == "video" else None
            for time, packet in self._packets():
                if packet.stream_index == index:
                    early = track.type == "audio" and time + packet_length(packet) < (target or 0)
                    if track.type == "audio" and self._format == "mov":
                        keep_end_padding(packet)
                    if started := started or (packet.is_keyframe and not early):
                        yield time, packet
                    if time == last:
                        break
            yield expected or 0.0, None

        for time, packet in packets():
            try:
                with decoding():
                    frames = decoder.decode(packet)
            except av.FFmpegError as error:
                if isinstance(error, MemoryError):
                    rule_out_the_machine(self.path, error)
                frames = []
                if packet is not None:
                    yield Timed(time, None)
            for frame in frames:
                recounted = self._format == "aac" and frame.sample_rate != self._first_rate
                stamped = None if recounted else self._seconds(track, frame.best_effort_timestamp)
                shown = stamped if stamped is not None else time if expected is None else expected
                expected = shown + (usual or frame.samples / frame.sample_rate)
                yield Timed(shown, frame)


def _new_decoder(track: Any) -> Any:
    """AAC and Opus keep their noise generator's state across a seek, so a segment would depend on the one before."""
    import av

    with av.open(io.BytesIO(), "w", format="null") as holder:
        return holder.add_stream_from_template(track, opaque=True).codec_context


@lru_cache(KEPT_SCANS)
def _scanned(path: str, digest: str) -> Scan:
    with closing(Recording(path, digest)) as recording:
        return recording.scan()


def rule_out_the_machine(path: str, error: Exception) -> None:
    """Only what the bytes cause may be stored as a status, but FFmpeg reports some damage as a system error.

    So the machine is asked directly: for FFmpeg's largest allocation, and for the file's bytes.
    """
    if isinstance(error, MemoryError):
        np.empty(1 << 31, np.uint8)
    require_bytes(path)


def require_bytes(path: str) -> None:
    try:
        with located(path).open("rb") as file:
            while file.read(READ_BYTES):
                pass
    except OSError as error:
        raise UserError(f"{path} cannot be read ({error.strerror or error}). Every node must see the data.") from error
