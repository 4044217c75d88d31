"""The files in a zip or tar archive, read where they are: nothing is ever extracted."""

import io
import lzma
import tarfile
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath

from gliobench.errors import InputError

MAX_MEMBERS = 50_000
MAX_MEMBER_BYTES = 2**30

# RuntimeError is how zipfile reports a password, or a compression method that it does not support.
_DAMAGED_ARCHIVE_ERRORS = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,
    OSError,
)


@dataclass(frozen=True)
class ArchivedFile:
    """A file in an archive, with the few methods of `Path` that reading needs."""

    archive: Path
    path: PurePosixPath
    size: int
    read: Callable[[], bytes]

    @property
    def name(self) -> str:
        return self.path.name

    def open(self, mode: str = "rb") -> io.BytesIO:
        if self.size > MAX_MEMBER_BYTES:
            raise InputError(f"{self} unpacks to {self.size:,} bytes; the limit is {MAX_MEMBER_BYTES:,}.")
        try:
            return io.BytesIO(self.read())
        except _DAMAGED_ARCHIVE_ERRORS as error:
            raise InputError(f"Cannot unpack {self}: {error}") from None

    def __str__(self) -> str:
        return f"{self.archive.name}/{self.path}"


Readable = Path | ArchivedFile


def is_archive(path: Path) -> bool:
    return path.is_file() and path.name.lower().endswith((".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz"))


@contextmanager
def files_in_archive(path: Path) -> Iterator[list[ArchivedFile]]:
    """The archive's files in its own order, duplicates included. Any thread may read them."""
    if not path.is_file():
        raise InputError(f"{path} does not exist, or is not a file.")
    try:
        archive = zipfile.ZipFile(path) if zipfile.is_zipfile(path) else tarfile.open(path)  # noqa: SIM115
        members = list(islice(_list_files(archive, path), MAX_MEMBERS + 1))
    except _DAMAGED_ARCHIVE_ERRORS:
        raise InputError(f"{path} is damaged, or neither a zip nor a tar archive.") from None
    with archive:
        if len(members) > MAX_MEMBERS:
            raise InputError(f"{path} holds more than {MAX_MEMBERS:,} files, which is the limit.")
        yield members


def _list_files(archive: zipfile.ZipFile | tarfile.TarFile, path: Path) -> Iterator[ArchivedFile]:
    if isinstance(archive, zipfile.ZipFile):
        files = (info for info in archive.infolist() if not info.is_dir())
        return (
            ArchivedFile(path, PurePosixPath(member.filename), member.file_size, partial(archive.read, member))
            for member in files
        )
    lock = threading.Lock()

    def read(info: tarfile.TarInfo) -> bytes:
        with lock:
            file = archive.extractfile(info) if info.isfile() else None
            return file.read() if file else b""

    return (
        ArchivedFile(path, PurePosixPath(member.name), member.size, partial(read, member))
        for member in archive
        if not member.isdir()
    )
