"""The code that a plug-in consists of: its digest, so that an edit is noticed, and its files, for other nodes."""

from __future__ import annotations

import ast
import dis
import inspect
import site
import sys
import sysconfig
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from erc_platform.io.digests import digest

OWN_PACKAGES = ("erc_platform", "erc_models", "__main__")
LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
LARGEST_FILE = 2**20
"""A package's larger files, such as weights, are neither hashed nor sent."""
DEFINITIONS = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass(frozen=True)
class Code:
    digest: str
    files: Mapping[str, bytes]
    """By path within an import root."""
    file: Path | None
    """Where it is defined, unless that is a script or a notebook."""

    @classmethod
    def of(cls, implementation: Any) -> Code:
        """Covers its own file or package, and the modules that these import unless they are installed libraries."""
        scan, name = _Scan(), implementation.__module__
        path = getattr(sys.modules.get(name), "__file__", None)
        file = Path(path) if path and name != "__main__" else None
        if file:
            scan.add_module(name.partition(".")[0], {name: implementation.__qualname__.partition(".")[0]})
        if not file or "<locals>" in implementation.__qualname__:
            scan.add_object(implementation, name)
        return cls(digest(scan.parts)[:16], scan.files, file)


class _Scan:
    def __init__(self) -> None:
        self.parts: list[str] = []
        self.files: dict[str, bytes] = {}
        self.seen: dict[object, object] = {}

    def add_module(self, name: str, wanted: Mapping[str, str] | None = None) -> None:
        """A top-level module or package. With `wanted`, it is the plug-in's own, wherever that is installed."""
        if name in self.seen or name in OWN_PACKAGES:
            return
        self.seen[name] = name
        for relative, file in _files_of(name, even_installed=bool(wanted)):
            self.files[relative] = content = file.read_bytes()
            try:
                tree = ast.parse(content) if file.suffix == ".py" else None
            except (SyntaxError, ValueError):
                tree = None
            if not tree:
                self.parts.append(sha256(content).hexdigest())
                continue
            if wanted and name in wanted and "/" not in relative:
                tree.body = _needed_by(wanted[name], tree.body)
            self._add_tree(tree)

    def _add_tree(self, tree: ast.Module) -> None:
        """Comments, docstrings and layout do not count."""
        for node in ast.walk(tree):
            if isinstance(body := getattr(node, "body", None), list):
                body[:] = [s for s in body if not (isinstance(s, ast.Expr) and isinstance(s.value, ast.Constant))]
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self.add_module(alias.name.partition(".")[0])
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                self.add_module(node.module.partition(".")[0])
        self.parts.append(ast.unparse(tree))

    def add_object(self, value: Any, home: str) -> None:
        """For code without a file of its own: all that it refers to. `home` is the module that it was defined in."""
        if isinstance(value, str | bytes | int | float | Path | None):
            self.parts.append(repr(value))
        elif id(value) not in self.seen:
            self.seen[id(value)] = value
            for inner in self._referents(value, home):
                self.add_object(inner, home)

    def _referents(self, value: Any, home: str) -> Iterator[Any]:
        if isinstance(value, ModuleType):
            self.add_module(value.__name__.partition(".")[0])
            yield value.__name__
        elif isinstance(value, type | FunctionType) and value.__module__ != home:
            self.add_module((value.__module__ or "builtins").partition(".")[0])
            yield value.__qualname__
        elif isinstance(value, type):
            yield from value.__bases__
            yield [[name, member] for name, member in vars(value).items() if _is_own_member(name, member)]
            yield [[name, field.default] for name, field in vars(value).get("__pydantic_fields__", {}).items()]
        elif isinstance(value, FunctionType):
            try:
                self._add_tree(ast.parse(textwrap.dedent(inspect.getsource(value))))
            except (OSError, SyntaxError):  # Typed at a prompt, or generated.
                yield value.__code__
            yield [value.__globals__.get(name) for name in _globals_in(value.__code__)]
            yield [value.__defaults__, value.__kwdefaults__, [cell.cell_contents for cell in value.__closure__ or ()]]
        elif isinstance(value, CodeType):
            yield [value.co_code, value.co_consts, value.co_names]
        elif isinstance(value, Mapping):
            yield from map(list, value.items())
        elif isinstance(value, list | tuple | set | frozenset):
            yield len(value)
            yield from sorted(value, key=repr) if isinstance(value, set | frozenset) else value
        elif isinstance(value, property | cached_property | partial) or hasattr(value, "__wrapped__"):
            yield [getattr(value, name, None) for name in ("fget", "func", "args", "keywords", "__wrapped__")]
        elif isinstance(value, classmethod):
            yield value.__func__
        else:
            yield from (type(value), _content(value))


def _content(value: Any) -> Any:
    """What an object from a library holds, such as a table of word vectors or a network that the notebook loaded."""
    if hasattr(value, "state_dict"):
        return value.state_dict()
    if hasattr(value, "detach"):
        value = value.detach().float().cpu()
    if hasattr(value, "__array__"):
        array, labels = np.asarray(value), [list(axis) for axis in getattr(value, "axes", ())]
        return [labels, array.tolist() if array.dtype == object else sha256(array.tobytes()).hexdigest()]
    return getattr(value, "__dict__", None) or repr(value)


def _is_own_member(name: str, member: Any) -> bool:
    """Not added by Python, pydantic or dataclasses."""
    return isinstance(member, FunctionType) or not (name.startswith(("__", "_abc")) or name == "model_config")


def _globals_in(code: CodeType) -> list[str]:
    own = [each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    return [*own, *(name for c in code.co_consts if isinstance(c, CodeType) for name in _globals_in(c))]


def _needed_by(name: str, statements: list[ast.stmt]) -> list[ast.stmt]:
    """Without the classes and functions that `name` cannot reach, so that a model's edit keeps an extractor's rows."""
    kept = [s for s in statements if not isinstance(s, DEFINITIONS) or s.name == name]
    for statement in kept:
        used = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
        kept += [s for s in statements if isinstance(s, DEFINITIONS) and s.name in used and s not in kept]
    return [statement for statement in statements if statement in kept]


def _files_of(name: str, even_installed: bool) -> list[tuple[str, Path]]:
    loaded = sys.modules.get(name)
    spec = None if loaded else find_spec(name)
    origin = getattr(loaded, "__file__", None) or (spec.origin if spec and spec.has_location else None)
    folders = list(getattr(loaded, "__path__", None) or getattr(spec, "submodule_search_locations", None) or ())
    root = folders[0] if folders else origin
    if not root or (not even_installed and any(Path(root).is_relative_to(folder) for folder in LIBRARY_FOLDERS)):
        return []
    if not folders:
        return [(f"{name}.py", Path(root))] if Path(root).is_file() else []
    found = ((file.relative_to(root), file) for file in sorted(Path(root).rglob("*")) if file.is_file())
    return [
        (f"{name}/{relative.as_posix()}", file)
        for relative, file in found
        if file.stat().st_size <= LARGEST_FILE and not any(p.startswith((".", "__pycache__")) for p in relative.parts)
    ]
