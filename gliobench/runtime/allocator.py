"""Reusing freed memory.

glibc hands every large block back to the kernel, which must then map and zero it again, page by page. That is a
third of a training step on a CPU, and a fifth of preparing a case.
"""

import ctypes
import platform
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TypeVar

from gliobench.runtime.memory import available_bytes, peak_bytes

T = TypeVar("T")

_PEAK_GROWTH = 1.6  # freed blocks leave gaps, which raise a training step's peak by about 35 %
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -2, -3, -4
# The padding stops a thread's own heap from being freed.
_KEEP_FREED_OPTIONS = {_MMAP_MAX: 0, _TRIM_THRESHOLD: -1, _TOP_PAD: 2**26}
# The values that glibc's adaptive thresholds reach in a program with large arrays. Once set, they no longer adapt.
_DEFAULT_OPTIONS = {_MMAP_MAX: 65536, _MMAP_THRESHOLD: 2**25, _TRIM_THRESHOLD: 2**26, _TOP_PAD: 2**17}
_is_allowed = False
_is_keeping = False


def allow_tuning() -> None:
    """Until this is called, `reusing_memory` does nothing: a library must not retune its caller's allocator."""
    global _is_allowed
    _is_allowed = True


def keep_freed_memory() -> None:
    global _is_keeping
    _is_keeping = True
    _tune(_KEEP_FREED_OPTIONS)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Inside this block, freed memory is kept for reuse. On leaving, it is returned to the operating system."""
    global _is_keeping
    if _is_keeping or not _is_allowed:
        yield
        return
    keep_freed_memory()
    try:
        yield
    finally:
        _is_keeping = False
        _tune(_DEFAULT_OPTIONS)


def with_memory_reused(items: Iterable[T]) -> Generator[T, None, None]:
    """Yield `items`, and keep freed memory from the second on, if the first one's peak shows that there is room."""
    with ExitStack() as stack:
        for index, item in enumerate(items):
            if index == 1 and _is_allowed and _glibc() and _PEAK_GROWTH * peak_bytes() <= available_bytes():
                stack.enter_context(reusing_memory())
            yield item


def _tune(options: dict[int, int]) -> None:
    if library := _glibc():
        for option, value in options.items():
            library.mallopt(option, value)
        library.malloc_trim(0)


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
