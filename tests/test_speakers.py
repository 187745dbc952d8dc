"""Speaker recognition from end to end, on real clips with the real detector and dlib's network."""

import csv
import shutil
import sys
from dataclasses import replace

import cv2
import pandas as pd
import pytest
import tiny
from support import erc, read_frames, refusal
from test_predict import assert_stored

from erc_platform.corpora import load_corpus
from erc_platform.corpora.manifest_file import write_manifest
from erc_platform.features.store import Store
from erc_platform.predict import Predictor
from erc_platform.runs import Run
from erc_platform.workflows.extraction import Extraction


@pytest.fixture(scope="module")
def scene(sample):
    """One scene of two women, cut into dialogues. Its last two turns are close-ups of Monica and of Rachel."""
    whole = load_corpus(sample)
    turns = next(d for d in whole.dialogues if d[0].dialogue_id == "dev_29")
    parts = {"a": ("train", [1, 2, 3]), "b": ("train", [8, 9, 10]), "c": ("dev", [0]), "d": ("test", [6, 7])}
    dialogues = [
        tuple(replace(turns[n], dialogue_id=name, split=split, text="<script>1</script>") for n in numbers)
        for name, (split, numbers) in parts.items()
    ]
    return replace(whole, dialogues=tuple(dialogues)).with_digests()


@pytest.fixture(scope="module")
def setting(recipe_file, shared, scene, tmp_path_factory):
    """A recipe, and a folder with the scene's manifest, its store and a run."""
    folder = tmp_path_factory.mktemp("speakers")
    detector = shared / "models" / "retinaface_mnet025.onnx"
    words = [*tiny.M2ER, "inputs.text=[]", "inputs.audio=[]", "features.face_frames.input=speaker_faces"]
    words.append(
        f"features.faces={{crop: tracks, embedder: dlib, model: {detector}, max_seconds: 1.5, max_windows: 1}}"
    )
    write_manifest(scene, folder / "scene.parquet")
    tiny.trained(tiny.recipe(recipe_file, *words), scene, Store(str(folder / "store")), folder / "run")
    return words, folder


def methods(folder):
    (chosen,) = (folder / "store" / "features").glob("speaker_faces-*")
    return pd.read_parquet(chosen).set_index("dialogue_id").method


def table(path, scene, names):
    with path.open("w", newline="") as file:
        rows = [["x", name, u.text, u.label, u.video_path] for name, u in zip(names, scene.split("test"), strict=True)]
        csv.writer(file).writerows([["dialogue_id", "speaker", "text", "label", "video"], *rows])
    return path


def photos(folder, scene, names):
    for name, utterance in zip(names, scene.split("test"), strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / name), next(read_frames(utterance.segment("video"), 1, 1))[1])
    return folder


def test_the_gallery_is_learnt_from_train_alone_and_kept_with_the_run(setting, recipe_file, scene):
    words, folder = setting
    assert methods(folder)["d"].tolist() == ["gallery"] * 2
    assert Run.load(folder / "run").record["features"]["speaker_faces"]["models"]["gallery"]["gallery"]["faces"] == 2

    def waiting(split):
        renamed = [tuple(replace(u, speaker="Z") if u.split == split else u for u in d) for d in scene.dialogues]
        corpus, store = replace(scene, dialogues=tuple(renamed)), Store(str(folder / "store"))
        return list(Extraction(tiny.recipe(recipe_file, *words), corpus, store).graph.unbuilt)

    assert (waiting("train"), waiting("dev"), waiting("test")) == (["speaker_faces"], [], [])


def test_the_runs_gallery_serves_its_own_corpus_and_nobody_elses_namesakes(setting, scene, tmp_path):
    run = shutil.copytree(setting[1] / "run", tmp_path / "copy")
    predictor = Predictor.load(run, "cpu")
    assert_stored(run, predictor.predict(table(tmp_path / "own.csv", scene, ["Monica", "Rachel"])).to_pandas())

    # In this user's table, "Rachel" is the person whom the run knows as Monica, and the other way round.
    swapped = table(tmp_path / "swapped.csv", scene, ["Rachel", "Monica"])
    assert predictor.predict(swapped, "run")["missing"].to_pylist() == ["face_frames: no confident match"] * 2
    assert "" in predictor.predict(swapped)["missing"].to_pylist()
    gallery = photos(tmp_path / "photos", scene, ["rachel/1.JPG", "MONICA.png"])
    assert predictor.predict(swapped, gallery)["missing"].to_pylist() == [""] * 2


def test_photos_take_the_learnt_gallerys_place(setting, recipe_file, scene, tmp_path):
    words, folder = setting
    store = Store(str(shutil.copytree(folder / "store", tmp_path / "store")))
    shutil.rmtree(next(tmp_path.glob("store/features/speaker_faces-*")))
    gallery = photos(tmp_path / "photos", scene, ["Monica/1.jpg", "Nobody.jpg"])
    tiny.extracted(tiny.recipe(recipe_file, *words, f"features.speaker_faces.gallery={gallery}"), scene, store)
    assert methods(tmp_path)["d"].iloc[0] == "gallery" != methods(tmp_path)["d"].iloc[1]


@pytest.mark.parametrize(
    ("name", "picture", "message"),
    [
        ("Monica.jpg", None, "does not open as a photo"),
        ("Monica.heic", None, "Save the photos as JPEG or PNG"),
        ("notes.txt", None, "has no photo"),
        ("Somebody.png", lambda frame: frame, "photos of somebody, and none of them speaks"),
        ("Monica.png", lambda frame: 0 * frame, "shows no face"),
        ("Monica.png", lambda frame: cv2.hconcat([frame, frame]), "shows 2 faces"),
    ],
)
def test_a_bad_photo_is_named(setting, scene, tmp_path, name, picture, message):
    (gallery := tmp_path / "photos").mkdir()
    (gallery / name).write_text("words")
    if picture:
        cv2.imwrite(str(gallery / name), picture(next(read_frames(scene.dialogues[-1][0].segment("video"), 1, 1))[1]))
    source = table(tmp_path / "in.csv", scene, ["Monica", "Rachel"])
    assert message in refusal("predict", setting[1] / "run", source, "--gallery", gallery)


def test_the_contact_sheet_shows_boxes_and_coverage(setting, recipe_file, browser, tmp_path):
    words, folder = setting
    command = ["faces", recipe_file, "--data", folder / "scene.parquet", "--store", folder / "store", *words]
    assert erc(*command, "--out", tmp_path / "sheet.html", "--split", "Test").exit_code == 0
    page = browser.new_page()
    page.goto((tmp_path / "sheet.html").as_uri())
    assert page.locator("tbody tr").first.inner_text().split() == ["(everybody)", "2", "2", "2", "100%", "2", "0", "0"]
    assert page.locator("figure .note").all_text_contents() == ["<script>1</script>"] * 2
    assert page.locator("img").evaluate_all("all => all.map(image => image.naturalWidth)") == [960] * 2

    page.locator("#failures").check()
    assert page.locator("figure:visible").count() == 0 and "recurrence" in page.locator("dt").all_text_contents()

    assert erc(*command, "--out", tmp_path / "sheet.png", "--clips", 1).exit_code == 0
    sheet = cv2.imread(str(tmp_path / "sheet.png"))
    green, red = ((sheet == colour).all(axis=-1).nonzero()[1] % 320 for colour in ((60, 230, 60), (60, 60, 240)))
    assert green.min() > 160 > red.min()  # Rachel speaks from the right, and Monica listens on the left.
    assert "reads no faces" in refusal(*command, *tiny.TEXT_ONLY, "--out", tmp_path / "sheet.png")


def test_rows_that_were_computed_before_the_gallery_count_as_computed_now(setting, recipe_file, tmp_path, monkeypatch):
    words, folder = setting
    store = Store(
        str(shutil.copytree(folder / "store", tmp_path / "store", ignore=shutil.ignore_patterns("gallery-*")))
    )
    next((tmp_path / "store").glob("features/faces-*/a-*.parquet")).unlink()
    monkeypatch.setattr(sys.modules[Extraction.__module__], "check_nodes", lambda *args: None)
    monkeypatch.setattr(
        "erc_platform.distributed.extract.run_tasks", lambda work, *args: [tiny.compute(step, store) for step in work]
    )
    output = erc("extract", recipe_file, "--data", folder / "scene.parquet", "--store", store.uri, *words).stdout
    assert next(line.split()[5] for line in output.splitlines() if line.split()[:1] == ["faces"]) == "3"


def test_the_contact_sheet_filters_to_the_clips_with_no_chosen_face(
    recipe_file, corpus, filled_store, browser, tmp_path
):
    erc("faces", recipe_file, "--data", corpus, "--store", filled_store.uri, "--out", tmp_path / "sheet.html")
    (page := browser.new_page()).goto((tmp_path / "sheet.html").as_uri())
    assert page.locator("figure:visible").count() == 30
    page.get_by_label("Show only the 2 with no chosen face").check()
    assert [title[:9] for title in page.locator("figure:visible strong").all_text_contents()] == [
        "train_1/1",
        "train_2/0",
    ]


def test_an_export_holds_the_gallery_only_if_asked(setting, scene, tmp_path):
    source = table(tmp_path / "in.csv", scene, ["Monica", "Rachel"])
    for name, options in (("plain", []), ("faces", ["--with-faces"])):
        erc("export", setting[1] / "run", "--out", tmp_path / name, *options)
        holders = [
            file for file in (tmp_path / name).rglob("*") if file.is_file() and b"monica" in file.read_bytes().lower()
        ]
        assert bool(holders) == bool(options)
    assert "has no gallery" in refusal("predict", tmp_path / "plain", source, "--gallery", "run")
    assert len(Predictor.load(tmp_path / "plain", "cpu").predict(source)) == 2
    assert_stored(tmp_path / "faces", Predictor.load(tmp_path / "faces", "cpu").predict(source).to_pandas())
