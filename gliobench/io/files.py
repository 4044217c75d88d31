"""Writing files so that a reader sees all of one or none of it, and fingerprinting them."""

import hashlib
import json
import os
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from gliobench.io.archives import Readable

PathLike = str | os.PathLike[str]

ABANDONED_SECONDS = 3600
"""A temporary file this old is taken to be abandoned, even in a folder that several processes share."""
_DRAFT_NAME = ".gliobench-{}.draft"


@contextmanager
def atomic_write(path: Path, flush: bool = True) -> Iterator[Path]:
    """Yield a temporary file to write. It replaces `path` only once it is complete and, with `flush`, on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(_DRAFT_NAME.format(uuid.uuid4().hex))
    try:
        yield draft
        if flush:
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(draft), draft):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None  # a "disk full" error names no file
    finally:
        draft.unlink(missing_ok=True)


def remove_abandoned_files(folder: Path, older_than_seconds: float = 0) -> None:
    """Remove the temporary files that `atomic_write` left in `folder` when its process was killed, and no others."""
    for draft in folder.glob(_DRAFT_NAME.format("[0-9a-f]" * 32)):
        with suppress(OSError):  # another process may be removing the same files
            if time.time() - draft.stat().st_mtime >= older_than_seconds:
                draft.unlink()


def write_atomically(path: Path, content: bytes | memoryview | str) -> None:
    with atomic_write(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def file_digest(path: Readable) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(value: object) -> str:
    """The SHA-256 of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def listed_paths(paths: PathLike | Sequence[PathLike]) -> list[Path]:
    """One path or several, as a list."""
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]
