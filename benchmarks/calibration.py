"""Measures the probabilities of runs that are trained and calibrated on few clips.

    python -m benchmarks.calibration --data emodb.csv

Each draw trains `speech-small` on 100 clips, calibrates it on a few more, and scores it on the clips of three other
speakers. The table needs the columns `audio`, `speaker` and `label`.
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import erc_platform as erc
from erc_platform import console

TRAIN_CLIPS, TEST_SPEAKERS, BINS = 100, 3, 10
DEV_CLIPS = (10, 25)


def draw_splits(clips: pd.DataFrame, dev_clips: int, seed: int) -> pd.DataFrame:
    """Returns some of the clips, with a split for each."""
    tested = clips.speaker.drop_duplicates().sample(TEST_SPEAKERS, random_state=seed)
    test = clips[clips.speaker.isin(tested)]
    others = clips.drop(test.index).sample(TRAIN_CLIPS + dev_clips, random_state=seed)
    train, dev = others[:TRAIN_CLIPS], others[TRAIN_CLIPS:]
    return pd.concat([train.assign(split="train"), dev.assign(split="dev"), test.assign(split="test")])


def measure(run: erc.Run) -> tuple[float, float, float]:
    """Returns test's negative log-likelihood, its expected calibration error, and the top probability of an error."""
    test = run.predictions().query("split == 'test'")
    truth = run.targets.encode(test.label)
    probabilities = test[[f"p_{label}" for label in run.targets.names]].to_numpy(np.float64)
    confidence, is_right = probabilities.max(axis=1), probabilities.argmax(axis=1) == truth
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    calibration_error = abs(np.bincount(bins, is_right - confidence)).sum() / len(truth)
    log_likelihood = np.log(probabilities[np.arange(len(truth)), truth]).mean()
    return -log_likelihood, calibration_error, confidence[~is_right].max(initial=0)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calibration")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--store", default="erc-store")
    parser.add_argument("--draws", type=int, default=20)
    options = parser.parse_args()
    clips = pd.read_csv(options.data, dtype=str)[["audio", "speaker", "label"]]
    clips["audio"] = [str(options.data.resolve().parent / path) for path in clips.audio]
    rows = []
    for dev_clips in DEV_CLIPS:
        draws = []
        for seed in range(options.draws):
            with tempfile.TemporaryDirectory(prefix="erc-bench-") as folder:
                table = Path(folder, "clips.csv")
                draw_splits(clips, dev_clips, seed).to_csv(table, index=False)
                result = erc.train("speech-small", table, store=options.store, out=Path(folder, "run"), progress=False)
                draws.append(measure(result.runs[0]))
        loss, error, surest = np.array(draws).T
        figures = [f"{loss.mean():.3f}", f"{error.mean():.3f}", f"{surest.max():.4f}", (surest > 0.99).sum()]
        rows.append([dev_clips, *figures])
    header = ["Dev clips", "NLL", "Calibration error", "Surest error", "Draws with an error over 0.99"]
    console.table(f"{options.draws} draws of {TRAIN_CLIPS} training clips", header, rows)


if __name__ == "__main__":
    main()
