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
    "speech",
    "finetune",
    "commonsense",
    "ssean_epoch",
    "overheads",
    "scale",
    "small_jobs",
    "width",
    "memory",
    "transcription",
    "serving",
)
QUICK_NAMES = ("media", "text", "small_jobs", "width")
SIZES = {"clips": (400, 12), "utterances": (10**6, 400), "times": (100, 10)}
"""By option, its default and its default with --quick."""
AVX2_ONLY = {"ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}; by default all")
    parser.add_argument("--data", type=Path, required=True, help="MELD with clips, or a part of it")
    parser.add_argument("--text", type=Path, help="all of MELD's CSV files, if --data is only a part")
    parser.add_argument("--clips", type=int, help="about how many clips `media` and `speech` take")
    parser.add_argument("--utterances", type=int, help="about how many `text` and `finetune` take")
    parser.add_argument("--times", type=int, help="how many copies of the text `scale` goes up to")
    parser.add_argument("--quick", action="store_true", help=f"small inputs, and by default {', '.join(QUICK_NAMES)}")
    parser.add_argument("--avx2", action="store_true", help="hold torch's libraries to AVX2, and so to fp32")
    parser.add_argument("--corpora", type=Path, help="the folder with the other corpora; by default --data's")
    parser.add_argument("--run", help="a run that reads text, for `serving` and for `transcription`'s emotions")
    parser.add_argument("--part", action="append", dest="parts", help="just this part of `transcription` or `width`")
    options = parser.parse_args()
    options.corpora = options.corpora or options.data.parent
    for name, defaults in SIZES.items():
        setattr(options, name, getattr(options, name) or defaults[options.quick])
    os.environ.update(AVX2_ONLY if options.avx2 else {})
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"{unknown.pop()} is not one of {', '.join(NAMES)}")
    options.text = options.text or options.data
    os.environ.pop("RAY_ADDRESS", None)
    failures = []
    for name in options.names or (QUICK_NAMES if options.quick else NAMES):
        with tempfile.TemporaryDirectory(prefix="erc-bench-") as folder:
            try:
                import_module(f"benchmarks.{name}").run(options, Path(folder))
            except SystemExit as failure:  # The other comparisons are still worth their figures.
                failures.append(f"{name}: {failure}")
    if failures:
        raise SystemExit("\n".join(failures))


main()
