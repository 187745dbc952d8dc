"""What every request passes first: the token or the loopback rule, the size of its body, and the queue."""

from __future__ import annotations

import hmac
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from erc_platform.serving.connection import read_body, run_while_connected
from erc_platform.serving.schema import Limits, Refusal

FORM_BYTES = 10_000
"""What a form adds to its file."""
PROXY_HEADERS = ("forwarded", "via", "x-forwarded-", "x-real-ip", "x-original-", "cf-connecting-ip", "true-client-ip")
"""How the names of the headers that proxies add begin."""
REFUSAL_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 503: {"Retry-After": "5"}}


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host.lower() == "localhost"


def is_upload(headers: Headers) -> bool:
    return headers.get("content-type", "").lower().startswith(("multipart/", "audio/", "video/", "application/octet"))


def is_forwarded(scope: Scope) -> bool:
    """Says whether a request shows that it came through a proxy.

    nginx's plain `proxy_pass` adds no header and rewrites `Host`. But it speaks HTTP/1.0, which browsers do not.
    """
    return scope["http_version"] == "1.0" or any(name.startswith(PROXY_HEADERS) for name in Headers(scope=scope))


def refused(refusal: Refusal) -> Response:
    return JSONResponse({"detail": refusal.message}, refusal.status, REFUSAL_HEADERS.get(refusal.status))


class RequestQueue:
    """Bounds the number and the memory of the requests of one kind.

    A request takes a place only when all of its body has come. Until then it counts by the bytes that it has sent, so
    one that stalls keeps nobody waiting.
    """

    def __init__(self, places: int, max_bytes: int, size_limit: str) -> None:
        self.places, self.max_bytes, self.size_limit = places, max_bytes, size_limit
        self.places_taken = 0
        self.bytes_held = 0

    def require_size(self, size: int) -> None:
        if size > self.max_bytes:
            raise Refusal(413, f"The request is larger than the limit of {self.size_limit}.")

    def require_room(self) -> None:
        if self.places_taken >= self.places:
            raise Refusal(503, f"{self.places_taken} requests like this one are waiting already. Try again soon.")
        if self.bytes_held > self.places * self.max_bytes:
            raise Refusal(503, "Too many large requests are arriving at once. Try again soon.")

    @asynccontextmanager
    async def admitted(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[deque[bytes]]:
        """Collects a request's body, and holds a place for the request until the block ends."""
        body: deque[bytes] = deque()
        size, has_place = 0, False
        try:
            self.require_room()
            async for chunk in chunks:
                body.append(chunk)
                size += len(chunk)
                self.bytes_held += len(chunk)
                self.require_size(size)
                self.require_room()
            self.places_taken += 1
            has_place = True
            yield body
        finally:
            self.bytes_held -= size
            if has_place:
                self.places_taken -= 1


class Guard:
    def __init__(self, app: ASGIApp, token: str | None, limits: Limits, first_page: str) -> None:
        self.app, self.token, self.limits, self.first_page = app, token, limits, first_page
        self.uploads = RequestQueue(limits.recordings, limits.megabytes * 10**6 + FORM_BYTES, f"{limits.megabytes} MB")
        self.texts = RequestQueue(limits.queue, limits.json_bytes, f"{limits.json_bytes:,} bytes")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] == "/healthz":
            return await self.app(scope, receive, send)
        try:
            self._check_auth(scope)
            if scope["method"] == "POST":
                await self._queue(scope, receive, send)
            else:
                await self.app(scope, receive, send)
        except ClientDisconnect:
            return
        except Refusal as refusal:
            response = refused(refusal)
            if refusal.status == 401 and scope["path"] == "/":  # A browser cannot send the token until a page asks.
                response = HTMLResponse(self.first_page, 401, REFUSAL_HEADERS[401])
            await response(scope, receive, send)

    async def _queue(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        queue = self.uploads if is_upload(headers) else self.texts
        queue.require_size(int(headers.get("content-length", 0)))
        async with queue.admitted(read_body(receive, self.limits)) as body:
            await run_while_connected(self.app, scope, body, receive, send, self.limits.stall_seconds)

    def _check_auth(self, scope: Scope) -> None:
        headers = Headers(scope=scope)
        if self.token:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode("latin-1"), self.token.encode()):
                return
            raise Refusal(401, "Send the header Authorization: Bearer <token>, with the server's ERC_TOKEN.")
        if is_forwarded(scope):
            raise Refusal(
                403,
                "Without ERC_TOKEN, the server answers no request that a proxy may have forwarded: one with a proxy's "
                "headers, or in HTTP/1.0. Start it with a secret in ERC_TOKEN.",
            )
        # Any web page can make a browser on this machine send a request to loopback.
        host = headers.get("host", "localhost")
        with suppress(ValueError):
            if is_loopback(urlsplit(f"//{host}").hostname or "") and headers.get("origin") in (None, f"http://{host}"):
                return
        raise Refusal(403, "Without ERC_TOKEN, the server answers only requests to localhost, from no other site.")
