"""A report's tables as Markdown, LaTeX and CSV. Names and labels are the user's, and stay text in each."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable
from typing import Any

from erc_platform.corpora.tables.formula_guard import add_guard
from erc_platform.reports.summary import Summary
from erc_platform.results import Table

LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    # After the \\ that ends a row, these would be read as its options.
    "[": "{[}",
    "*": "{*}",
}
OTHER_DELIMITERS = re.compile(r"[;\t]")
"""A spreadsheet may also split a line at these, and would then run the formula in `a;=1+1`."""


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~$#]|\b_+|_+\b", lambda m: "".join(f"\\{c}" for c in m[0]), " ".join(text.split()))


def markdown_table(table: Table) -> str:
    def line(cells: Iterable[object]) -> str:
        return f"| {' | '.join(markdown_text(str(cell)) for cell in cells)} |"

    rule = "|---|" + ("---|" if table.prose else "--:|") * (len(table.header) - 1)
    return "\n".join([line(table.header), rule, *map(line, table.rows)])


def as_markdown(summary: Summary) -> str:
    blocks = [
        f"# {markdown_text(summary.title)}",
        *(f"**Note:** {markdown_text(caveat)}" for caveat in summary.caveats()),
    ]
    for table in summary.tables():
        blocks += [f"## {markdown_text(table.title)}", markdown_table(table)]
        blocks += [markdown_text(table.note)] if table.note else []
    return "\n\n".join(blocks) + "\n"


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(LATEX))


def _latex_table(table: Table, caption: str) -> str:
    def line(cells: Iterable[Any]) -> str:
        return " & ".join(map(_latex, cells)) + r" \\"

    count = len(table.header)
    columns = rf"p{{{1 / count:.2f}\linewidth}}" * count if table.prose else "l" + "r" * (count - 1)
    body = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", line(table.header), r"\midrule", *map(line, table.rows)]
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{_latex(caption)}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            *body,
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
        ]
    )


def as_latex(summary: Summary) -> str:
    tables = [
        _latex_table(table, " ".join([f"{summary.title}. {table.title}.", table.note, *summary.caveats()]))
        for table in summary.tables()
    ]
    return "\n\n".join([r"% Needs \usepackage{booktabs,graphicx}", *tables]) + "\n"


def _cell(value: object) -> object:
    if isinstance(value, str):
        return add_guard(value)
    return round(value, 4) if isinstance(value, float) else value


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Writes rows as CSV. A cell that a spreadsheet would take for a formula gets an apostrophe before it."""
    text = io.StringIO()
    plain_writer = csv.writer(text)
    quoting_writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    for row in rows:
        cells = [_cell(value) for value in row]
        needs_quotes = any(isinstance(cell, str) and OTHER_DELIMITERS.search(cell) for cell in cells)
        writer = quoting_writer if needs_quotes else plain_writer
        writer.writerow(cells)
    return text.getvalue()


def as_csv(summary: Summary) -> str:
    """One row for each system, with every figure as a plain number."""
    names = list(dict.fromkeys(name for result in [*summary.measured, *summary.results] for name in result.figures))
    rows: list[list[object]] = [["system", "split", *names, "reference", "models", "protocol", "coverage", "note"]]
    for result in summary.results:
        system = result.system
        about = [system.models(), system.protocol(), system.coverage(summary.split)] if system.runs else [""] * 3
        note = " ".join(summary.caveats()) if system.runs else f"not measured: {system.missing}"
        reference = summary.reference if "gain" in result.figures else ""
        figures = map(result.figures.get, names)
        rows.append([system.name, summary.split, *figures, reference, *about, note])
    return csv_text(rows)
