#!/usr/bin/env python3
"""`erc serve` as a Ray job: ray job submit --no-wait -- jobs/serve.py RUN [--host HOST] [--port N] ..."""

import sys
from pathlib import Path

# `--working-dir .` ships this checkout; use its code, not an installed copy.
ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "platform"), str(ROOT)]

from erc_platform import cli  # noqa: E402

if __name__ == "__main__":
    cli.run_job(cli.commands.serve)
