"""Puts packets on the time line that a player shows, where the file's own timestamps do not."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from av import Packet

BACKWARD_JUMP, FORWARD_JUMP = 0.5, 10.0
"""Seconds. As in FFmpeg, a larger step is the seam between two joined files, and not a gap."""

Clock = Callable[["Packet"], None]
"""Corrects each packet's timestamps in place, in the order in which they are read."""
Seams = Mapping[int, Sequence[tuple[int, float]]]
"""By track: the byte at which each later part begins, and the seconds that are added to its timestamps."""


def packet_time(packet: Packet) -> float | None:
    """In the file's own seconds."""
    ticks = packet.dts if packet.pts is None else packet.pts
    return None if ticks is None else ticks * float(packet.time_base)


def packet_length(packet: Packet) -> float:
    return (packet.duration or 0) * float(packet.time_base)


def _shift(packet: Packet, seconds: float) -> None:
    if seconds:
        ticks = round(seconds / packet.time_base)
        packet.pts, packet.dts = (None if stamp is None else stamp + ticks for stamp in (packet.pts, packet.dts))


class Splicer:
    """For a pass from the start. MPEG and Ogg files can be joined, and their timestamps then start again."""

    def __init__(self, forward_jump: float = FORWARD_JUMP) -> None:
        self._forward_jump = forward_jump
        self.seams: dict[int, list[tuple[int, float]]] = defaultdict(list)
        self._offsets: dict[int, float] = defaultdict(float)
        self._newest_offset = 0.0
        self._ends: dict[int, float] = {}

    def __call__(self, packet: Packet) -> None:
        track = packet.stream_index
        if packet.dts is not None:
            own = packet.dts * float(packet.time_base)
            if not self._follows(track, own + self._offsets[track]):
                # The first track to cross a seam sets the offset, which keeps the others in step with it.
                if not self._follows(track, own + self._newest_offset):
                    self._newest_offset = max(self._ends.values()) - own
                self._offsets[track] = self._newest_offset
                self.seams[track].append((packet.pos or 0, self._newest_offset))
            self._ends[track] = own + self._offsets[track] + packet_length(packet)
        _shift(packet, self._offsets[track])

    def _follows(self, track: int, time: float) -> bool:
        latest = max(self._ends.values(), default=time)
        return self._ends.get(track, time) - BACKWARD_JUMP <= time <= latest + self._forward_jump


def spliced(seams: Seams, byte: int) -> Clock:
    """For a pass from this byte, with the seams that a `Splicer` found."""
    places = defaultdict[int, int](lambda: byte)

    def place(packet: Packet) -> None:
        track = packet.stream_index
        places[track] = packet.pos or places[track]
        if passed := bisect_right(own := seams.get(track, ()), places[track], key=itemgetter(0)):
            _shift(packet, own[passed - 1][1])

    return place


def counted(seconds: float) -> Clock:
    """For a pass from this time, in a track that has no timestamps: each packet follows the one before."""
    ticks = 0

    def place(packet: Packet) -> None:
        nonlocal ticks
        packet.pts = packet.dts = round(seconds / packet.time_base) + ticks
        ticks += packet.duration or 0

    return place
