"""The work of one replica, which holds the models."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path, PureWindowsPath

import pyarrow as pa

from erc_platform import progress
from erc_platform.corpora.manifest import Manifest
from erc_platform.corpora.text_file import plain
from erc_platform.errors import UserError
from erc_platform.io.media import Harmful, Unreadable, isolating, layout
from erc_platform.predict import Predictor
from erc_platform.predict.inputs import Reading, Untranscribed, without_transcript
from erc_platform.reports.timeline import as_timeline, credits
from erc_platform.serving.schema import Event, Limits, Refusal, Row, Upload
from erc_platform.transcription.transcriber import Transcriber

FORMATS = "mov,matroska,wav,w64,mp3,ogg,flac,aac,aiff,caf,au,amr,asf,avi,flv,mpeg,mpegts"
"""FFmpeg's demuxers that read nothing but the file. A playlist would have it open other paths and URLs."""
UPLOADS = "erc-upload-"


class Labeller:
    def __init__(self, predictor: Predictor, transcriber: Transcriber | None, limits: Limits) -> None:
        self.predictor, self.transcriber, self.limits = predictor, transcriber, limits
        _remove_abandoned_uploads()
        predictor.load_models()
        if transcriber:
            transcriber.load()

    def label_texts(self, requests: Sequence[list[Row]]) -> list[list[Row] | Refusal]:
        """In one pass. Each is read by itself, and a request that fails does not fail the others."""
        read = list(map(self._read, requests))
        manifests = [each for each in read if isinstance(each, Manifest)]
        try:
            tables = iter(self.predictor.predict_each(manifests))
        except Exception as error:
            if len(requests) > 1:
                return [self.label_texts([request])[0] for request in requests]
            if isinstance(error, UserError):
                return [Refusal(422, str(error))]
            return [Refusal(500, f"Labelling failed: {type(error).__name__}: {error}")]
        return [next(tables).to_pylist() if isinstance(each, Manifest) else each for each in read]

    def _read(self, utterances: list[Row]) -> Manifest | Refusal:
        if "text" not in self.predictor.reads():
            return Refusal(422, "This model reads no text. Upload a recording.")
        if not any(plain(each["text"]).strip() for each in utterances):
            return Refusal(422, "No utterance has any text.")
        columns = {name: [plain(each[name] or "") for each in utterances] for name in ("speaker", "text")}
        try:
            found = self.predictor.find(pa.table({"dialogue_id": ["request"] * len(utterances), **columns}), Reading())
        except UserError as error:
            return Refusal(422, str(error))
        assert isinstance(found, Manifest)
        return found

    def label_recording(self, upload: Upload, tell: Callable[[Event], None]) -> Event:
        """`tell` may raise, to give the work up. The file is deleted whatever happens."""
        name = plain(PureWindowsPath(upload.name).name)[:200] or "recording"
        with (
            _temporary_file(upload.content) as file,
            isolating(self.predictor.run.recipe.compute.stall_seconds),
            progress.reporting_to(progress.Progress()),
        ):
            try:
                found = without_transcript(file, self._seconds(file, name), "text" in self.predictor.reads())
                heard_by = None
                if isinstance(found, Untranscribed):
                    assert self.transcriber
                    options, heard_by = upload.options, self.transcriber.method.whisper.name
                    tell({"stage": "Transcribing", "share": 0})
                    transcript = self.transcriber.told(options.language, options.speakers).hear(
                        str(file),
                        sha256(upload.content).hexdigest(),
                        lambda share: tell({"stage": "Transcribing", "share": share}),
                    )
                    found = found.manifest(transcript, options.speakers)
                labelling = {"stage": "Labelling", "share": None}
                tell(labelling)
                table = self.predictor.predict(found, advance=lambda rows: tell(labelling))
            except UserError as error:
                raise Refusal(422, str(error).replace(str(file), name)) from None
        rows = [row | {"dialogue_id": Path(name).stem} for row in table.to_pylist()]
        footer = credits(self.predictor.runs, heard_by)
        page = as_timeline(rows, self.predictor.run.targets, f"Emotions in {name}", footer, {Path(name).stem: ""})
        return {"utterances": rows, "page": page}

    def _seconds(self, file: Path, name: str) -> float:
        try:
            seconds = layout(str(file), FORMATS).seconds
        except Harmful as error:
            raise Refusal(422, f"{name} cannot be read: {error}.") from None
        except Unreadable:
            raise Refusal(415, f"{name} is not a sound or video file of a usual format.") from None
        if seconds > 60 * self.limits.minutes:
            raise Refusal(413, f"{name} lasts {seconds / 60:.1f} minutes, and the limit is {self.limits.minutes}.")
        return seconds


@contextmanager
def _temporary_file(content: bytes) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=f"{UPLOADS}{os.getpid()}-") as folder:
        file = Path(folder, "upload")
        try:
            file.write_bytes(content)
            yield file
        finally:
            # Decoders keep their last few files open, and a deleted file keeps its bytes for as long as it is open.
            file.write_bytes(b"")


def _remove_abandoned_uploads() -> None:
    """Those of replicas that were killed."""
    for folder in Path(tempfile.gettempdir()).glob(f"{UPLOADS}*-*"):
        try:
            os.kill(int(folder.name.split("-")[2]), 0)
        except ProcessLookupError:
            shutil.rmtree(folder, ignore_errors=True)
        except (PermissionError, ValueError):
            continue
