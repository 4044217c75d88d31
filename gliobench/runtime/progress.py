"""Progress on stderr: a bar with the time left on a terminal, an occasional plain line when piped."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from typing import TypeVar

from gliobench.runtime.torchrun import torchrun_process

T = TypeVar("T")

SECONDS_BETWEEN_LINES = 15


def format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def track(items: Iterable[T], title: str, total: int, done: int = 0, status: Callable[[], str] = str) -> Iterator[T]:
    """Yield `items`, showing on rank 0 how many of `total` are done, followed by the text from `status`."""
    if torchrun_process().rank != 0:
        return iter(items)
    show = _bar if sys.stderr.isatty() else _lines
    return show(items, title, total, done, status)


def _bar(items: Iterable[T], title: str, total: int, done: int, status: Callable[[], str]) -> Iterator[T]:
    from rich import progress  # piped commands start faster without it
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("{task.description:<10}"),
        progress.BarColumn(bar_width=24),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        progress.TextColumn("{task.fields[status]}", style="dim"),
        console=Console(stderr=True),
        refresh_per_second=2,
        speed_estimate_period=300,
    ) as bar:
        task = bar.add_task(title, total=total, completed=done, status="")
        for item in items:
            yield item
            bar.update(task, advance=1, status=status())


def _lines(items: Iterable[T], title: str, total: int, done: int, status: Callable[[], str]) -> Iterator[T]:
    started = reported = time.monotonic()
    for count, item in enumerate(items, 1):
        yield item
        now = time.monotonic()
        # Lines are printed less often as time passes, which keeps the log of a week's training short.
        if now - reported >= max(SECONDS_BETWEEN_LINES, (now - started) / 20):
            left = format_duration((now - started) / count * (total - done - count))
            print(f"{title} {done + count}/{total}, {left} left  {status()}".rstrip(), file=sys.stderr)
            reported = now
