"""The HTTP API and its two pages."""

from __future__ import annotations

import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from importlib.metadata import version
from typing import Any, TypeVar

from fastapi import FastAPI, Request
from pydantic import BaseModel, ValidationError
from starlette.datastructures import UploadFile
from starlette.responses import HTMLResponse, JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from erc_platform.reports.page import render
from erc_platform.serving.guard import Guard, is_upload, refused
from erc_platform.serving.schema import (
    Backend,
    Conversation,
    Event,
    Limits,
    RecordingOptions,
    Refusal,
    Upload,
    Utterance,
)

M = TypeVar("M", bound=BaseModel)
STATUSES = {
    401: "ERC_TOKEN is set, and the request lacks it.",
    403: "ERC_TOKEN is not set, and the request is for another host, from another site or through a proxy.",
    408: "The request stalled, or came too slowly.",
    413: "It is past a limit of size or length.",
    415: "The upload is not a sound or video file.",
    422: "The request is malformed, or its recording cannot be read or holds no speech.",
    503: "The queue is full, or no replica is ready. Try again after Retry-After seconds.",
}


class EventStream(StreamingResponse):
    """Sends events as lines of JSON. However the response ends, it closes their source, which stops the work."""

    def __init__(self, first: Event, later: AsyncGenerator[Event, None]) -> None:
        self.first, self.later = first, later
        super().__init__(self._lines(), media_type="application/x-ndjson")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self.later):
            await super().__call__(scope, receive, send)

    async def _lines(self) -> AsyncIterator[str]:
        yield json.dumps(self.first) + "\n"
        try:
            async for event in self.later:
                yield json.dumps(event) + "\n"
        except Refusal as refusal:
            yield json.dumps({"detail": refusal.message}) + "\n"


def build_app(backend: Backend, limits: Limits, token: str | None) -> FastAPI:
    summary = (
        f"Emotion recognition in conversation. A request may have {limits.utterances:,} utterances in "
        f"{limits.json_bytes:,} bytes, or a recording of {limits.megabytes} MB and {limits.minutes} minutes. "
        f"{limits.queue} text requests and {limits.recordings} recordings may wait at a time."
    )
    # FastAPI's own pages load their scripts from another site.
    app = FastAPI(title="erc serve", summary=summary, version=version("erc-platform"), docs_url=None, redoc_url=None)
    first_page = render("serve.html", title="Emotions in a recording", limits=limits, needs_token=bool(token))
    app.add_middleware(Guard, token=token, limits=limits, first_page=first_page)
    app.add_exception_handler(Refusal, lambda request, refusal: refused(refusal))

    def require_ready() -> None:
        if not backend.is_ready:
            raise Refusal(503, "The models are still loading.")

    @app.get("/healthz", responses={200: {"description": "A replica is alive."}, 503: {"description": "None is."}})
    async def health() -> dict[str, str]:
        """Says whether the server is ready. It needs no token."""
        require_ready()
        if not backend.has_live_replica():
            raise Refusal(503, "No replica is alive.")
        return {"status": "ok"}

    @app.post("/predict", **_described('`{"utterances": [...]}`, with the rows of `erc predict`.', takes_text=True))
    async def predict(request: Request) -> Response:
        """Labels one conversation, given as text or as a recording."""
        require_ready()
        if is_upload(request.headers):
            *_, last = [event async for event in backend.label_recording(await _upload(request))]
            return JSONResponse({"utterances": last["utterances"]})
        utterances = _parsed(Conversation, await request.body()).utterances
        if len(utterances) > limits.utterances:
            raise Refusal(
                413, f"The request has {len(utterances):,} utterances, and the limit is {limits.utterances:,}."
            )
        return JSONResponse({"utterances": await backend.label_text(list(map(dict, utterances)))})

    @app.post("/timeline", **_described("Lines of JSON: `stage` and `share`, and at last `page` or else `detail`."))
    async def timeline(request: Request) -> Response:
        """Labels a recording, reports its progress, and ends with the timeline's HTML."""
        require_ready()
        events = backend.label_recording(await _upload(request))
        first = await anext(events)  # So that a file that cannot be opened gets its status.
        return EventStream(first, events)

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        return HTMLResponse(first_page)

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return HTMLResponse(render("api.html", title="The API of erc serve", api=app.openapi()))

    return app


def _parsed(kind: type[M], content: bytes | dict[str, Any]) -> M:
    try:
        return kind.model_validate_json(content) if isinstance(content, bytes) else kind.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        raise Refusal(422, f"{'.'.join(map(str, problem['loc'])) or 'The body'}: {problem['msg']}.") from None


async def _upload(request: Request) -> Upload:
    """A form with one file, or the file itself as the body, with the options in the query."""
    if not is_upload(request.headers):
        raise Refusal(415, "Send a recording, as a form's file or as a body of the type audio/* or video/*.")
    if not request.headers["content-type"].lower().startswith("multipart/"):
        return Upload("", await request.body(), _parsed(RecordingOptions, dict(request.query_params)))
    async with request.form(max_files=2, max_fields=8) as form:
        files = [value for _, value in form.multi_items() if isinstance(value, UploadFile)]
        if len(files) != 1:
            raise Refusal(422, f"The form has {len(files)} files, and needs one.")
        fields = {name: value for name, value in form.items() if isinstance(value, str) and value}
        options = _parsed(RecordingOptions, {**request.query_params, **fields})
        return Upload(files[0].filename or "", await files[0].read(), options)


def _described(answer: str, takes_text: bool = False) -> dict[str, Any]:
    """The OpenAPI entries of a route that reads its own body."""
    form, text = RecordingOptions.model_json_schema(), Conversation.model_json_schema()
    file = {"type": "string", "format": "binary", "description": "A sound or video file."}
    form |= {"properties": {"file": file, **form["properties"]}, "required": ["file"]}
    del text["$defs"]
    text["properties"]["utterances"]["items"] = Utterance.model_json_schema()
    example = {"utterances": [{"speaker": "Ann", "text": "You came!"}, {"speaker": "Ben", "text": "I promised."}]}
    content = {"application/json": {"schema": text, "example": example}} if takes_text else {}
    return {
        "responses": {status: {"description": words} for status, words in ({200: answer} | STATUSES).items()},
        "openapi_extra": {
            "requestBody": {"required": True, "content": content | {"multipart/form-data": {"schema": form}}}
        },
    }
