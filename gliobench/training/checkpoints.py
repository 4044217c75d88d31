"""A checkpoint's bytes, and what a user is told when they are damaged."""

import io
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from gliobench.errors import InputError
from gliobench.models.factories import explain


def encode(state: Mapping[str, Any]) -> memoryview:
    content = io.BytesIO()  # torch.save to a file would report a full disk as an internal error
    torch.save(state, content)
    return content.getbuffer()


def decode(content: bytes) -> dict[str, Any]:
    # torch writes a zip archive with a checksum for each tensor, but does not check them when it reads.
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if archive.testzip():
            raise zipfile.BadZipFile("A checksum is wrong")
    state: dict[str, Any] = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    return state


@contextmanager
def reading_checkpoint(path: Path) -> Iterator[None]:
    try:
        yield
    except (MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:  # damage can surface as almost any error
        raise InputError(
            f"{path} is damaged, or belongs to another run. {explain(error)}\n"
            "It has been left as it is. Put back a good copy to resume, or remove it to train again from the start."
        ) from error
