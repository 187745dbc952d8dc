"""python -m benchmarks [NAME ...] --data MELD [--text MELD]"""

import argparse
import os
import tempfile
from importlib import import_module
from pathlib import Path

NAMES = (
    "media",
    "recordings",
    "text",
    "commonsense",
    "ssean_epoch",
    "overheads",
    "small_jobs",
    "memory",
    "transcription",
    "serving",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}; by default all")
    parser.add_argument("--data", type=Path, required=True, help="MELD with clips, or a part of it")
    parser.add_argument("--text", type=Path, help="all of MELD's CSV files, if --data is only a part")
    parser.add_argument("--clips", type=int, default=400, help="about how many clips `media` takes")
    parser.add_argument("--speech", type=Path, help="the folder with librispeech and recordings; by default --data's")
    parser.add_argument("--run", help="a run that reads text, for `serving` and for `transcription`'s emotions")
    parser.add_argument("--part", action="append", dest="parts", help="just this one of `transcription`'s measures")
    options = parser.parse_args()
    options.speech = options.speech or options.data.parent
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"{unknown.pop()} is not one of {', '.join(NAMES)}")
    options.text = options.text or options.data
    os.environ.pop("RAY_ADDRESS", None)
    failures = []
    for name in options.names or NAMES:
        with tempfile.TemporaryDirectory(prefix="erc-bench-") as folder:
            try:
                import_module(f"benchmarks.{name}").run(options, Path(folder))
            except SystemExit as failure:  # The other comparisons are still worth their figures.
                failures.append(f"{name}: {failure}")
    if failures:
        raise SystemExit("\n".join(failures))


main()
