"""The files in ../shared/cases that 0.1.0 misread, against the values that come with them."""

import json

import opensmile
import pytest
from support import ROOT

from erc_platform.corpora import load_corpus
from erc_platform.corpora.survey import survey
from erc_platform.corpora.targets import Targets
from erc_platform.extractors import ComParE, Faces
from erc_platform.extractors.video.faces import decode_crop
from erc_platform.features.extraction import LoadedExtractor
from erc_platform.features.spec import FeatureSpec
from erc_platform.predict.inputs import Reading, read_input

CASES = sorted(path.parent.name for path in ROOT.parent.glob("shared/cases/*/expected.json"))


@pytest.fixture(scope="module")
def measure():
    names = opensmile.Smile(opensmile.FeatureSet.ComParE_2016).feature_names
    extractors = ComParE(), Faces(crop="frame", every=1, max_crops=1000, size=64)
    specs = [LoadedExtractor(FeatureSpec(extractor.kind, extractor, {}, "fp32")) for extractor in extractors]

    def rows(manifest):
        for sound, video in zip(*(spec(manifest.dialogues)[0] for spec in specs), strict=True):
            found = {}
            if sound.columns:
                found["centroid_hz"] = sound.columns["values"][names.index("pcm_fftMag_spectralCentroid_sma_amean")]
            if video.columns:
                *_, width, height = video.columns["boxes"][0]
                quarters = decode_crop(video.columns["crops"][0], 2).mean(axis=2).ravel()
                corner = ["top left", "top right", "bottom left", "bottom right"][quarters.argmax()]
                found |= {"frames": len(video.columns["frames"]), "aspect": width / height, "bright_corner": corner}
            yield found

    return rows


@pytest.mark.parametrize("name", CASES or ["none"])
def test_a_case_gives_its_expected_values(shared, measure, name):
    folder = shared / "cases" / name
    case = json.loads((folder / "expected.json").read_bytes())
    if case["kind"] == "predict":
        for turn, expected in zip(
            read_input(folder / case["input"], Targets(()), True, Reading()), case["turns"], strict=True
        ):
            assert {key: getattr(turn, key) for key in expected} == pytest.approx(expected, abs=0.02)
        return
    manifest = load_corpus(folder / "turns.csv", "csv").with_digests()
    assert list(survey(manifest)) == []
    for found, expected in zip(measure(manifest), case["rows"], strict=True):
        for key, tolerance in {"centroid_hz": 15, "frames": 1, "aspect": 0.03, "bright_corner": 0}.items():
            assert key not in expected or found[key] == pytest.approx(expected[key], abs=tolerance)
