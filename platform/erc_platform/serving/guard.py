"""What every request passes first: the token or the loopback rule, the queue, and the size of its body."""

from __future__ import annotations

import hmac
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from erc_platform.serving.schema import Limits, Refusal

FORM_BYTES = 10_000
"""What a form adds to its file."""


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host.lower() == "localhost"


def is_upload(headers: Headers) -> bool:
    return headers.get("content-type", "").lower().startswith(("multipart/", "audio/", "video/", "application/octet"))


def refused(refusal: Refusal) -> Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "5"}}.get(refusal.status)
    return JSONResponse({"detail": refusal.message}, refusal.status, headers)


class Guard:
    def __init__(self, app: ASGIApp, token: str | None, limits: Limits, first_page: str) -> None:
        self.app, self.token, self.limits, self.first_page = app, token, limits, first_page
        self.waiting = {True: 0, False: 0}
        """Uploads, and text requests."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] == "/healthz":
            return await self.app(scope, receive, send)
        headers, is_work = Headers(scope=scope), scope["method"] == "POST"
        upload = is_upload(headers)
        most = self.limits.megabytes * 10**6 + FORM_BYTES if upload else self.limits.json_bytes
        size = f"{self.limits.megabytes} MB" if upload else f"{most:,} bytes"
        too_large = Refusal(413, f"The request is larger than the limit of {size}.")
        refusal = self._stranger(headers) or (too_large if int(headers.get("content-length", 0)) > most else None)
        if (
            not refusal
            and is_work
            and self.waiting[upload] >= (self.limits.recordings if upload else self.limits.queue)
        ):
            refusal = Refusal(
                503, f"{self.waiting[upload]} requests like this one are waiting already. Try again soon."
            )
        if refusal:
            response = refused(refusal)
            if refusal.status == 401 and scope["path"] == "/":  # A browser cannot send the token until a page asks.
                response = HTMLResponse(self.first_page, 401, {"WWW-Authenticate": "Bearer"})
            return await response(scope, receive, send)

        async def counted() -> Message:
            nonlocal most
            message = await receive()
            if (most := most - len(message.get("body", b""))) < 0:
                raise too_large
            return message

        self.waiting[upload] += is_work
        try:
            await self.app(scope, counted, send)
        finally:
            self.waiting[upload] -= is_work

    def _stranger(self, headers: Headers) -> Refusal | None:
        if self.token:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode("latin-1"), self.token.encode()):
                return None
            return Refusal(401, "Send the header Authorization: Bearer <token>, with the server's ERC_TOKEN.")
        # Any web page can make a browser on this machine send a request to loopback.
        host = headers.get("host", "localhost")
        with suppress(ValueError):
            if is_loopback(urlsplit(f"//{host}").hostname or "") and headers.get("origin") in (None, f"http://{host}"):
                return None
        return Refusal(403, "Without ERC_TOKEN, the server answers only requests to localhost, from no other site.")
