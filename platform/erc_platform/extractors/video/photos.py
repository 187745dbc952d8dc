"""A gallery from a folder of photos: `Ann/1.jpg` and `Ann/2.png`, or `Ann.jpg`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from erc_platform.errors import UserError
from erc_platform.extractors.video.detectors import Find, areas, shrunk
from erc_platform.extractors.video.embedders import Embedder
from erc_platform.extractors.video.gallery import Gallery, name_key

SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")
LONGER_SIDE = 1280
DOMINANT = 2
"""Among several faces, the subject's must have this many times the area of the next."""


def list_photos(folder: Path) -> dict[str, list[Path]]:
    if not folder.is_dir():
        raise UserError(f"The gallery {folder} is not a folder (from {Path.cwd()}). Give a folder of photos per name.")
    photos: dict[str, list[Path]] = {}
    for entry in sorted(folder.glob("[!._]*")):
        files = [file for file in (sorted(entry.glob("[!.]*")) if entry.is_dir() else [entry]) if _is_photo(file)]
        if not files and (entry.is_dir() or entry.suffix.lower() in (".heic", ".heif", ".avif", ".gif")):
            raise UserError(f"{entry} gives no photo that can be read. Save the photos as JPEG or PNG.")
        if files:
            photos.setdefault(name_key(entry.name if entry.is_dir() else entry.stem), []).extend(files)
    if not photos:
        raise UserError(f"The gallery {folder} has no photo. Put each person's in a folder with their name.")
    return photos


def _is_photo(file: Path) -> bool:
    return file.suffix.lower() in SUFFIXES and file.is_file()


def from_photos(photos: Mapping[str, Sequence[Path]], find: Find, embedder: Embedder) -> Gallery:
    people = [[_subject(file, find, embedder) for file in files] for files in photos.values()]
    return dict(zip(photos, embedder(people), strict=True))


def _subject(file: Path, find: Find, embedder: Embedder) -> np.ndarray:
    import cv2

    if (picture := cv2.imread(str(file))) is None:
        raise UserError(f"{file} does not open as a photo. Replace it, or take it out of the gallery.")
    (faces,) = find([picture := shrunk(picture, LONGER_SIDE)])
    if not len(faces):
        raise UserError(f"{file} shows no face that the detector finds. Replace it, or take it out of the gallery.")
    if len(faces) > 1 and areas(faces[0]) < DOMINANT * areas(faces[1]):
        raise UserError(f"{file} shows {len(faces)} faces, and none stands out. Crop it to one.")
    return embedder.align(picture, faces[0])
