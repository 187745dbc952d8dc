import re

import tiny
from support import erc


def results(output):
    return dict(re.findall(r"^ (\w+) .* (ok|does not run) *$", output, re.MULTILINE))


def test_every_feature_of_a_sound_recipe_runs(recipe_file):
    result = erc("doctor", recipe_file, *tiny.M2ER)
    assert result.exit_code == 0
    assert results(result.stdout) == dict.fromkeys(["text", "elmo", "spectrogram", "faces", "face_frames"], "ok")


def test_each_broken_model_is_named_and_what_reads_it_is_still_tried(recipe_file, models):
    broken = ["features.commonsense.model=/no/such/model", f"features.face_cnn3d.model={models / 'roberta'}"]
    result = erc("doctor", recipe_file, *broken)
    assert result.exit_code == 2
    assert results(result.stdout) == {
        **dict.fromkeys(["text", "knowledge", "compare", "faces"], "ok"),
        **dict.fromkeys(["commonsense", "face_cnn3d"], "does not run"),
    }
    assert "features.commonsense.model: cannot get the model /no/such/model" in result.stderr
    assert "does not load as a face_cnn3d model" in result.stderr
