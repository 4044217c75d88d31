"""`gliobench export`: a task's data and folds, for nnU-Net or MONAI."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path

from gliobench.config.labels import MODALITIES, LabelScheme
from gliobench.config.schema import is_toml
from gliobench.config.task import find_task
from gliobench.data.cache import CachedCase
from gliobench.data.cohort import load_cohort
from gliobench.data.export_folder import check_outside_data, claim_folder, write_once
from gliobench.data.exported_cases import exported_case
from gliobench.data.frameworks import FRAMEWORKS
from gliobench.data.splits import every_split
from gliobench.errors import choose
from gliobench.io.files import ABANDONED_SECONDS, PathLike, digest, remove_abandoned_files
from gliobench.runtime.progress import track
from gliobench.runtime.workers import map_ahead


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
    check_outside_data(out, cohort)
    claim_folder(out, digest([cohort.digest, layout.documents]))

    def write(cached: CachedCase) -> int:
        files = exported_case(cached, cohort.scheme, layout.scheme)
        return sum(write_once(layout.folder / path, content) for path, content in files.items())

    for folder in (layout.folder, layout.folder / "imagesTr", layout.folder / "labelsTr"):
        remove_abandoned_files(folder, ABANDONED_SECONDS)
    cases = list(cohort.cases.values())
    linked = sum(track(map_ahead(write, cases, jobs), "Exporting", len(cases)))
    for name, document in layout.documents.items():  # last, so that no framework starts on half of the cases
        write_once(layout.folder / name, json.dumps(document, indent=1).encode() + b"\n")

    task_argument = Path(task).absolute() if is_toml(task) else chosen_task.name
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
