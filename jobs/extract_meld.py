#!/usr/bin/env python3
"""Extraction as a Ray job: ray job submit -- jobs/extract_meld.py [RECIPE ...] --data PATH [--store URI] ..."""

import sys
from pathlib import Path
from typing import Annotated

import typer

# `--working-dir .` ships this checkout; use its code, not an installed copy.
ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "platform"), str(ROOT)]

from erc_platform import cli  # noqa: E402
from erc_platform.cli import options  # noqa: E402
from erc_platform.results import Result  # noqa: E402


def extract_meld(
    data: options.Data,
    words: Annotated[list[str] | None, typer.Argument(metavar="[RECIPE]... [KEY=VALUE]...")] = None,
    store: options.StoreUri = options.DEFAULT_STORE,
    only: options.Only = None,
    limit: options.Limit = None,
    dry_run: options.DryRun = False,
    plugin: options.Plugins = None,
) -> Result:
    """Extract MELD's features for some recipes; by default for both papers', ssean and m2er."""
    recipes = [word for word in words or [] if "=" not in word] or ["ssean", "m2er"]
    overrides = [word for word in words or [] if "=" in word]
    return cli.commands.extract_recipes(recipes, data, overrides, store, "meld", only or [], limit, dry_run)


if __name__ == "__main__":
    cli.run_job(extract_meld)
