"""Maps the `kind` in a recipe, or a corpus's name, to the class or the function that implements it."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from traceback import walk_tb
from types import ModuleType
from typing import Any

from erc_platform.errors import UserError
from erc_platform.plugins.code import Code

KIND = re.compile(r"[a-z][a-z0-9_]*")
FILE_MODULE = "erc_plugin_{}"
"""The name under which a plug-in's file is imported, so that it hides no other module."""
HASH_VERSION = 2
"""A run that records none has its plug-ins' `Code.former_digest`."""


@dataclass(frozen=True)
class Plugin:
    implementation: Any
    registered_code: Code
    remedy: str
    """What a user who lacks it must do. A run records this."""

    @property
    def code(self) -> Code:
        """In a notebook, a later cell may change a function or a value that the class refers to."""
        return self.registered_code if self.registered_code.file else Code.of(self.implementation)


class Registry:
    def __init__(self, noun: str, group: str) -> None:
        self.noun, self.group = noun, f"erc_platform.{group}"
        self.built_in: dict[str, Any] = {}
        self.plugins: dict[str, Plugin] = {}

    def add(self, kind: object, implementation: Any, remedy: str | None = None) -> None:
        """Replaces an earlier plug-in of that kind, as when a notebook's cell is run again."""
        name = getattr(implementation, "__name__", implementation)
        if not isinstance(kind, str) or not KIND.fullmatch(kind):
            raise UserError(f"The {self.noun} {name} needs a `kind` of lower-case letters, digits and underscores.")
        if kind in self.built_in:
            raise UserError(f"The {self.noun} {name} has the kind {kind!r}, which is built in. Choose another.")
        code = Code.of(implementation)
        if code.file and not remedy:
            remedy = f"pass --plugin {code.file.name}"
        self.plugins[kind] = Plugin(implementation, code, remedy or f"register the class {name} with erc.register")

    def find(self, kind: str) -> Any:
        """None for an unknown kind. An installed plug-in is imported when its kind is first asked for."""
        if kind in self.built_in:
            return self.built_in[kind]
        if kind not in self.plugins:
            points = list(entry_points(group=self.group, name=kind))
            packages = [f"{point.dist.name} {point.dist.version}" for point in points if point.dist]
            if not points:
                return None
            if len({point.value for point in points}) > 1:
                raise UserError(f"{' and '.join(packages)} each have the {self.noun} {kind!r}. Uninstall one.")
            try:
                implementation = points[0].load()
            except Exception as error:
                raise UserError(f"The {self.noun} {kind!r} of {packages[0]} does not load: {error!r}.") from error
            self.add(kind, implementation, f"install the package {packages[0]}")
        return self.plugins[kind].implementation

    def kinds(self) -> list[str]:
        return list(dict.fromkeys([*self.built_in, *self.plugins, *entry_points(group=self.group).names]))

    def describe(self, kind: str) -> dict[str, Any] | None:
        """A plug-in as a run records it. None for a built-in kind."""
        plugin = self.plugins.get(kind)
        if not plugin:
            return None
        code = {"code": plugin.code.digest, "hash_version": HASH_VERSION}
        return {"type": self.noun, "kind": kind, **code, "remedy": plugin.remedy}

    def code_digest(self, kind: str) -> Mapping[str, str]:
        """To add to whatever is hashed of a kind's results. It is empty for a built-in kind."""
        return {"code": plugin.code.digest} if (plugin := self.plugins.get(kind)) else {}


EXTRACTORS = Registry("extractor", "extractors")
MODELS = Registry("model", "models")
CORPORA = Registry("corpus", "corpora")
REGISTRIES = {registry.noun: registry for registry in (EXTRACTORS, MODELS, CORPORA)}


def load_file(file: Path | str) -> None:
    """Runs a Python file that registers plug-ins. It is read afresh each time."""
    if not (path := Path(file).expanduser().resolve()).is_file():
        raise UserError(f"--plugin {file} is not a file (from {Path.cwd()}). Give a Python file.")
    module = ModuleType(name := FILE_MODULE.format(re.sub(r"\W", "_", path.stem)))
    module.__file__, sys.modules[name] = str(path), module
    earlier = _plugins()
    try:
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    except UserError:
        raise
    except Exception as error:
        lines = [line for frame, line in walk_tb(error.__traceback__) if frame.f_code.co_filename == str(path)]
        where = f", line {lines[-1]}" if lines else ""
        raise UserError(f"--plugin {file}{where}: {type(error).__name__}: {error}") from error
    if list(map(id, earlier)) == list(map(id, _plugins())):
        raise UserError(f"--plugin {file} registers nothing. Put @erc.register above each of its classes.")


def _plugins() -> list[Plugin]:
    return [plugin for registry in REGISTRIES.values() for plugin in registry.plugins.values()]
