"""Files that are unusual in one way each. Their sound is a tone that rises by 100 Hz a second, to tell the time."""

import struct

import numpy as np
import pytest

from erc_platform.io.media import SAMPLE_RATE, Absent, Segment, Unreadable, duration, read_audio, read_video


def rising(hertz, seconds):
    return f"aevalsrc=0.3*sin(2*PI*({hertz}*t+50*t*t)):s=48000:d={seconds}"


def lavfi(*sources):
    return [word for source in sources for word in ("-f", "lavfi", "-i", source)]


def pitch(path, start, end):
    samples = read_audio(Segment(str(path), "digest", start, end), 30)
    assert len(samples) == round((end - start) * SAMPLE_RATE) and samples.std() > 0.02
    power = np.abs(np.fft.rfft(samples * np.hanning(len(samples)))) ** 2
    return np.average(np.fft.rfftfreq(len(samples), 1 / SAMPLE_RATE), weights=power)


def pictures(path, start=None, end=None):
    return [frame.picture() for frame in read_video(Segment(str(path), "digest", start, end), 30)]


@pytest.mark.parametrize(
    ("suffix", "codecs"),
    [("mp3", []), ("ts", ["-c:v", "libx264"]), ("vob", []), ("aac", []), ("ogg", []), ("opus", [])],
)
def test_joined_files_play_one_after_the_other(ffmpeg, tmp_path, suffix, codecs):
    filmed = suffix in ("ts", "vob")
    for name, hertz in (("black", 300), ("white", 700)):
        picture = [f"color={name}:s=32x32:r=25:d=4"] * filmed
        ffmpeg(*lavfi(rising(hertz, 4), *picture), *codecs, tmp_path / f"{name}.{suffix}")
    joined = tmp_path / f"joined.{suffix}"
    joined.write_bytes(b"".join((tmp_path / f"{name}.{suffix}").read_bytes() for name in ("black", "white")))
    assert duration(str(joined)) == pytest.approx(8, abs=0.25)
    found = [pitch(joined, start, start + 1) for start in (6, 1, 3.5, 4.5, 2.5)]
    assert found == pytest.approx([950, 450, 700, 800, 600], abs=20)
    if filmed:
        assert [{round(p.mean() / 255) for p in pictures(joined, t, t + 1)} for t in (6, 1, 3.5)] == [{1}, {0}, {0, 1}]


@pytest.mark.parametrize("suffix", ["mp3", "aac"])
def test_a_change_of_sample_rate_keeps_the_time(ffmpeg, tmp_path, suffix):
    for rate, hertz in ((48_000, 300), (22_050, 700)):
        ffmpeg(*lavfi(rising(hertz, 4)), "-ar", rate, tmp_path / f"{rate}.{suffix}")
    joined = tmp_path / f"joined.{suffix}"
    joined.write_bytes(b"".join((tmp_path / f"{rate}.{suffix}").read_bytes() for rate in (48_000, 22_050)))
    assert [pitch(joined, start, start + 1) for start in (5.5, 2, 6.5)] == pytest.approx([900, 550, 1000], abs=20)


def test_a_bad_packet_is_skipped_and_a_segment_of_them_is_unreadable(ffmpeg, tmp_path):
    import av

    ffmpeg(
        *lavfi(rising(300, 6), "testsrc=s=32x32:r=10:d=6"), "-c:v", "mjpeg", "-c:a", "flac", path := tmp_path / "a.mkv"
    )
    content = bytearray(path.read_bytes())
    with av.open(path) as container:
        for packet in container.demux():
            if packet.size and any(a <= packet.pts * packet.time_base < b for a, b in ((1.45, 1.55), (3, 5))):
                at = content.index(bytes(packet), packet.pos)
                content[at : at + packet.size] = bytes([1]) * packet.size
    path.write_bytes(content)
    assert pitch(path, 1, 2) == pytest.approx(450, abs=15) and len(pictures(path, 1, 2)) == 9
    for read in (read_audio, read_video):
        with pytest.raises(Unreadable):
            list(read(Segment(str(path), "digest", 3.2, 4.8), 30))


@pytest.mark.parametrize("suffix", ["mkv", "mp4"])
def test_the_default_tracks_are_read(ffmpeg, tmp_path, suffix):
    sources = lavfi(rising(2000, 2), rising(300, 2), "color=black:s=32x32:d=2", "color=white:s=32x32:d=2")
    flags = [word for kind in "av" for word in (f"-disposition:{kind}:0", 0, f"-disposition:{kind}:1", "default")]
    ffmpeg(*sources, *(word for n in range(4) for word in ("-map", n)), *flags, path := tmp_path / f"a.{suffix}")
    assert pitch(path, 0, 1) == pytest.approx(350, abs=15) and pictures(path)[0].mean() > 250


@pytest.mark.parametrize(
    ("pan", "codec", "level"),
    [
        ("stereo|c0=c0|c1=-1*c0", "pcm_s16le", 1),
        ("stereo|c0=-0.8*c0|c1=c0", "pcm_u8", 0.9),
        ("stereo|c0=c0|c1=-1*c0", "aac", 1),
        ("5.1|FL=c0|FR=-1*c0", "flac", 1 / 3),
        ("2.1|LFE=c0", "flac", 1 / 3),
        ("stereo|c0=c0", "flac", 1 / 2),
    ],
)
def test_a_downmix_keeps_the_sound(ffmpeg, tmp_path, pan, codec, level):
    ffmpeg(*lavfi(rising(300, 2)), "-af", f"pan={pan}", "-c:a", codec, path := tmp_path / "a.mka")
    assert pitch(path, 1, 1.9) == pytest.approx(445, abs=15)
    assert read_audio(Segment(str(path), ""), 30).std() == pytest.approx(level * 0.3 / 2**0.5, rel=0.05)


@pytest.mark.parametrize(
    "matrix", [(a, 0, 0, d) for a in (1, -1) for d in (1, -1)] + [(0, b, c, 0) for b in (1, -1) for c in (1, -1)]
)
def test_every_rotation_and_reflection_is_shown_as_ffmpeg_shows_it(ffmpeg, tmp_path, matrix):
    ffmpeg(*lavfi("color=black:s=64x48:r=5:d=1,drawbox=0:0:32:12:white:fill"), path := tmp_path / "a.mp4")
    content = bytearray(path.read_bytes())
    at = content.index(b"tkhd") + 44
    content[at : at + 20] = struct.pack(">5i", *(value << 16 for value in (*matrix[:2], 0, *matrix[2:])))
    path.write_bytes(content)
    expected = np.frombuffer(ffmpeg("-i", path, "-frames:v", 1, "-f", "rawvideo", "-pix_fmt", "bgr24", "-"), np.uint8)
    np.testing.assert_allclose(pictures(path)[0].astype(int), expected.reshape(48 if matrix[0] else 64, -1, 3), atol=4)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_a_square_is_square_whatever_the_pixels_shape(ffmpeg, tmp_path, suffix):
    square = "color=black:s=128x72:r=25:d=1,drawbox=16:8:48:48:white:fill,scale=96:72"
    ffmpeg(*lavfi(square), "-c:v", "libx264", path := tmp_path / f"a.{suffix}")
    frame = next(read_video(Segment(str(path), ""), 30))
    for bright in (frame.picture()[..., 0] > 128, frame.picture("gray") > 128):
        assert bright.shape == (72, 128) and (bright.any(axis=0).sum(), bright.any(axis=1).sum()) == (48, 48)


def test_the_last_frame_stays_while_the_sound_goes_on_but_not_where_the_file_was_cut_short(ffmpeg, tmp_path):
    sources = lavfi(rising(300, 10), "testsrc=s=32x32:r=5:d=2")
    ffmpeg(*sources, "-movflags", "faststart", path := tmp_path / "a.mp4")
    for start in (8, 5, 9):
        np.testing.assert_array_equal(pictures(path, start, start + 0.5), pictures(path)[-1:])
    (short := tmp_path / "short.mp4").write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(Absent):
        pictures(short, 8, 9)


@pytest.mark.parametrize(
    "options", ["-write_xing 0 -f mp3", "-f adts", "-seekable 0 -f avi", "-c:a pcm_s16le -live 1 -f matroska"]
)
def test_a_length_is_never_guessed_from_the_bit_rate(ffmpeg, tmp_path, options):
    loud_then_quiet = r"aevalsrc=if(lt(t\,6)\,random(0)-0.5\,0):s=16000:d=20"
    picture = ["testsrc=s=320x240:r=2:d=20"] * ("matroska" in options)
    ffmpeg(*lavfi(loud_then_quiet, *picture), "-q:a", 4, *options.split(), path := tmp_path / "memo")
    assert duration(str(path)) == pytest.approx(20, abs=0.2)
