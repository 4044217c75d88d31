"""Deferring Ctrl-C and SIGTERM until the training step is finished and saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Record the first signal in the yielded list, and deliver it on leaving. A second one is delivered at once."""
    received: list[int] = []
    on_main_thread = threading.current_thread() is threading.main_thread()  # only it may set signal handlers
    previous = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if on_main_thread}
    previous = {number: handler for number, handler in previous.items() if handler not in (None, signal.SIG_IGN)}

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler)

    def note(number: int, _: object) -> None:
        received.append(number)
        restore()

    for number in previous:
        signal.signal(number, note)
    try:
        yield received
    finally:
        restore()
    if received:
        signal.raise_signal(received[0])
        raise KeyboardInterrupt  # the handler returned, but half-trained weights must not pass for finished ones
