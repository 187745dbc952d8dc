"""The base of what a workflow returns, and the tables in which a result shows itself."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    note: str = ""
    prose: bool = False
    """Its cells are sentences, not figures."""


Block = Table | str


class Result:
    """The command prints a result's blocks, and a notebook shows them as HTML."""

    def blocks(self) -> Iterable[Block]:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        # The classes keep MathJax from reading users' text between two dollar signs as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(_html, self.blocks()))}</div>'


@dataclass(frozen=True)
class Listing(Result):
    """A result that is only there to be read."""

    content: Sequence[Block]

    def blocks(self) -> Iterable[Block]:
        return self.content


def _html(block: Block) -> str:
    if isinstance(block, str):
        return f'<p style="white-space: pre-wrap">{escape(block)}</p>'

    def row(tag: str, cells: Sequence[object]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(str(cell))}</{tag}>' for cell in cells)}</tr>"

    body = "".join(row("td", cells) for cells in block.rows)
    head = f"<caption>{escape(block.title)}</caption><thead>{row('th', block.header)}</thead>"
    return f"<table>{head}<tbody>{body}</tbody></table>"
