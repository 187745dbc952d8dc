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
from erc_platform.plugins.wrappers import closure_of, code_within, module_of

OWN_PACKAGES = ("erc_platform", "erc_models", "__main__")
LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
LARGEST_FILE = 2**20
"""A package's larger files, such as weights, are neither hashed nor sent."""
DEFINITIONS = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
DOCSTRING_READERS = ("__doc__", "getdoc")


@dataclass(frozen=True)
class Code:
    digest: str
    files: Mapping[str, bytes]
    """By path within an import root."""
    file: Path | None
    """Where it is defined, unless that is a script or a notebook."""
    former_digest: str
    """As version 0.2.0 computed it, to recognise the plug-ins of its runs. It misses code behind a decorator."""

    @classmethod
    def of(cls, implementation: Any) -> Code:
        """Hashes its whole file or package, and the modules that these import unless they are installed libraries."""
        name = implementation.__module__
        path = getattr(sys.modules.get(name), "__file__", None)
        file = Path(path) if path and name != "__main__" else None
        scan = _Scan(implementation, has_file=bool(file))
        former_scan = _Scan(implementation, has_file=True, whole_files=False) if file else scan
        former_digest = former_scan.digest()
        scan.add_wrapped_code()
        scan.add_docstrings_if_read()
        return cls(scan.digest(), scan.files, file, former_digest)


class _Scan:
    """Collects the parts of a plug-in's code that are hashed, and the files that they come from."""

    def __init__(self, implementation: Any, has_file: bool, whole_files: bool = True) -> None:
        self.implementation, self.has_file, self.whole_files = implementation, has_file, whole_files
        self.parts: list[str] = []
        self.files: dict[str, bytes] = {}
        self.seen: dict[object, object] = {}
        self.docstrings: list[str] = []
        self.hashed: set[object] = set()
        """The functions and classes whose own code is already among the parts."""
        name = implementation.__module__
        self.notebooks = {"__main__"} if has_file else {"__main__", name}
        """The modules that are hashed object by object."""
        if has_file:
            self.add_module(name.partition(".")[0], {name: implementation.__qualname__.partition(".")[0]})
        if not has_file or "<locals>" in implementation.__qualname__:
            self.add_object(implementation, name)

    def digest(self) -> str:
        return digest(self.parts)[:16]

    def add_wrapped_code(self) -> None:
        """Adds the code that decorators put around the objects found so far, and the code that they hold."""
        members = getattr(self.implementation, "__dict__", {})
        roots = [self.implementation, *(member for name, member in members.items() if _is_own_member(name, member))]
        searched: dict[int, object] = {}
        found_more = True
        while found_more:
            already_seen = len(self.seen)
            for code in code_within([*roots, *self.seen.values(), *self._module_globals()], searched):
                self._add_code(code)
            found_more = len(self.seen) > already_seen

    def _module_globals(self) -> Iterator[Any]:
        """Yields the globals of the hashed modules, where a decorator may keep a table of another file's functions."""
        for file in self.files:
            name = file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
            members = getattr(sys.modules.get(name), "__dict__", {})
            yield from (value for key, value in members.items() if not key.startswith("__"))

    def _add_code(self, code: type | FunctionType) -> None:
        if code in self.hashed:
            return
        self.hashed.add(code)
        module = module_of(code)
        if module not in self.notebooks:
            self._add_imported_code(code, module.partition(".")[0])
        elif isinstance(code, FunctionType):
            self.add_object(list(self._function_parts(code, code.__code__)), module)
        else:
            self.add_object(list(self._referents(code, module)), module)

    def _add_imported_code(self, code: type | FunctionType, package: str) -> None:
        self.add_module(package)
        is_users = f"{package}.py" in self.files or f"{package}/__init__.py" in self.files
        if self.has_file or not is_users or not isinstance(code, FunctionType):
            return
        if "<locals>" in code.__code__.co_qualname:  # What a notebook passed to a decorator is in no file.
            self.add_object(closure_of(code), self.implementation.__module__)

    def add_docstrings_if_read(self) -> None:
        """Adds the docstrings if the code reads any, as it may to make a prompt."""
        if any(reader in part for part in self.parts for reader in DOCSTRING_READERS):
            self.parts += self.docstrings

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
            if not self.whole_files and wanted and name in wanted and "/" not in relative:
                tree.body = _needed_by(wanted[name], tree.body)
            self._add_tree(tree)

    def _add_tree(self, tree: ast.Module) -> None:
        """Adds code without its comments and its layout, and sets its docstrings aside."""
        for node in ast.walk(tree):
            if isinstance(body := getattr(node, "body", None), list):
                self.docstrings += [ast.unparse(statement) for statement in body if _is_docstring(statement)]
                body[:] = [statement for statement in body if not _is_docstring(statement)]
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
            self.hashed.add(value)
            self.docstrings.append(repr(value.__doc__))
            yield from value.__bases__
            yield [[name, member] for name, member in vars(value).items() if _is_own_member(name, member)]
            yield [[name, field.default] for name, field in vars(value).get("__pydantic_fields__", {}).items()]
        elif isinstance(value, FunctionType):
            if not hasattr(value, "__wrapped__"):  # Otherwise `inspect` gives the wrapped function's source.
                self.hashed.add(value)
            yield from self._function_parts(value, value)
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

    def _function_parts(self, function: FunctionType, source_of: FunctionType | CodeType) -> Iterator[Any]:
        """Adds a function's source, and yields the values that it refers to."""
        try:
            self._add_tree(ast.parse(textwrap.dedent(inspect.getsource(source_of))))
        except (OSError, SyntaxError):  # Typed at a prompt, or generated.
            yield function.__code__
        yield [function.__globals__.get(name) for name in _globals_in(function.__code__)]
        yield [function.__defaults__, function.__kwdefaults__, closure_of(function)]


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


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
    """Leaves out the classes and functions that `name` does not reach by name, as `Code.former_digest` needs."""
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
