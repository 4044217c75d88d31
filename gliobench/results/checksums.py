"""The list of a folder's files and their SHA-256, in the format of `sha256sum`."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from gliobench.io.files import file_digest, write_atomically
from gliobench.results.folder import RunFolder
from gliobench.results.record import Result


def finish(folder: RunFolder, result: Result) -> None:
    """Write the checksums, which cover the result too. The result goes last, since it marks the run as finished."""
    digests = _digests(folder, _checksummed_files(folder))
    _write(folder, digests | {folder.result_file.name: hashlib.sha256(result.text().encode()).hexdigest()})
    result.write(folder.result_file)


def write_checksums(folder: RunFolder, files: Iterable[Path]) -> None:
    _write(folder, _digests(folder, files))


def add_checksum(folder: RunFolder, path: Path) -> None:
    if folder.checksums_file.exists():
        _write(folder, _read(folder) | _digests(folder, [path]))


def altered_files(folder: RunFolder, files: Iterable[Path] | None = None) -> list[str]:
    """What has been edited, removed or added among `files`, by default a run's, since the checksums were written."""
    if not folder.checksums_file.exists():
        return [f"{folder.checksums_file.name} is missing"]
    listed, found = _read(folder), _digests(folder, _checksummed_files(folder) if files is None else files)
    return [
        f"{name} {'is missing' if name not in found else 'was added' if name not in listed else 'was edited'}"
        for name in sorted(listed | found)
        if listed.get(name) != found.get(name)
    ]


def _read(folder: RunFolder) -> dict[str, str]:
    lines = folder.checksums_file.read_text(encoding="utf-8", errors="replace").splitlines()
    return {name: digest for digest, _, name in (line.partition("  ") for line in lines if line)}


def _checksummed_files(folder: RunFolder) -> list[Path]:
    named = [folder.plan_file, folder.split_file, folder.patients_file, folder.log_file, folder.weights]
    named += [folder.cases_file, folder.result_file, *folder.path.glob(folder.official_file("*").name)]
    return [*named, *RunFolder(folder.training_copy).records, *folder.predictions.glob("[!.]*")]


def _digests(folder: RunFolder, files: Iterable[Path]) -> dict[str, str]:
    return {path.relative_to(folder.path).as_posix(): file_digest(path) for path in files if path.is_file()}


def _write(folder: RunFolder, digests: dict[str, str]) -> None:
    write_atomically(folder.checksums_file, "".join(f"{digest}  {name}\n" for name, digest in sorted(digests.items())))
