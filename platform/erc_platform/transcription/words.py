"""Whisper's words with their times, through faster-whisper, in int8 on the CPU."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from erc_platform.errors import UserError
from erc_platform.io.digests import cache_folder
from erc_platform.io.media import SAMPLE_RATE
from erc_platform.pretrained import Pretrained
from erc_platform.transcription.activity import Speech

WINDOW_SECONDS = 29.5
WORDLESS_SECONDS = 2.5
# Whisper's own limits for a window that holds no speech, and for one whose text is caught in a loop.
NO_SPEECH, UNLIKELY, REPETITIVE = 0.6, -1.0, 2.4

Window = list[Speech]
"""Stretches of speech that Whisper hears together, without the pauses between them."""


class Word(NamedTuple):
    start: float
    """Within its window."""
    end: float
    text: str
    """With its leading space, in a script that has spaces."""


Heard = tuple[Window, list[Word]]


def windows(stretches: Iterable[Speech]) -> Iterator[Window]:
    window: Window = []
    for speech in stretches:
        if window and sum(each.seconds for each in window) + speech.seconds > WINDOW_SECONDS:
            yield window
            window = []
        window.append(speech)
    if window:
        yield window


def converted(model: Pretrained) -> Path:
    """A Transformers checkpoint in CTranslate2's format, which is kept in this machine's cache."""
    if not (target := cache_folder() / f"ctranslate2-int8-{model.digest[:32]}").exists():
        from ctranslate2.converters import TransformersConverter

        from erc_platform.extractors.inference.hugging_face import load_config, load_tokenizer

        source = model.on_this_node()
        if load_config(source).model_type != "whisper":
            raise ValueError("it is not Whisper")
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as staging:
            folder = Path(staging, "model")
            TransformersConverter(str(source), copy_files=["preprocessor_config.json"]).convert(
                str(folder), quantization="int8"
            )
            # Without this file, faster-whisper would download another model's.
            load_tokenizer(source).backend_tokenizer.save(str(folder / "tokenizer.json"))
            with suppress(OSError):  # Another process was first.
                folder.rename(target)
    return target


class Recogniser:
    def __init__(self, model: Pretrained, threads: int) -> None:
        from faster_whisper import WhisperModel

        self.whisper = WhisperModel(str(converted(model)), "cpu", compute_type="int8", cpu_threads=threads)

    def require_language(self, language: str | None) -> None:
        if language and language not in (known := self.whisper.supported_languages):
            raise UserError(f"The language is {language!r}, and this Whisper knows {', '.join(sorted(known))}.")

    def __call__(self, batch: Sequence[Window], language: str | None) -> tuple[list[Heard], str]:
        """The words, and the language, which is detected from the first window if it is not given."""
        words, language = self._words(batch, language)
        return [each for pair in zip(batch, words, strict=True) for each in self._whole(*pair, language)], language

    def _whole(self, window: Window, words: list[Word], language: str) -> list[Heard]:
        """Whisper sometimes passes over a sentence. The window is then heard again in two parts, from there on."""
        if len(window) > 1 and (skipped := _skipped(window, words)) is not None:
            ends = np.cumsum([speech.seconds for speech in window[:-1]])
            place = int(abs(ends - skipped).argmin()) + 1
            again, _ = self._words(parts := [window[:place], window[place:]], language)
            if sum(map(len, again)) > len(words):
                return [each for pair in zip(parts, again, strict=True) for each in self._whole(*pair, language)]
        return [(window, words)]

    def _words(self, batch: Sequence[Window], language: str | None) -> tuple[list[list[Word]], str]:
        from faster_whisper import BatchedInferencePipeline

        # Each window gets a slot of whole seconds, so that a word's time tells its window.
        sounds, slot = [np.concatenate([speech.samples for speech in window]) for window in batch], 30
        joined = np.concatenate([np.pad(sound, (0, slot * SAMPLE_RATE - len(sound))) for sound in sounds])
        clips = [{"start": n * slot, "end": n * slot + len(sound) / SAMPLE_RATE} for n, sound in enumerate(sounds)]
        segments, info = BatchedInferencePipeline(self.whisper).transcribe(
            joined, language, beam_size=1, word_timestamps=True, clip_timestamps=clips, batch_size=len(batch)
        )
        words: list[list[Word]] = [[] for _ in batch]
        for segment in list(segments):
            place = round(segment.seek / self.whisper.frames_per_second / slot)
            if segment.compression_ratio <= REPETITIVE:
                words[place] += _trusted(segment, place * slot)
            else:  # The sequential decoder tries again with a beam, and then with noise.
                again, _ = self.whisper.transcribe(sounds[place], info.language, word_timestamps=True)
                words[place] = [word for each in again for word in _trusted(each, 0)]
        return words, info.language


def _skipped(window: Window, words: Sequence[Word]) -> float | None:
    """When the longest time begins in which there is speech and no word ends, if that is too long."""
    ends = np.array([0, *(word.end for word in words), sum(speech.seconds for speech in window)])
    longest = np.diff(ends).argmax()
    return float(ends[longest]) if ends[longest + 1] - ends[longest] > WORDLESS_SECONDS else None


def _trusted(segment: Any, offset: float) -> list[Word]:
    if segment.compression_ratio > REPETITIVE or (
        segment.no_speech_prob > NO_SPEECH and segment.avg_logprob < UNLIKELY
    ):
        return []
    return [Word(float(word.start - offset), float(word.end - offset), word.word) for word in segment.words]
