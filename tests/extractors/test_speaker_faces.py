"""The choice among tracks, on made-up people whose faces are known."""

import numpy as np
import pytest

from erc_platform.extractors import Faces, SpeakerFaces
from erc_platform.extractors.base import Row, Turn
from erc_platform.extractors.inference.runtime import Runtime
from erc_platform.extractors.video.embedders import unit
from erc_platform.extractors.video.gallery import Sighting, learn, write_gallery

PEOPLE = dict(zip("abcdefgh", np.eye(64, dtype=np.float32), strict=False))


def turn(speaker, *shots, random=None):
    """Each shot maps the people in it to how likely their mouths say that they speak. A crop is its person's letter."""
    random = random or np.random.default_rng(0)
    tracks = [(frame, person, speaking) for frame, shot in enumerate(shots) for person, speaking in shot.items()]
    frames, people, speaking = map(list, zip(*tracks, strict=True))
    embeddings = unit(np.stack([PEOPLE[person] for person in people]) + random.normal(0, 0.06, (len(people), 64)))
    columns = {"frames": frames, "tracks": list(range(len(people))), "boxes": frames, "crops": people}
    columns |= {"embeddings": embeddings, "clarity": [1] * len(people), "speaking": speaking}
    return Turn(speaker=speaker, upstream=Row(columns))


def choose(turns, folder=None, **gallery):
    if gallery:
        write_gallery({name: PEOPLE[person] for name, person in gallery.items()}, folder)
    rows = SpeakerFaces().load(Runtime({"gallery": folder} if gallery else {}))([turns])
    return [row.reason or f"{row.columns['method']} {''.join(row.columns['crops'])}" for row in rows]


@pytest.mark.parametrize("seed", range(5))
def test_a_gallery_is_learnt_although_a_listener_is_shown_more_often_than_the_speaker(seed):
    random, sightings = np.random.default_rng(seed), []
    for dialogue in range(40):
        for speaker in random.choice(list("abc"), 8):
            shot = {"h": random.uniform(0.1, 0.6)} | (
                {speaker: random.uniform(0.4, 0.9)} if random.random() < 0.6 else {}
            )
            shot |= {
                person: random.uniform(0.1, 0.6) for person in "abc" if person != speaker and random.random() < 0.5
            }
            sightings.append(
                Sighting.of(dialogue, f" {speaker.upper()}", turn("", shot, random=random).upstream.columns)
            )
    for dialogue, name, person in [(0, "Waiter", "d"), (1, "Waiter", "e"), (2, "All", "a"), (3, "All", "a")] * 3:
        sightings.append(Sighting.of(dialogue, name, turn("", {person: 0.9}, random=random).upstream.columns))
    gallery = learn(sightings, 0.3, {}, fewest_turns=3, fewest_dialogues=2)
    assert sorted(gallery) == list("abc") and all(face @ PEOPLE[name] > 0.95 for name, face in gallery.items())


def test_a_known_speaker_is_found_in_every_shot_or_masked(tmp_path):
    turns = [turn("ANN", {"b": 0.9, "a": 0.3}, {"b": 0.9}, {"a": 0.5}), turn("Ann", {"b": 0.9, "c": 0.9})]
    assert choose(turns, tmp_path, ann="a", ben="b") == ["gallery aa", "no confident match"]


@pytest.mark.parametrize(
    ("embedder", "lowest_speaking", "lowest_still"), [("dlib", 0.15, 0.45), ("sface", 0.363, 0.513)]
)
def test_each_embedder_has_its_own_lowest_cosine(tmp_path, embedder, lowest_speaking, lowest_still):
    write_gallery({"ann": PEOPLE["a"]}, tmp_path)
    choose = SpeakerFaces().settled({}, Faces(crop="tracks", embedder=embedder)).load(Runtime({"gallery": tmp_path}))
    for speaking, lowest in ((1, lowest_speaking), (0, lowest_still)):
        for cosine, status in ((lowest - 0.002, "absent"), (lowest + 0.002, "ok")):
            face = cosine * PEOPLE["a"] + (1 - cosine**2) ** 0.5 * PEOPLE["b"]
            columns = turn("", {"b": speaking}).upstream.columns | {"embeddings": [face]}
            assert choose([[Turn(speaker="Ann", upstream=Row(columns))]])[0].status == status


def test_a_stranger_is_the_face_that_recurs_in_their_turns_and_not_a_known_one(tmp_path):
    turns = [turn("Guest", {"a": 0.9, "c": 0.6}), turn("Guest", {"a": 0.9}), turn("Guest", {"c": 0.5, "d": 0.7})]
    assert choose(turns, tmp_path, ann="a") == ["recurrence c", "no confident match", "recurrence c"]


def test_two_people_who_are_always_both_shown_are_told_apart_by_their_mouths():
    turns = [turn("x", {"a": 0.7, "b": 0.3}), turn("y", {"a": 0.3, "b": 0.7})] * 2
    assert choose(turns) == ["recurrence a", "recurrence b"] * 2
    assert set(choose([turn(name, {"a": 0.5, "b": 0.5}) for name in "xyxy"])) == {"no confident match"}


def test_a_single_or_unnamed_turn_goes_by_the_mouth_alone():
    turns = [turn("", {"a": 0.8, "b": 0.3}), turn("", {"a": 0.2, "b": 0.8}), turn("", {"a": 0.8, "b": 0.75})]
    assert choose([*turns, turn("Once", {"c": 0.3})]) == ["mouth a", "mouth b", *["no confident match"] * 2]
