"""The errors that a user can mend."""

import errno
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class UserError(Exception):
    """Bad input. The message names the file or key, the cause and the remedy; the command exits with status 2."""


def check_format(found: object, supported: int, source: object) -> None:
    """Refuse something stored in a format that this release does not know."""
    if found != supported:
        raise UserError(
            f"{source} has format version {found}, and this release reads version {supported}. Upgrade erc-platform."
        )


@contextmanager
def loading(feature: str, kind: str, models: Sequence[str]) -> Iterator[None]:
    """Words a failure to load pretrained models. Each library has its own exceptions for a wrong or damaged file."""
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
        raise UserError(
            f"features.{feature}: {' with '.join(models)} does not load as a {kind} model: {cause}. "
            "Check the model's name and files."
        ) from error


def is_out_of_memory(error: BaseException) -> bool:
    """On a GPU. torch's allocator, cuBLAS and cuDNN each word it in their own way."""
    return any(words in str(error) for words in ("out of memory", "_ALLOC_FAILED"))


def disk_is_full(error: BaseException) -> bool:
    """By its words, since each library has its own exception for it, and those from other nodes arrive as text."""
    return any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT))
