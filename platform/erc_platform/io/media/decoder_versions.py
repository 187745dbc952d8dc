"""Evens out the differences between PyAV's versions, so that a file gives the same samples in all of them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from av import Packet

END_PADDING = slice(4, 8)
"""In FFmpeg's `skip_samples` side data, the bytes that count the samples to drop from a packet's end."""


def tag_options() -> dict[str, Any]:
    """Returns the arguments with which `av.open` accepts tags that are not UTF-8. From version 19 on it always does."""
    import av

    return {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}


def keep_end_padding(packet: Packet) -> None:
    """Makes the decoder return all the samples of an MP4 track's last packet.

    An encoder pads that packet to full length. FFmpeg 9, in PyAV 19, cuts the padding off, and FFmpeg 8 does not.
    Stored features were computed with it, and it lasts a few hundredths of a second at most.
    """
    if not packet.has_sidedata("skip_samples"):
        return
    side_data = packet.get_sidedata("skip_samples")
    counts = bytearray(side_data)
    counts[END_PADDING] = bytes(4)
    side_data.update(bytes(counts))
    packet.set_sidedata(side_data)
