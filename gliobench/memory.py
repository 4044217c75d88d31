"""Reusing freed memory.

glibc hands every large block back to the kernel, which must then map and zero it again, page by page. That is a
third of a training step on a CPU, and a fifth of preparing a case.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -2, -3, -4
_KEEPING = {_MMAP_MAX: 0, _TRIM_THRESHOLD: -1, _TOP_PAD: 2**26}  # the pad is what keeps a thread's own heap
# Where glibc's own thresholds settle in a program with large arrays. Once set, they no longer adapt.
_USUAL = {_MMAP_MAX: 65536, _MMAP_THRESHOLD: 2**25, _TRIM_THRESHOLD: 2**26, _TOP_PAD: 2**17}


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Within this, the process keeps what it frees. On leaving, it gives that back."""
    _tune(_KEEPING)
    try:
        yield
    finally:
        _tune(_USUAL)


def _tune(options: dict[int, int]) -> None:
    if library := _glibc():
        for option, value in options.items():
            library.mallopt(option, value)
        library.malloc_trim(0)


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
