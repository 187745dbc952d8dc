import io
from pathlib import Path

import numpy as np
import pytest
from support import read_frames

from erc_platform.corpora.fake import write_clip
from erc_platform.errors import UserError
from erc_platform.io.media import Absent, Segment, Unreadable, read_audio


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """Four seconds of loud 5.1 sound, and frames whose top left quarter shows their number."""
    path = tmp_path_factory.mktemp("media") / "clip.mp4"
    time = np.arange(4 * 48_000) / 48_000
    sound = np.stack([0.9 * np.sin(2 * np.pi * (200 + 30 * channel + 40 * time) * time) for channel in range(6)])
    frames = np.zeros((100, 32, 64, 3), np.uint8)
    frames[:, :16, :32] = (30 + 2 * np.arange(100))[:, None, None, None]
    write_clip(path, frames, sound, "5.1")
    return str(path)


def test_downmix_equals_ffmpegs(clip, ffmpeg):
    expected = np.frombuffer(ffmpeg("-i", clip, "-ac", 1, "-ar", 16000, "-f", "s16le", "-"), np.int16) / 32768
    samples = read_audio(Segment(clip, ""), max_seconds=30)
    np.testing.assert_allclose(samples[:64_000], expected[:64_000], atol=2 / 32768)
    assert 0.3 < np.abs(samples).max() <= 1


def test_frames_equal_ffmpegs(clip, ffmpeg):
    raw = ffmpeg("-i", clip, "-f", "rawvideo", "-pix_fmt", "bgr24", "-")
    expected = np.frombuffer(raw, np.uint8).reshape(-1, 32, 64, 3)[::5]
    numbers, frames = zip(*read_frames(Segment(clip, ""), 5, 30), strict=True)
    assert numbers == tuple(range(0, 100, 5))
    np.testing.assert_allclose(np.stack(frames).astype(int), expected, atol=2)


def test_long_clips_are_capped(clip):
    assert len(read_audio(Segment(clip, ""), max_seconds=1)) == 16_000
    assert len(list(read_frames(Segment(clip, ""), 1, max_seconds=1))) == 25


def test_a_segment_is_that_part_of_the_whole(clip):
    whole, part = Segment(clip, ""), Segment(clip, "", start=2.0, end=3.0, region=(0, 0, 0.5, 1))
    # Cutting rounds to a sample; a whole sample's shift would bring the correlation below 0.99.
    assert np.corrcoef(read_audio(part, 30), read_audio(whole, 30)[32_000:48_000])[0, 1] > 0.995
    expected = [frame[:, :32] for _, frame in read_frames(whole, 1, 30)][50:75]
    np.testing.assert_array_equal([frame for _, frame in read_frames(part, 1, 30)], expected)


def test_a_missing_track_is_absent_and_bad_bytes_are_unreadable(tmp_path):
    write_clip(path := tmp_path / "mute.mp4", np.zeros((2, 32, 32, 3), np.uint8), None)
    with pytest.raises(Absent):
        read_audio(Segment(str(path), ""), 30)
    for content in (path.read_bytes()[:200], b"", b"not a video"):
        path.write_bytes(content)
        with pytest.raises(Unreadable):
            list(read_frames(Segment(str(path), ""), 1, 30))


def test_a_file_that_a_node_cannot_see_is_an_error_and_not_a_status(tmp_path):
    with pytest.raises(UserError, match="Every node must see the data"):
        read_audio(Segment(str(tmp_path / "gone.mp4"), ""), 30)


def test_damaged_bytes_give_data_or_a_status_and_never_a_crash(clip, tmp_path):
    random, original = np.random.default_rng(0), np.frombuffer(Path(clip).read_bytes(), np.uint8)
    damaged, outcomes = Segment(str(tmp_path / "damaged.mp4"), ""), set()
    for _ in range(150):
        content = original.copy()
        places = random.integers(0, len(content), random.choice([3, 30, 300]))
        content[places] = random.integers(0, 256, len(places))
        Path(damaged.path).write_bytes(content.tobytes())
        for read in (lambda: read_audio(damaged, 30), lambda: list(read_frames(damaged, 5, 30))):
            try:
                outcomes.add(len(read()) > 0)
            except (Absent, Unreadable):
                outcomes.add("status")
    assert outcomes == {True, "status"}


def test_a_phones_rotation_tag_is_obeyed_as_ffmpeg_does(clip, ffmpeg, tmp_path):
    import av

    with av.open(clip) as source, av.open(turned := str(tmp_path / "turned.mov"), "w") as target:
        stream = target.add_stream("mpeg4", rate=25, width=64, height=32)
        stream.set_display_rotation(-90)
        for frame in source.decode(video=0):
            target.mux(stream.encode(frame))
        target.mux(stream.encode(None))
    raw = ffmpeg("-i", turned, "-frames:v", 1, "-f", "rawvideo", "-pix_fmt", "bgr24", "-")
    _, frame = next(read_frames(Segment(turned, ""), 1, 30))
    np.testing.assert_allclose(frame.astype(int), np.frombuffer(raw, np.uint8).reshape(64, 32, 3), atol=3)


def test_an_hours_recording_is_opened_once_and_read_only_where_it_is_cut(ffmpeg, tmp_path, monkeypatch):
    import av

    sources = ["-f", "lavfi", "-i", "testsrc=s=32x32:r=1:d=60", "-f", "lavfi", "-i", "sine=r=8000:d=60"]
    ffmpeg(*sources, "-c:v", "mpeg4", "-c:a", "pcm_alaw", tmp_path / "minute.mkv")
    ffmpeg("-stream_loop", 59, "-i", tmp_path / "minute.mkv", "-c", "copy", hour := tmp_path / "hour.mkv")
    sizes, files, opened = [], [], av.open

    class Counted(io.FileIO):
        def read(self, size):
            sizes.append(len(content := super().read(size)))
            return content

    def counting(file, mode, buffer_size=None, **options):
        files.extend([file] * (mode == "r"))
        return opened(Counted(file) if mode == "r" else file, mode, **options)

    monkeypatch.setattr(av, "open", counting)
    for start in (3590.5, 20.5, 1800.5):
        segment = Segment(str(hour), "digest", start, start + 3)
        assert (len(read_audio(segment, 30)), len(list(read_frames(segment, 1, 30)))) == (48_000, 4)
    assert len(files) == 1 and 0 < sum(sizes) < hour.stat().st_size / 20


def test_every_version_of_pyav_gives_whole_aac_frames(tmp_path, ffmpeg):
    """FFmpeg 9 would cut the last frame to the track's length of 16,200 samples."""
    ffmpeg("-f", "lavfi", "-i", "sine=r=16000", "-af", "atrim=end_sample=16200", path := tmp_path / "tone.m4a")
    assert len(read_audio(Segment(str(path), ""), 30)) == 16 * 1024


def test_a_meld_clip_has_the_samples_that_stored_features_were_computed_from(sample):
    assert len(read_audio(Segment(str(sample / "dev_splits_complete" / "dia29_utt2.mp4"), ""), 30)) == 50_859


def test_tags_that_are_not_utf8_do_no_harm(tmp_path, ffmpeg):
    ffmpeg("-f", "lavfi", "-i", "sine=r=16000:d=1", "-metadata", "title=cafX", path := tmp_path / "tone.wav")
    path.write_bytes(path.read_bytes().replace(b"cafX", b"caf\xe9"))
    assert len(read_audio(Segment(str(path), ""), 30)) == 16_000
