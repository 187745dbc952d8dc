"""Settings of the C allocator and the garbage collector, for processes that are the platform's own."""

import ctypes
import gc
import platform

ONE_ARENA = {"MALLOC_ARENA_MAX": "1"}
"""For a process's environment. Ray runs work in threads, whose own arenas would keep no block of over 64 MB."""
NEW_OBJECTS = 50_000
"""Between two collections. With Python's 700, they take a sixth of the time of importing torch and Transformers."""


def collect_rarely() -> None:
    gc.set_threshold(NEW_OBJECTS)


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, so on a CPU every step would fault their pages in again."""
    collect_rarely()
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)


def return_freed_memory() -> None:
    """For when a model has gone, or has been converted: its blocks would otherwise count against the node for good."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
