"""Which unit a report resamples, for each protocol, in runs of this version and of earlier ones."""

from dataclasses import replace

import made_up
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import erc_platform as erc
from erc_platform.corpora.folds import make_folds
from erc_platform.io.outputs import Output
from erc_platform.recipe import load_recipe
from erc_platform.reports.statistics import Outcomes
from erc_platform.runs.run import write_run
from erc_platform.runs.unit_columns import unit_columns

SPLITS = ["train"] * 6 + ["dev"] * 2 + ["test"] * 4


def clips(**columns):
    """Twelve speakers with five lone clips each. A column is a function of the speaker's and the clip's number."""
    return [
        {"audio": f"{speaker}-{clip}.wav", "speaker": f"S{speaker}", "label": "ab"[clip % 2]}
        | {name: value(speaker, clip) for name, value in columns.items()}
        for speaker in range(12)
        for clip in range(5)
    ]


def talks(speaker_of, **columns):
    """Twelve scenes of three dialogues, with two turns each."""
    return [
        {"dialogue_id": f"{scene}-{talk}", "speaker": speaker_of(scene, turn), "label": "ab"[turn]}
        | {"text": f"turn {turn} of talk {talk} in scene {scene}, which has enough words to be told from the others"}
        | {name: value(scene, talk) for name, value in columns.items()}
        for scene in range(12)
        for talk in range(3)
        for turn in range(2)
    ]


def given(number, _):
    return SPLITS[number]


def pairs(scene, turn):
    return f"{scene}{'FM'[turn]}"


def read(rows, folder):
    table = pd.DataFrame(rows)
    for name in table.get("audio", ()):
        (folder / name).write_text(name)
    table.to_csv(folder / "corpus.csv", index=False)
    return erc.load_corpus(folder / "corpus.csv")


def write(folder, manifest, fold, recorded):
    """Writes a run that predicts the first label. Only a `recorded` one has the columns that 0.2.0 lacked."""
    rows = [utterance for split in ("dev", "test") for utterance in manifest.split(split)]
    names = ["split", "dialogue_id", "utterance_id", "speaker", "text", "label"]
    table = {name: [getattr(row, name) for row in rows] for name in names}
    predictions = table | {"predicted": ["a"] * len(rows), "p_a": np.ones(len(rows)), "p_b": np.zeros(len(rows))}
    utterances = pa.table(table | unit_columns(manifest, rows) if recorded else table).drop_columns("label")
    record = {"identity": "", "corpus": "csv", "protocol": manifest.protocol, "labels": ["a", "b"], "fold": fold}
    record |= {"features": {}, "inputs": {}, "dialogues": {}}
    metrics = {split: {"rows": 1, "weighted_f1": 0.5} for split in ("dev", "test")}
    return write_run(Output(folder), load_recipe("m2er-text"), record, {}, utterances, pa.table(predictions), metrics)


def resampled(runs, split="test"):
    units = Outcomes.of([runs], split).units
    return units and str(units)


SINGLE_RUNS = {
    "drawn by speaker": (clips(speaker=lambda s, c: f"S{s}-{c % 2}-{c // 4}"), None),
    "given, with new speakers": (clips(split=given), "4 speakers"),
    "given, with dev drawn": (clips(split=lambda s, c: "test" if s > 8 else "train"), "3 speakers"),
    "given, with train's speakers": (clips(split=lambda s, c: "test" if c > 3 else "train"), "12 dialogues"),
    "pairs who talk": (talks(pairs, split=given), "4 groups of speakers"),
    "one cast throughout": (talks(lambda scene, turn: "AB"[turn], split=given), "12 dialogues"),
    "no speakers": (talks(lambda scene, turn: "", split=given), "12 dialogues"),
    "one pair": (talks(pairs, split=lambda s, t: "test" if s == 11 else "dev" if s == 10 else "train"), "2 speakers"),
}


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize("case", SINGLE_RUNS)
def test_a_run_and_its_export_resample_what_was_held_out(case, recorded, tmp_path):
    rows, expected = SINGLE_RUNS[case]
    manifest = read(rows, tmp_path)
    expected = expected or f"{len({utterance.speaker for utterance in manifest.split('test')})} speakers"
    run = write(tmp_path / "run", manifest, None, recorded)
    assert resampled([run]) == expected
    erc.export(run, tmp_path / "export")
    assert resampled([erc.Run.load(tmp_path / "export")]) == expected


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize(
    ("rows", "folds", "expected"),
    [
        (clips(), "speaker", "12 speakers"),
        (clips(), 3, "12 speakers"),
        (clips(site=lambda speaker, clip: f"site{speaker % 4}"), "site", "4 folds"),
        (talks(pairs), 3, "12 groups of speakers"),
        (talks(lambda scene, turn: "AB"[turn]), 3, "36 dialogues"),
        (talks(lambda scene, turn: f"S{(scene + turn) % 12}"), "speaker", "12 speakers"),
    ],
)
def test_a_cross_validation_resamples_what_its_folds_hold_out(rows, folds, expected, recorded, tmp_path):
    folds = make_folds(read(rows, tmp_path), folds)
    assert resampled([write(tmp_path / fold.name, fold.manifest, fold.name, recorded) for fold in folds]) == expected


def test_one_speaker_who_is_also_in_train_does_not_split_the_others_up(tmp_path):
    manifest = read(clips(split=lambda s, c: "train" if (s, c) == (11, 0) else SPLITS[s]), tmp_path)
    run = write(tmp_path / "run", manifest, None, recorded=True)
    assert resampled([run]).startswith("7 groups of dialogues") and resampled([run], "dev") == "2 speakers"


def test_two_guests_in_one_dialogue_leave_the_dialogues_as_units(tmp_path):
    rows = talks(lambda scene, turn: "AB"[turn], split=given)
    rows[-2:] = [row | {"speaker": f"guest of {row['speaker']}"} for row in rows[-2:]]
    assert resampled([write(tmp_path / "run", read(rows, tmp_path), None, recorded=True)]) == "12 dialogues"


def test_copies_of_a_dialogue_count_once(tmp_path):
    rows = talks(lambda scene, turn: "AB"[turn], split=given)
    rows += [row | {"dialogue_id": f"copy of {row['dialogue_id']}"} for row in rows]
    assert resampled([write(tmp_path / "run", read(rows, tmp_path), None, recorded=True)]) == "12 distinct dialogues"


def test_an_earlier_export_that_may_have_held_speakers_out_has_no_interval(tmp_path):
    run = erc.Run.load(made_up.write_system(tmp_path / "run", 1, seeds=1) / "seed-0")
    exported = run.record | {"withheld": ["the corpus's text and speakers' names"]}
    for protocol in ("", "splits drawn by speaker with seed 0"):
        assert resampled([replace(run, record=exported | {"protocol": protocol})]) is None
    by_dialogue = exported | {"protocol": "splits drawn by dialogue with seed 0"}
    assert resampled([replace(run, record=by_dialogue)]) == resampled([run])
