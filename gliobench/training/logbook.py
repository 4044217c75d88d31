"""The training log: one JSON object per line, optionally copied to TensorBoard."""

import json
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from gliobench.errors import missing_extra

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter


def check_tensorboard() -> None:
    if find_spec("tensorboard") is None:
        raise missing_extra("--tensorboard", "tensorboard")


class Logbook:
    def __init__(self, file: Path, tensorboard: Path | None = None) -> None:
        self._file, self._tensorboard = file, tensorboard
        self._events: SummaryWriter | None = None

    def open_at(self, size: int, step: int) -> int:
        """Drop what was logged after `step`, when the file had `size` bytes, and return its size now."""
        if self._tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            self._events = SummaryWriter(self._tensorboard, purge_step=step + 1)
        with self._file.open("ab") as file:
            return file.truncate(min(file.tell(), size))

    def write(self, line: Mapping[str, float]) -> int:
        """Append `line`, and return the number of bytes written."""
        if self._events:
            for name in line.keys() - {"step"}:
                self._events.add_scalar(name, line[name], line["step"])
            self._events.flush()
        with self._file.open("ab") as file:
            return file.write(json.dumps(line).encode() + b"\n")

    def close(self) -> None:
        if self._events:
            self._events.close()
