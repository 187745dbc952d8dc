"""Finds the functions that decorators hide: in closures, in callable objects, and in tables of functions."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partialmethod, singledispatchmethod
from types import FunctionType, MappingProxyType
from typing import Any

CONTAINERS = (dict, list, tuple, MappingProxyType)
DESCRIPTORS = (classmethod, property, cached_property, partialmethod, singledispatchmethod)
"""Wrappers of methods that cannot be called themselves."""


def code_within(values: Iterable[Any], searched: dict[int, object]) -> Iterator[type | FunctionType]:
    """Yields the functions and classes that these values are or hold, and notes in `searched` where it has been.

    It looks only into containers and callables. Other objects, such as loggers, lead to the whole program.
    """
    for value in values:
        is_searchable = callable(value) or isinstance(value, CONTAINERS + DESCRIPTORS)
        if not is_searchable or id(value) in searched:
            continue
        searched[id(value)] = value
        if isinstance(value, type):
            yield value
        elif isinstance(value, FunctionType):
            yield value
            yield from code_within([*closure_of(value), *vars(value).values()], searched)
        else:
            yield from code_within(gc.get_referents(value), searched)


def closure_of(function: FunctionType) -> list[Any]:
    """Returns the values that a nested function takes from the function around it."""
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            values.append(cell.cell_contents)
    return values


def module_of(code: type | FunctionType) -> str:
    """Returns the name of the module that defines it. `functools.wraps` overwrites a function's `__module__`."""
    name = code.__globals__.get("__name__") if isinstance(code, FunctionType) else code.__module__
    return name or "builtins"
