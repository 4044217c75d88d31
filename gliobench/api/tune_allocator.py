"""Opting in to the allocator settings that the command line uses."""

from gliobench.runtime.allocator import allow_tuning


def tune_allocator() -> None:
    """From now on, let gliobench keep freed memory for reuse while one of its functions is running.

    This makes training on a CPU up to a third faster, and preparing and scoring somewhat faster. It is not the default
    because it cannot be wholly undone: glibc's thresholds no longer adapt to the program afterwards. With any other C
    library it does nothing.
    """
    allow_tuning()
