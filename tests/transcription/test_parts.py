"""Phrases, turns and speakers on made-up words and voices, and the speaker encoder against its makers' code."""

import random
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.metrics import adjusted_rand_score

from benchmarks.conversations import write_wav
from erc_platform.corpora.transcripts.speakers import Turn
from erc_platform.pretrained import locate
from erc_platform.transcription import activity
from erc_platform.transcription.activity import Sound, Speech, find_speech
from erc_platform.transcription.diarisation import diarise, names
from erc_platform.transcription.phrases import Phrase, phrases
from erc_platform.transcription.transcriber import VOICE_MODEL
from erc_platform.transcription.transcript import Transcript
from erc_platform.transcription.voices import LEVEL, VoiceEncoder
from erc_platform.transcription.words import Recogniser, Word


def stretch(start, seconds):
    return Speech(start, np.zeros(round(16_000 * seconds), np.float32))


def spoken(text, pace=0.5):
    return [Word(pace * place, pace * (place + 1), f" {word}") for place, word in enumerate(text.split())]


def made_up_voices(labels, seconds, seed=0):
    """Voices with a cosine of 0.55, under as much noise as real ones have."""
    draw = np.random.default_rng(seed)
    own, common = (draw.normal(size=(count, 256)) / 16 for count in (max(labels) + 1, 1))
    voices = 0.55**0.5 * common + 0.45**0.5 * own
    found = voices[labels] + draw.normal(size=(len(labels), 256)) / 16 * np.sqrt(0.5 / seconds)[:, None]
    return (found / np.linalg.norm(found, axis=1, keepdims=True)).astype(np.float32), voices


def test_phrases_end_at_pauses_and_sentences_but_not_after_a_title():
    # By Whisper's times, the pause at 2.7 s comes after "So".
    found = [
        phrase
        for phrase, _ in phrases([stretch(10, 2.7), stretch(20, 1.3)], spoken("Hi. Ask Mr. Lee, please. So be it"))
    ]
    assert found == [
        Phrase(10, 10.5, " Hi."),
        Phrase(10.5, 12.7, " Ask Mr. Lee, please."),
        Phrase(20, 21.3, " So be it"),
    ]


@pytest.mark.parametrize("seed", range(20))
def test_every_word_is_in_one_phrase_that_has_sound(seed):
    draw = random.Random(seed)
    window = [stretch(30 * place, draw.choice([0.25, 1, 9])) for place in range(draw.randint(1, 5))]
    text = " ".join(draw.choices(["a", "b.", "c,"], [9, 1, 1], k=draw.randint(1, 80)))
    found = list(phrases(window, spoken(text, draw.choice([0, 0.1, 0.4]))))
    assert "".join(phrase.text for phrase, _ in found) == f" {text}"
    assert all(len(samples) >= 1500 and phrase.end > phrase.start for phrase, samples in found)


def test_a_sentence_that_whisper_passed_over_is_heard_again():
    window, recogniser = [stretch(0, 2), stretch(5, 6), stretch(15, 1)], Recogniser.__new__(Recogniser)
    recogniser._words = lambda batch, language: (
        [spoken("a b c d" if len(own) == 3 else "x " * round(2 * sum(s.seconds for s in own))) for own in batch],
        "en",
    )
    heard, _ = recogniser([window], None)
    assert [(len(own), len(words)) for own, words in heard] == [(1, 4), (2, 14)]


@pytest.mark.parametrize("count", [1, 2, 3, 6])
@pytest.mark.parametrize("phrases_each", [4, 400])
def test_speakers_are_counted_and_found_in_a_minute_and_in_hours(count, phrases_each):
    draw = np.random.default_rng(count)
    truth = draw.permutation(np.arange(count * phrases_each) % count)
    seconds = draw.uniform(1, 5, len(truth))
    vectors, voices = made_up_voices(truth, seconds)
    found = diarise(vectors, seconds, np.zeros(len(truth), bool))
    assert adjusted_rand_score(truth, found) == 1 and list(dict.fromkeys(found)) == list(range(count))
    assert len(set(diarise(vectors, seconds, np.zeros(len(truth), bool), count=2))) == 2
    samples = {
        "Ann": voices[truth[0]] / np.linalg.norm(voices[truth[0]]),
        "Absent": made_up_voices([0], np.ones(1), 9)[0][0],
    }
    assert names(vectors, seconds, found, samples) == ["Ann", *(f"Speaker {n + 1}" for n in range(1, count))]


def test_turns_break_at_a_sentence_a_speaker_and_a_long_pause_and_survive_the_store():
    said = [(0, " - Well,"), (2, " yes."), (4, " And"), (6, " no"), (12, " more."), (14, " ...")]
    vectors, _ = made_up_voices([0, 0, 0, 1, 1, 1], np.full(6, 50.0))
    made = Transcript([Phrase(start, start + 1.9, text) for start, text in said], vectors, None, "en", False)
    transcript = Transcript.from_bytes(made.to_bytes(), "")
    assert [(*turn.times, turn.speaker[-1], turn.text) for turn in transcript.turns()] == [
        (0, 3.9, "1", "Well, yes."),
        (4, 5.9, "1", "And"),
        (6, 7.9, "2", "no"),
        (12, 13.9, "2", "more."),
    ]
    known = [Turn((0, 2), "A", ""), Turn((2.5, 20), "B", "")]
    assert [(turn.speaker, turn.text) for turn in transcript.turns_by(known)][:3] == [
        ("A", "Well,"),
        ("B", "yes."),
        ("B", "And no"),
    ]
    assert Transcript.from_bytes(Transcript([], np.zeros(0), None, None, False).to_bytes(), "").turns() == []


def test_speech_is_found_block_by_block_as_it_is_at_once(shared, monkeypatch):
    sound, asked = Sound(str(shared / "data" / "recordings" / "call.flac"), "", 30), []
    at_once = [(speech.start, speech.start + speech.seconds) for speech in find_speech(sound.read, 30)]
    monkeypatch.setattr(activity, "BLOCK_SECONDS", 33)
    samples = np.tile(np.pad(sound.read(0, 30), (0, 32_000)), 3)

    def read(start, end):
        asked.append(end - start)
        return samples[round(16_000 * start) : round(16_000 * end)]

    found = [(speech.start, speech.start + speech.seconds) for speech in find_speech(read, 96)]
    assert max(asked) <= 33.001 and (np.diff(np.ravel(found)) > -1e-6).all()
    assert np.diff(found).sum() == pytest.approx(3 * np.diff(at_once).sum(), abs=1.5)


@pytest.mark.parametrize(("echo", "expected"), [(0, True), (0.1, True), (0.6, False), (1, False), (None, False)])
def test_a_speaker_on_each_channel_is_told_from_stereo(echo, expected, tmp_path):
    noise, first = np.random.default_rng(0).normal(0, 0.1, 160_000), np.arange(160_000) // 32_000 % 2
    channels = (noise, 0 * noise) if echo is None else (noise * np.where(own, 1, echo) for own in (first, 1 - first))
    sound = Sound(str(write_wav(tmp_path / "call.wav", *channels)), "", 10)
    assert sound.has_a_speaker_on_each_channel() == expected
    if expected:
        alone = sound.read_alone(0, 4, channel=1)
        np.testing.assert_allclose(alone[:28_000], noise[:28_000], atol=1e-4)
        assert not alone[37_000:60_000].any()


def test_the_speaker_encoder_gives_resemblyzers_embedding(shared, monkeypatch):
    monkeypatch.setitem(sys.modules, "webrtcvad", SimpleNamespace())  # It needs a compiler, and is not used here.
    import resemblyzer

    samples = Sound(str(shared / "data" / "recordings" / "call.flac"), "", 30).read(22, 23.5)
    spectrogram = resemblyzer.wav_to_mel_spectrogram(samples * LEVEL / np.sqrt(np.square(samples).mean()))
    expected = resemblyzer.VoiceEncoder("cpu", verbose=False)(torch.from_numpy(spectrogram[None]))
    found = VoiceEncoder(locate({"": VOICE_MODEL})[""].path)([samples, samples[:4000], 5 * samples])
    np.testing.assert_allclose(found[[0, 2]], expected.detach().expand(2, -1), atol=1e-4)
