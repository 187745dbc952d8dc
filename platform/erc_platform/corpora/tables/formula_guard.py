"""The apostrophe that keeps a spreadsheet from running a cell as a formula, and its removal when a table is read.

Text that already has apostrophes before a formula's first character gets one more, so removing one always gives the
text back. No other apostrophe is touched: `'cause` is written and read as it is.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from erc_platform.corpora.tables.grid import stripped

GUARD = "'"
NEEDS_GUARD = re.compile(r"[\s']*[=+\-@\uff1d\uff0b\uff0d\uff20]|[ ']*[\t\r\n]\s*\S")
"""The beginnings that OWASP lists for CSV injection, with their full-width forms."""


def add_guard(text: str) -> str:
    """Returns the text as a CSV cell that is no formula."""
    return GUARD + text if NEEDS_GUARD.match(text) else text


def remove_guard(cell: str) -> str:
    """Undoes `add_guard` and `escape_guard`."""
    if cell.startswith(GUARD) and NEEDS_GUARD.match(cell, len(GUARD)):
        return cell.removeprefix(GUARD)
    return cell


def without_guards(cells: Iterable[str]) -> list[str]:
    """Returns a row's cells without their guards and outer spaces."""
    return stripped(map(remove_guard, stripped(cells)))


def escape_guard(text: str) -> str:
    """Returns the text as a workbook's cell. That is typed as text, and needs a guard only if it seems to have one."""
    return add_guard(text) if text.lstrip().startswith(GUARD) else text
