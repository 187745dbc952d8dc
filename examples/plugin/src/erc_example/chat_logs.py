"""A corpus reader: a folder with a .txt file for each dialogue, and lines such as `Ann (joy): You came back!`."""

import re
from pathlib import Path

import pandas as pd

import erc_platform as erc

LINE = re.compile(r"(?P<speaker>[^(:]+?)\s*(\((?P<label>[^)]+)\))?:\s*(?P<text>.*)")


def read_chat_logs(path: Path) -> pd.DataFrame:
    """The table has no `split` column, so the splits are drawn by dialogue."""
    rows = []
    for file in sorted(path.glob("*.txt")):
        for number, line in enumerate(file.read_text("utf-8-sig").splitlines(), start=1):
            if match := LINE.fullmatch(line.strip()):
                rows.append({"dialogue_id": file.stem, **match.groupdict()})
            elif line.strip():
                raise erc.UserError(f"{file}, line {number} is not like `Ann (joy): You came back!`.")
    if not rows:
        raise erc.UserError(f"{path} holds no .txt file with a dialogue.")
    return pd.DataFrame(rows)
