"""Hears recordings, with its models loaded once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from erc_platform.errors import UserError, loading
from erc_platform.extractors.inference.batching import batched
from erc_platform.io.digests import digest
from erc_platform.io.locations import located
from erc_platform.io.media import SAMPLE_RATE, Unreadable, layout
from erc_platform.io.media.opening import Layout
from erc_platform.pretrained import Pretrained, locate
from erc_platform.transcription.activity import Sound, find_speech
from erc_platform.transcription.phrases import phrases
from erc_platform.transcription.transcript import Transcript
from erc_platform.transcription.words import Recogniser, windows

if TYPE_CHECKING:
    from erc_platform.transcription.voices import VoiceEncoder

VERSION = 1
"""Raise it whenever the same settings would give another transcript."""
WHISPER, VOICE_MODEL = "openai/whisper-small", "package:resemblyzer/pretrained.pt"
INSTALL = "In erc-platform's folder, run: pip install '.[transcribe]' && pip install --no-deps resemblyzer==0.1.4"
BATCH = 4
LONGEST_HOURS = 24
SAMPLE_SECONDS = (1, 120)
"""The least speech in a voice sample, and the most of its file that is read."""


def is_installed() -> bool:
    return bool(find_spec("faster_whisper") and find_spec("resemblyzer"))


@dataclass(frozen=True)
class Settings:
    """What a user may say about the recordings."""

    model: str = WHISPER
    language: str | None = None
    speakers: int | None = None
    voices: Mapping[str, str] = field(default_factory=dict)
    """By a person's name, a recording of that voice alone."""
    mix_channels: bool = False

    @classmethod
    def of(
        cls, whisper: object, language: str | None, speakers: int | None, voices: Mapping | None, mix_channels: bool
    ) -> Settings:
        files = {name: str(located(str(file)).expanduser()) for name, file in (voices or {}).items()}
        return cls(str(whisper or WHISPER), language, speakers, files, mix_channels)


@dataclass(frozen=True)
class Method:
    """All that decides what is heard in a recording."""

    whisper: Pretrained
    voice_model: Pretrained
    language: str | None
    splits_channels: bool

    @classmethod
    def of(cls, settings: Settings) -> Method:
        if not is_installed():
            raise UserError(f"Transcribing needs two more packages. {INSTALL}")
        (voice_model,) = locate({"The speaker encoder": VOICE_MODEL}, replaceable=False).values()
        (whisper,) = locate({"--whisper": settings.model}).values()
        return cls(whisper, voice_model, None, not settings.mix_channels).told(settings.language, settings.speakers)

    def told(self, language: str | None, speakers: int | None) -> Method:
        code = language.strip().lower().replace("_", "-").partition("-")[0] if language else None
        return replace(self, language=code, splits_channels=self.splits_channels and speakers in (None, 2))

    @property
    def folder(self) -> str:
        parts = [VERSION, self.whisper.digest, self.voice_model.digest, self.language, self.splits_channels]
        return f"whisper-{digest(parts)[:16]}"


class Transcriber:
    def __init__(self, method: Method, threads: int) -> None:
        self.method, self.threads = method, threads

    @cached_property
    def recogniser(self) -> Recogniser:
        with loading("--whisper", "Whisper", [self.method.whisper.name]):
            recogniser = Recogniser(self.method.whisper, self.threads)
        recogniser.require_language(self.method.language)
        return recogniser

    @cached_property
    def encoder(self) -> VoiceEncoder:
        from erc_platform.transcription.voices import VoiceEncoder

        return VoiceEncoder(self.method.voice_model.on_this_node())

    def load(self) -> tuple[Recogniser, VoiceEncoder]:
        return self.recogniser, self.encoder

    def told(self, language: str | None, speakers: int | None) -> Transcriber:
        """With the same loaded models."""
        (other := copy(self)).method = self.method.told(language, speakers)
        other.recogniser.require_language(other.method.language)
        return other

    def hear(self, path: str, content: str, advance: Callable[[float], None] = lambda share: None) -> Transcript:
        """`content` is the file's digest. `advance` is told the share of the recording that has been heard."""
        seconds, channels, has_video = opened_recording(path)
        with _explained(path):
            sound, language = Sound(path, content, seconds), self.method.language
            split = self.method.splits_channels and channels == 2 and sound.has_a_speaker_on_each_channel()
            readers = [partial(sound.read_alone, channel=side) for side in (0, 1)] if split else [partial(sound.read)]
            found, voices, sides = [], [], []
            for side, read in enumerate(readers):
                for batch in batched(windows(find_speech(read, seconds)), BATCH):
                    words, language = self.recogniser(batch, language)
                    heard = [each for pair in words for each in phrases(*pair)]
                    found += [phrase for phrase, _ in heard]
                    voices += list(self.encoder([samples for _, samples in heard]))
                    sides += [side] * len(heard)
                    advance((side + batch[-1][-1].start / seconds) / len(readers))
        return Transcript(found, np.array(voices, np.float32), sides if split else None, language, has_video)

    def voice(self, path: str) -> np.ndarray:
        """The embedding of one person's sample."""
        with _explained(path):
            sound = Sound(path, "", min(opened_recording(path).seconds, SAMPLE_SECONDS[1]))
            stretches = [speech.samples for speech in find_speech(sound.read, sound.seconds)]
        if sum(map(len, stretches)) < SAMPLE_SECONDS[0] * SAMPLE_RATE:
            raise UserError(f"{path} has under {SAMPLE_SECONDS[0]} s of speech. Give about ten seconds of one voice.")
        return self.encoder([np.concatenate(stretches)])[0]


def opened_recording(path: str) -> Layout:
    if not located(path).is_file():
        raise UserError(f"{path} is not a file (from {Path.cwd()}). Give a recording, or a folder of them.")
    with _explained(path):
        if not (found := layout(path)).channels:
            raise Unreadable("it has no sound track")
    if found.seconds > LONGEST_HOURS * 3600:
        raise UserError(f"{path} lasts {found.seconds / 3600:.0f} hours, and the limit is {LONGEST_HOURS}. Cut it up.")
    return found


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise UserError(f"{path} cannot be read as a recording: {error}.") from error
