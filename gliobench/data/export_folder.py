"""The folder that `export` writes to, where nothing is ever overwritten."""

from contextlib import suppress
from pathlib import Path

from gliobench.config.labels import MODALITIES
from gliobench.data.cohort import Cohort
from gliobench.data.exported_cases import Content
from gliobench.data.file_names import SEG
from gliobench.errors import InputError
from gliobench.io.files import write_atomically

_MARKER = ".gliobench-export"


def check_outside_data(out: Path, cohort: Cohort) -> None:
    is_searched = not all({*MODALITIES, SEG} <= case.files.keys() for case in cohort.manifest.cases.values())
    if out.is_relative_to(cohort.folder.resolve()) and (is_searched or not cohort.manifest.file):
        raise InputError(f"{out} is inside {cohort.folder}, where each case would then be found twice. Choose another.")


def claim_folder(out: Path, identity: str) -> None:
    """Mark `out` as this export's, unless it holds anything else."""
    marker = out / _MARKER
    if marker.is_file():
        if marker.read_bytes() != identity.encode():
            raise InputError(f"{out} holds an export of other data, folds or format. Give a new folder as --out.")
    elif out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is not an empty folder, and nothing is ever overwritten. Give a new one as --out.")
    else:
        write_atomically(marker, identity)


def write_once(path: Path, content: Content) -> bool:
    """Write or link a file, unless it is there already. Returns whether it is a link."""
    if path.is_symlink() and path.readlink() == content:
        return True
    if path.is_symlink() and not path.exists():  # the same scans have moved
        path.unlink()
    if isinstance(content, Path) and not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(OSError):  # some file systems have no links
            path.symlink_to(content)
            return True
    expected = content.read_bytes() if isinstance(content, Path) else content
    if not path.exists():
        write_atomically(path, expected)
    elif path.read_bytes() != expected:
        raise InputError(f"{path} has changed since it was exported. Remove it, or give a new folder as --out.")
    return path.is_symlink()
