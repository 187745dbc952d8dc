import numpy as np
import opensmile
import pytest
from running import load, values
from scipy import signal

from erc_platform.corpora.fake import write_clip
from erc_platform.extractors import ComParE, Spectrogram
from erc_platform.extractors.base import Turn
from erc_platform.io.media import Segment

PICTURE = np.zeros((2, 32, 32, 3), np.uint8)


def share_that_agrees_with_opensmile(clip, ffmpeg, folder):
    """Of the 6,373 values, within 1%. FFmpeg's releases round a few samples differently, and some values jump."""
    ffmpeg("-i", clip, "-ac", 1, "-ar", 16000, folder / "mono.wav")
    smile = opensmile.Smile(opensmile.FeatureSet.ComParE_2016, opensmile.FeatureLevel.Functionals)
    expected = smile.process_file(str(folder / "mono.wav")).to_numpy()[0]
    (found,) = values(ComParE(), [Turn(audio=Segment(str(clip), ""))])
    assert found.shape == (6373,) and found.dtype == np.float32
    return np.isclose(found, expected, rtol=0.01, atol=1e-6).mean()


@pytest.mark.parametrize(
    "name",
    [
        "dev_splits_complete/dia29_utt0.mp4",  # tagged 5.1
        "dev_splits_complete/dia29_utt9.mp4",
        "train_splits/dia460_utt0.mp4",  # six channels, untagged
        "train_splits/dia4_utt5.mp4",  # 85 ms
        "train_splits/dia453_utt0.mp4",  # stereo
    ],
)
def test_compare_on_meld_agrees_with_opensmile_on_ffmpegs_downmix(sample, name, ffmpeg, tmp_path):
    assert share_that_agrees_with_opensmile(sample / name, ffmpeg, tmp_path) > 0.99


def test_compare_on_loud_centre_speech_agrees_too(ffmpeg, tmp_path):
    sound = np.random.default_rng(0).normal(0, 0.05, (6, 49_152))
    sound[2] += 0.8 * signal.sawtooth(2 * np.pi * 180 * np.arange(49_152) / 48_000)
    write_clip(tmp_path / "clip.mp4", PICTURE, sound, "5.1")
    assert share_that_agrees_with_opensmile(tmp_path / "clip.mp4", ffmpeg, tmp_path) > 0.99


@pytest.mark.parametrize("seconds", [0.005, 0.04, 0.059, 0.061, 0.5])
@pytest.mark.parametrize("level", [0, 0.1])
def test_short_sounds_give_finite_values_and_silent_ones_are_absent(tmp_path, models, seconds, level):
    write_clip(tmp_path / "clip.mp4", PICTURE, np.random.default_rng(0).normal(0, level, (2, 48_000)))
    turn = Turn(audio=Segment(str(tmp_path / "clip.mp4"), "", end=seconds))
    for extractor in (ComParE(), Spectrogram(model=str(models / "resnet"))):
        (row,) = load(extractor)([[turn]])
        if level:
            assert np.isfinite(row.columns["values"]).all()
        else:
            assert (row.status, row.reason) == ("absent", "silence")


def test_spectrogram_equals_scipys():
    samples = np.random.default_rng(0).normal(0, 0.1, 8000)
    emphasised = signal.lfilter([1, -0.97], 1, samples)
    window = signal.windows.hamming(400)
    _, _, expected = signal.stft(
        emphasised, window=window, nperseg=400, noverlap=240, nfft=512, boundary=None, padded=False
    )
    np.testing.assert_allclose(Spectrogram().decibels(samples), 20 * np.log10(np.abs(expected)), atol=1e-6)


def test_a_tone_is_a_bright_line_at_its_pitch_and_louder_is_brighter():
    tone = np.sin(2 * np.pi * 2000 * np.arange(16_000) / 16_000)
    quiet, loud = (Spectrogram().picture(level * tone)[..., 1].mean(axis=1) for level in (0.001, 0.03))
    assert loud.argmax() == pytest.approx(224 * (1 - 2000 / 8000), abs=2)
    assert loud.max() > quiet.max() + 30
