"""`gliobench export`: a task's data and folds, for nnU-Net or MONAI."""

import json
import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gliobench.config.labels import MODALITIES, LabelScheme
from gliobench.config.task import find_task
from gliobench.data.cache import CachedCase
from gliobench.data.cohort import Cohort, load_cohort
from gliobench.data.exported_cases import Content, exported_case
from gliobench.data.file_names import SEG
from gliobench.data.frameworks import FRAMEWORKS
from gliobench.data.splits import every_split
from gliobench.errors import InputError, choose
from gliobench.io.files import ABANDONED_SECONDS, PathLike, digest, remove_abandoned_files, write_atomically
from gliobench.runtime.progress import track
from gliobench.runtime.workers import map_ahead

_MARKER = ".gliobench-export"


@dataclass(frozen=True)
class Export:
    folder: Path
    """The data set, with `imagesTr`, `labelsTr` and the JSON files."""
    cases: int
    folds: list[int]
    scheme: LabelScheme
    linked_scans: int
    converted_scans: int
    advice: str
    commands: list[str]
    """What to run next, in a shell. The last scores the predictions."""


def export(
    task: PathLike,
    *,
    to: str,
    out: PathLike,
    data: PathLike | None = None,
    cache: PathLike | None = None,
    jobs: int | None = None,
    partial: bool = False,
) -> Export:
    """Write the cases and folds of `task` for the framework `to`, which is `nnunet` or `monai`.

    `out` must be new or empty. The same call again completes an interrupted export, and changes nothing else.
    """
    layout_for, chosen_task = choose("framework", to, FRAMEWORKS), find_task(task)
    out = Path(out).expanduser().resolve()
    cohort = load_cohort(chosen_task, data, cache, jobs, partial)
    splits = every_split(chosen_task, cohort.patients, cohort.manifest)
    layout = layout_for(chosen_task, cohort, splits, out)
    _check_outside_data(out, cohort)
    _claim(out, digest([cohort.digest, layout.documents]))

    def write(cached: CachedCase) -> int:
        files = exported_case(cached, cohort.scheme, layout.scheme)
        return sum(_put(layout.folder / path, content) for path, content in files.items())

    for folder in (layout.folder, layout.folder / "imagesTr", layout.folder / "labelsTr"):
        remove_abandoned_files(folder, ABANDONED_SECONDS)
    cases = list(cohort.cases.values())
    linked = sum(track(map_ahead(write, cases, jobs), "Exporting", len(cases)))
    for name, document in layout.documents.items():  # last, so that no framework starts on half of the cases
        _put(layout.folder / name, json.dumps(document, indent=1).encode() + b"\n")

    task_argument = Path(task).absolute() if str(task).lower().endswith(".toml") else chosen_task.name
    scoring = ["gliobench", "evaluate", layout.predictions, task_argument, "--name", to.lower(), "--fold", "all"]
    scoring += ["--pred-labels", layout.scheme.name]
    if data or not chosen_task.phantoms:
        scoring += ["--data", cohort.data_path.absolute()]
    if cohort.missing:
        scoring.append("--partial")
    return Export(
        folder=layout.folder,
        cases=len(cases),
        folds=[split.fold for split in splits],
        scheme=layout.scheme,
        linked_scans=linked,
        converted_scans=len(cases) * len(MODALITIES) - linked,
        advice=layout.advice,
        commands=[*layout.commands, shlex.join(map(str, scoring))],
    )


def _check_outside_data(out: Path, cohort: Cohort) -> None:
    is_searched = not all({*MODALITIES, SEG} <= case.files.keys() for case in cohort.manifest.cases.values())
    if out.is_relative_to(cohort.folder.resolve()) and (is_searched or not cohort.manifest.file):
        raise InputError(f"{out} is inside {cohort.folder}, where each case would then be found twice. Choose another.")


def _claim(out: Path, identity: str) -> None:
    """Mark `out` as this export's, unless it holds anything else."""
    marker = out / _MARKER
    if marker.is_file():
        if marker.read_bytes() != identity.encode():
            raise InputError(f"{out} holds an export of other data, folds or format. Give a new folder as --out.")
    elif out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is not an empty folder, and nothing is ever overwritten. Give a new one as --out.")
    else:
        write_atomically(marker, identity)


def _put(path: Path, content: Content) -> bool:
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
