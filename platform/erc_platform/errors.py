"""The errors that a user can mend."""

import errno
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


class UserError(Exception):
    """Bad input. The message names the file or key, the cause and the remedy; the command exits with status 2."""


class OutOfGpuMemory(UserError):
    """Even the smallest batch does not fit."""


def check_format(found: object, supported: int, source: object) -> None:
    """Refuse something stored in a format that this release does not know."""
    if found != supported:
        raise UserError(
            f"{source} has format version {found}, and this release reads version {supported}. Upgrade erc-platform."
        )


@contextmanager
def loading(key: str, kind: str, models: Sequence[str], otherwise: str = "") -> Iterator[None]:
    """Explains a failure to load a model. Each library has its own exceptions for a wrong or damaged file."""
    try:
        yield
    except Exception as error:
        if (
            not models
            or isinstance(error, UserError | MemoryError | ImportError)
            or is_out_of_memory(error)
            or disk_is_full(error)
        ):
            raise
        cause = str(error).strip().partition("\n")[0].rstrip(".:")
        alternative = f", or {otherwise}" if otherwise else ""
        raise UserError(
            f"{key}: {' with '.join(models)} does not load as a {kind} model: {cause}. "
            f"Check the model's name and files{alternative}."
        ) from error


def is_out_of_memory(error: BaseException) -> bool:
    """On a GPU. torch's allocator, cuBLAS and cuDNN each have their own message."""
    return any(words in str(error) for words in ("out of memory", "_ALLOC_FAILED")) and not node_lacks_memory(error)


def node_lacks_memory(error: BaseException) -> bool:
    """Ray ended a worker because its node's main memory was nearly full."""
    return "node running low on memory" in str(error)


def within_memory(work: Callable[[int], T], size: int, refusal: str) -> T:
    """`work` at this size, halved for as long as a GPU runs out of memory."""
    while True:
        try:
            return work(size)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            if size <= 1:
                raise OutOfGpuMemory(refusal) from error
        size //= 2


def disk_is_full(error: BaseException) -> bool:
    """By its words, since each library has its own exception for it, and those from other nodes arrive as text."""
    return any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT))
