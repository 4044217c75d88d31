"""Saying early that a run on a CPU will take days."""

import logging
import threading
from collections.abc import Iterator

import torch

from gliobench.errors import counted

SECONDS_BEFORE_ESTIMATE = 30.0
_DAY = 24 * 3600

log = logging.getLogger(__name__)


def with_days_announced(steps: range, device: torch.device) -> Iterator[int]:
    """Yield `steps`. A timer makes the estimate, since one step on a CPU can take minutes."""
    begun = 1

    def announce() -> None:
        # The step under way counts as done, so the estimate errs on the short side.
        days = int(SECONDS_BEFORE_ESTIMATE / begun * (len(steps) - begun) / _DAY)
        if days:
            log.warning(
                f"This run is on a CPU. At its pace so far, training will take at least {counted(days, 'day')}.\n"
                "Use a GPU, or --recipe quick. Once it has a checkpoint, a run keeps the precision and the compile "
                "setting of this machine: remove its folder before moving to a GPU."
            )

    timer = threading.Timer(SECONDS_BEFORE_ESTIMATE, announce)
    timer.daemon = True
    if device.type == "cpu":
        timer.start()
    try:
        for step in steps:
            yield step
            begun += 1
    finally:
        timer.cancel()
