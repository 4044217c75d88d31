"""Writing files so that a reader sees all of one or none of it, and fingerprinting them."""

import hashlib
import json
import os
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from gliobench.archives import Readable

PathLike = str | os.PathLike[str]


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` only once it is whole and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(draft), draft):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None  # a full disk names no file by itself
    finally:
        draft.unlink(missing_ok=True)


def sweep_drafts(folder: Path, older_than_seconds: float = 0) -> None:
    """Remove what processes that were killed while writing have left."""
    for draft in folder.glob("**/.*.draft"):
        with suppress(OSError):  # another process may be sweeping too
            if time.time() - draft.stat().st_mtime >= older_than_seconds:
                draft.unlink()


def write_whole(path: Path, content: bytes | memoryview | str) -> None:
    with drafting(path) as draft:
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
