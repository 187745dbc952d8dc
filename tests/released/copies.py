"""What the tests of each release's stored files share."""

import shutil

import pandas as pd
import pytest
from support import erc


def work_in_a_copy(source, tmp_path, monkeypatch):
    """Makes a copy the working folder. Any work that would start Ray then fails the test."""
    folder = shutil.copytree(source, tmp_path / source.name, copy_function=shutil.copyfile)
    for path in (folder, *folder.rglob("*/")):
        path.chmod(0o755)
    monkeypatch.chdir(folder)
    monkeypatch.setattr("erc_platform.distributed.capacity.connect", lambda: pytest.fail("it computes something again"))
    return folder


def succeeds(*words):
    result = erc(*words)
    assert result.exit_code == 0, result.output
    return result.output


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def assert_same_predictions(found, expected):
    columns = ["dialogue_id", "utterance_id", "predicted", *expected.filter(like="p_")]
    pd.testing.assert_frame_equal(found[columns], expected[columns].reset_index(drop=True), atol=1e-4, rtol=0)
