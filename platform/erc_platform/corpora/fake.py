"""Builds fake corpora, for the demo and for tests."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from erc_platform.corpora.meld import CLIP_FOLDERS, LABELS

FRAME_RATE = 25
SAMPLE_RATE = 48_000

Line = tuple[str, str, str]
"""A speaker, their words and the emotion."""


def write_clip(path: Path, frames: Iterable[np.ndarray], sound: np.ndarray | None, layout: str = "stereo") -> None:
    """An MP4 of BGR frames [H, W, 3] at 25 a second, with float sound [channels, samples] at 48 kHz."""
    import av

    pictures = list(frames)
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", format="mp4") as container:
        video = container.add_stream("mpeg4", rate=FRAME_RATE)
        video.codec_context.height, video.codec_context.width = pictures[0].shape[:2]
        video.codec_context.thread_count = 1
        if sound is not None:
            audio = container.add_stream("aac", rate=SAMPLE_RATE, layout=layout)
            samples = av.AudioFrame.from_ndarray(np.ascontiguousarray(sound, np.float32), "fltp", layout)
            samples.sample_rate, samples.pts = SAMPLE_RATE, 0
            container.mux([*audio.encode(samples), *audio.encode(None)])
        for picture in pictures:
            container.mux(video.encode(av.VideoFrame.from_ndarray(picture, "bgr24")))
        container.mux(video.encode(None))


def write_acted_clip(path: Path, emotion: int, seconds: float, seed: int) -> None:
    """A cartoon face whose mouth, and a tone whose pitch, follow the emotion's number."""
    import cv2

    random = np.random.default_rng(seed)
    background = random.integers(40, 120, 3)
    frames = []
    for index in range(max(round(seconds * FRAME_RATE), 1)):
        frame = np.full((120, 160, 3), background, np.uint8)
        x = 80 + round(6 * np.sin(index / 3 + seed))
        cv2.circle(frame, (x, 60), 48, (120, 200, 240), -1)
        for eye in (x - 18, x + 18):
            cv2.circle(frame, (eye, 45), 5, (30, 30, 30), -1)
        cv2.ellipse(frame, (x, 80), (22, 2 + 3 * (emotion // 2)), 180 * (emotion % 2), 0, 180, (30, 30, 120), 3)
        frames.append(frame)
    time = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    phase = 2 * np.pi * (120 + 35 * emotion + random.normal(0, 8)) * time
    voice = sum(np.sin(k * phase) / k for k in range(1, 6)) * 0.1 * (1.2 + np.sin(2 * np.pi * 4 * time))
    write_clip(path, frames, voice + random.normal(0, 0.005, (2, len(time))))


def write_meld(root: Path, splits: Mapping[str, Sequence[Sequence[Line]]], clip_seconds: float | None = None) -> None:
    """Dialogues in MELD's layout; with `clip_seconds`, a generated clip for each line."""
    root.mkdir(parents=True, exist_ok=True)
    header = ["Utterance", "Speaker", "Emotion", "Dialogue_ID", "Utterance_ID", "StartTime", "EndTime"]
    end = f"0:00:{clip_seconds or 1:06.3f}".replace(".", ",")
    seed = 0
    for split, dialogues in splits.items():
        with (root / f"{split}_sent_emo.csv").open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(header)
            for dialogue, lines in enumerate(dialogues):
                for utterance, (speaker, text, emotion) in enumerate(lines):
                    writer.writerow([text, speaker, emotion, dialogue, utterance, "0:00:00,000", end])
                    if clip_seconds:
                        seed += 1
                        clip = root / CLIP_FOLDERS[split] / f"dia{dialogue}_utt{utterance}.mp4"
                        write_acted_clip(clip, LABELS.index(emotion), clip_seconds, seed)
