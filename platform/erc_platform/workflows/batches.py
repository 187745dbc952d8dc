"""What `transcribe` and `predict` share for several inputs: finding and naming them, failures, and a file for each."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from erc_platform import progress
from erc_platform.corpora.searching import entries
from erc_platform.corpora.spelling import folded
from erc_platform.errors import UserError
from erc_platform.io.digests import digest
from erc_platform.io.locations import Location, is_uri
from erc_platform.io.outputs import Output
from erc_platform.workflows.checks import check_folder
from erc_platform.workflows.output_files import require_replaceable, write_output

DEPTH = 8


@dataclass
class Failures:
    """One bad file does not stop the others. If it is the last that was left, the command ends with its message."""

    total: int
    causes: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def of(self, path: Location) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            if self.total == 1:
                raise
            self.causes[str(path)] = cause = str(error) if path.name in str(error) else f"{path}: {error}"
            if len(self.causes) == self.total:
                raise UserError(f"None of the {self.total} inputs could be read. The last: {cause}") from error
            progress.note(f"Left out: {cause}")


def require_none(failures: Mapping[str, str]) -> None:
    if failures:
        raise UserError(
            "\n".join([f"{len(failures)} of the inputs were left out, and the rest are done.", *failures.values()])
        )


def files_in(
    inputs: Sequence[Location], choose: Callable[[Location, list[Location]], list[Location]], noun: str
) -> list[Location]:
    """Each once. `choose` is given a folder and the files under it."""
    found: dict[str, Location] = {}
    for path in inputs:
        own = [path]
        if path.is_dir() and not (own := choose(path, [file for file in entries(path, DEPTH) if file.is_file()])):
            raise UserError(f"{path} holds no {noun}, here or in its subfolders.")
        for file in own:
            found.setdefault(str(file.resolve()), file)
    if not found:
        raise UserError(f"Give at least one {noun}.")
    return list(found.values())


def names_of(paths: Sequence[Location]) -> dict[Location, str]:
    """Each file's stem, or as much more of its path as tells it from the others when a table is read back."""
    forms = [[p.stem, f"{p.absolute().parent.name}-{p.stem}", p.name, f"{p.stem}-{digest(str(p))[:8]}"] for p in paths]
    counts = Counter(folded(form) for own in forms for form in set(own))
    return {
        path: next((form for form in own if counts[folded(form)] == 1), own[-1])
        for path, own in zip(paths, forms, strict=True)
    }


def check_outputs(
    outs: Sequence[Output],
    suffixes: Sequence[str],
    inputs: Sequence[Location],
    one_each: Collection[str] = (),
    names: Iterable[str] = (),
    option: str = "--out",
) -> None:
    """Before any work. An output whose suffix is in `one_each` has a file for each of the `names`."""
    for out in outs:
        if (suffix := out.path.suffix.lower()) not in suffixes or out.path.is_dir():
            listed = f"{', '.join(suffixes[:-1])} or {suffixes[-1]}"
            raise UserError(f"{option} is {out}, but it must be a file that ends in {listed}.")
        check_folder(out.parent, option)
        for file in [out, *(own_file(out, name) for name in (names if suffix in one_each else ()))]:
            same = (p for p in inputs if isinstance(p, Path) and p.exists() and p.samefile(file.path))
            if file.exists() and (source := next(same, None)):
                raise UserError(f"{option} is the input, {source}, which would be replaced. Choose another {option}.")
            require_replaceable(file)
        if suffix in one_each:
            check_folder(out.parent / out.path.stem, option)


def own_file(out: Output, name: str) -> Output:
    """For `results.vtt`, it is `results/<name>.vtt`."""
    safe = re.sub(r"^\.|[^\w .,()+-]", "_", name)[:60]
    return out.parent / out.path.stem / f"{safe}{f'-{digest(name)[:8]}' * (safe != name)}{out.path.suffix}"


def write_each(out: Output, contents: Mapping[str, str], several: bool) -> Output:
    """Returns the file, or the folder if there are `several`."""
    for name, content in contents.items():
        write_output(own_file(out, name) if several else out, content.encode())
    return out.parent / out.path.stem if several else out


def path_from(out: Output, file: str) -> str:
    """How something that is written at `out` names the file."""
    if out.uri or is_uri(file):
        return file
    relative = os.path.relpath(Path(file).resolve(), out.path.resolve().parent)
    # The table reader strips a cell's outer spaces.
    return f"./{relative}" if relative[0].isspace() else relative
