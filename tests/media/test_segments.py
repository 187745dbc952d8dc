"""Random segments of generated files, against FFmpeg's decode of each from its start."""

import random

import av
import numpy as np
import pytest
from scipy.signal import correlate

from erc_platform.io.media import SAMPLE_RATE, Absent, Segment, duration, read_audio, read_video

SECONDS = 12
H264 = "libx264 -preset veryfast -bf 2"
FILES = [
    ("mp4", H264, "aac"),
    ("mp4", "libx264 -preset veryfast -x264-params open-gop=1", "aac -movflags frag_keyframe+empty_moov"),
    ("mov", "mpeg4 -bf 2", "pcm_s24le"),
    ("mkv", H264, "libopus"),
    ("mkv", "libx264 -preset veryfast -intra-refresh 1", "ac3 -live 1"),
    ("webm", "libvpx -deadline realtime", "libvorbis"),
    ("webm", "libvpx-vp9 -deadline realtime", "libopus -live 1"),
    ("ts", H264, "aac"),
    ("m2ts", "mpeg2video -bf 2", "ac3"),
    ("mpg", "mpeg1video", "mp2 -b:a 32k"),
    ("vob", "mpeg2video -bf 2", "ac3"),
    ("avi", "mpeg4 -bf 2", "libmp3lame"),
    ("flv", H264, "aac"),
    ("wmv", "wmv2", "wmav2"),
    ("mp3", None, "libmp3lame -q:a 4 -write_xing 0"),
    ("aac", None, "aac"),
    ("ogg", None, "libvorbis"),
    ("flac", None, "flac"),
    ("wav", None, "adpcm_ms"),
]
KEEP_GAPS = ("mkv", "webm", "ts", "m2ts", "flv")


def generate(ffmpeg, path, video, audio, draw):
    """Noise, which matches itself at one lag alone, and frames that all differ. Some have gaps and late tracks."""
    gaps, late = path.suffix[1:] in KEEP_GAPS, [0, 0]
    late[draw.randrange(2)] = draw.choice([0, 1.7]) * gaps
    sound = f"anoisesrc=d={SECONDS}:r=48000:a=0.8:seed={draw.randrange(99)},lowpass=900"
    words = ["-itsoffset", late[0], "-f", "lavfi", "-i", sound]
    if video:
        picture = f"testsrc2=s=96x64:r={draw.choice([25, 30])}:d={SECONDS}"
        words += ["-itsoffset", late[1], "-f", "lavfi", "-i", picture, "-pix_fmt", "yuv420p", "-fps_mode", "vfr"]
        words += ["-c:v", *video.split(), "-g", draw.choice([6, 40, 150])]
        words += ["-vf", "select='not(between(t,6,8.5))'"] * gaps
    words += ["-af", "aselect='not(between(t,3,4.2))'"] * gaps
    ffmpeg(*words, "-c:a", *audio.split(), "-output_ts_offset", draw.choice([0, 100]) * gaps, path)


def from_the_start(ffmpeg, path, video):
    """The sound, the frames' times and the frames."""
    with av.open(path) as file:
        origin, frames = (file.start_time or 0) / 1e6, file.decode(video=0) if video else ()
        times = [
            float(f.best_effort_timestamp * f.time_base) - origin for f in frames if f.best_effort_timestamp is not None
        ]
    placed = f"asetpts=PTS-{origin}/TB,aresample=async=1:min_hard_comp=0.04:first_pts=0"
    raw = ffmpeg("-copyts", "-i", path, "-af", placed, "-ac", 1, "-ar", SAMPLE_RATE, "-f", "s16le", "-")
    sound = np.frombuffer(raw, np.int16) / 32768
    if not video:
        return sound, None, None
    raw = ffmpeg("-i", path, "-fps_mode", "passthrough", "-f", "rawvideo", "-pix_fmt", "yuv420p", "-")
    return sound, np.array(times), np.frombuffer(raw, np.uint8).reshape(-1, 96, 96)[:, :64]


def assert_same_sound(segment, whole):
    first, last = (round(time * SAMPLE_RATE) for time in (segment.start, segment.end))
    expected = whole[first:last]
    if np.count_nonzero(expected) < 500:
        if not whole[max(first - 500, 0) : last + 500].any():
            with pytest.raises(Absent):
                read_audio(segment, 30)
        return
    found, reach = read_audio(segment, 30), SAMPLE_RATE // 50
    assert len(found) == len(expected)
    # On each side of a gap the sound has a lag of its own, by the rounding of its timestamps.
    for at in range(0, len(found) - 1600, 1600):
        piece, around = found[at : at + 1600], whole[max(first + at - reach, 0) : first + at + 1600 + reach]
        if np.count_nonzero(around) > 0.99 * len(around):
            assert correlate(around, piece, "valid").max() > 0.8 * (piece @ piece) > 0, (segment, at)
        elif not around.any():
            assert not piece.any(), (segment, at)


def assert_same_frames(segment, times, pictures):
    showing = np.flatnonzero(times <= segment.start + 1e-5)[-1:]
    wanted = [*showing, *np.flatnonzero((times > segment.start + 1e-5) & (times < segment.end - 1e-5))]
    if not wanted:
        with pytest.raises(Absent):
            list(read_video(segment, 30))
        return
    frames = list(read_video(segment, 30))
    assert [frame.time for frame in frames] == pytest.approx((times[wanted] - segment.start).clip(0), abs=1e-4), segment
    errors = np.abs(np.stack([frame.picture("gray") for frame in frames]).astype(int) - pictures[wanted])
    assert errors.mean(axis=(1, 2)).max() < 0.5, segment


@pytest.mark.parametrize(("suffix", "video", "audio"), FILES, ids=[f"{n}-{file[0]}" for n, file in enumerate(FILES)])
def test_a_segment_is_that_part_of_a_decode_from_the_start(ffmpeg, tmp_path, suffix, video, audio):
    draw, path = random.Random(f"{suffix} {video} {audio}"), tmp_path / f"recording.{suffix}"
    generate(ffmpeg, path, video, audio, draw)
    sound, times, pictures = from_the_start(ffmpeg, path, video)
    assert duration(str(path)) == pytest.approx(max(len(sound) / SAMPLE_RATE, times[-1] if video else 0), abs=0.15)
    segments = []
    for start in [0, *(round(draw.uniform(0, SECONDS - 1), draw.choice([0, 3])) for _ in range(14))]:
        segments.append(
            segment := Segment(str(path), "digest", start, min(start + draw.uniform(0.3, 3), SECONDS - 0.2))
        )
        assert_same_sound(segment, sound)
        if video:
            assert_same_frames(segment, times, pictures)
    # The file stayed open, and what was read from it before makes no difference.
    late = max(segments, key=lambda segment: segment.start)
    np.testing.assert_array_equal(read_audio(late, 30), read_audio(Segment(late.path, "", late.start, late.end), 30))
    for read in (read_audio, read_video)[: 2 if video else 1]:
        with pytest.raises(Absent):
            list(read(Segment(str(path), "digest", SECONDS + 3, SECONDS + 4), 30))
