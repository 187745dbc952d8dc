"""Ends a request when its client stalls or leaves."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from erc_platform.serving.schema import Limits, Refusal


async def read_body(receive: Receive, limits: Limits) -> AsyncIterator[bytes]:
    """Yields a body in one or more chunks. It refuses a client that pauses for too long, or that sends too slowly."""
    seconds_left = limits.stall_seconds
    has_more = True
    while has_more:
        started = time.monotonic()
        try:
            async with asyncio.timeout(seconds_left):
                message = await receive()
        except TimeoutError:
            raise Refusal(
                408,
                f"The request paused for {limits.stall_seconds:g} seconds, or came at under "
                f"{limits.min_bytes_per_second:,} bytes a second. Send it again.",
            ) from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunk, has_more = message.get("body", b""), message.get("more_body", False)
        # Each chunk earns time by its size, so a trickle of single bytes runs out of time too.
        seconds_left += len(chunk) / limits.min_bytes_per_second - (time.monotonic() - started)
        seconds_left = min(seconds_left, limits.stall_seconds)
        yield chunk


async def run_while_connected(
    app: ASGIApp, scope: Scope, body: deque[bytes], receive: Receive, send: Send, stall_seconds: float
) -> None:
    """Runs the app on a body that has been read. It is cancelled if the client leaves, or stops reading the answer."""

    async def replay_body() -> Message:
        if not body:
            await asyncio.Future()  # All that is left to receive is the disconnection, which cancels this wait.
        chunk = body.popleft()
        return {"type": "http.request", "body": chunk, "more_body": bool(body)}

    async def send_in_time(message: Message) -> None:
        try:
            async with asyncio.timeout(stall_seconds):
                await send(message)
        except TimeoutError:
            raise ClientDisconnect from None

    work = asyncio.ensure_future(app(scope, replay_body, send_in_time))
    disconnection = asyncio.ensure_future(receive())
    try:
        await asyncio.wait([work, disconnection], return_when=asyncio.FIRST_COMPLETED)
    finally:
        disconnection.cancel()
        work.cancel()
    await asyncio.wait([work])
    if not work.cancelled():
        work.result()
