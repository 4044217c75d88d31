"""Another system's label maps: found, checked against the test cases, and rewritten in the task's labels."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from gliobench.config.labels import LabelScheme
from gliobench.config.protocols import find_protocol
from gliobench.config.task import Task
from gliobench.data.cohort import Cohort
from gliobench.data.discovery import LabelMaps, label_maps_in
from gliobench.data.label_maps import encode_label_map, tissues_of
from gliobench.data.splits import Split
from gliobench.errors import InputError, abridged, bulleted, counted
from gliobench.io.archives import Readable, is_archive
from gliobench.io.files import digest
from gliobench.io.nifti import aligned, read_volume
from gliobench.results.folder import RunFolder
from gliobench.results.run import is_cross_validation
from gliobench.runtime.workers import map_ahead
from gliobench.scoring.folders import predicted_scheme

log = logging.getLogger(__name__)


def holds_maps(path: Path) -> bool:
    """As opposed to a run, a package or a file of weights."""
    if path.is_dir():
        return not (RunFolder(path).is_run or is_cross_validation(path))
    return path.is_file() and is_archive(path)


@dataclass(frozen=True)
class OutsideMaps:
    path: Path
    name: str
    scheme: LabelScheme | None = None
    """The one that the user has stated."""
    assume_aligned: bool = False

    def folder_of(self, fold: int | None) -> Path:
        """nnU-Net keeps the maps of each fold in `fold_<number>/validation`."""
        if fold is None or not self._nnunet_folders:
            return self.path
        if not (folder := self.path / f"fold_{fold}" / "validation").is_dir():
            present = abridged([folder.parent.name for folder in self._nnunet_folders])
            raise InputError(
                f"{self.path} has the maps of {present}, but no {folder}.\n"
                "Finish that fold, or give --fold one that is there."
            )
        return folder

    @property
    def _nnunet_folders(self) -> list[Path]:
        return sorted(self.path.glob("fold_*/validation"))

    def read(
        self, task: Task, cohort: Cohort, splits: Sequence[Split], declared: bool, jobs: int | None
    ) -> dict[str, bytes]:
        """Each test case's map, as a run would have written it."""
        tested: dict[Path, list[str]] = {}
        for split in splits:
            tested.setdefault(self.folder_of(split.fold if declared else None), []).extend(split.cases("test"))
        which = "the task, which all count without --fold"
        if declared:
            which = "the test part" if len(tested) == len(splits) else "the test parts"
        with ExitStack() as stack:
            files: dict[str, Readable] = {}
            for folder, cases in tested.items():
                files |= _covering(stack.enter_context(label_maps_in(folder)), cases, folder, which)
            return self._rewritten(files, task, cohort, jobs)

    def _rewritten(
        self, files: Mapping[str, Readable], task: Task, cohort: Cohort, jobs: int | None
    ) -> dict[str, bytes]:
        pairs = {case: (file, label) for case, file in files.items() if (label := cohort.cases[case].case.label)}
        protocol, target = find_protocol(task.protocol), task.scheme or cohort.scheme
        scheme = predicted_scheme(pairs, protocol, self.scheme, cohort.scheme, jobs, self.assume_aligned)
        if extra := set(scheme.anatomy.tissues) - set(target.anatomy.tissues):
            raise InputError(
                f"The maps are in {scheme}, but {task.name} has no {extra.pop().word}. Check --pred-labels."
            )
        log.info(f"Reading the maps as {scheme}")

        def rewrite(case: str) -> bytes:
            grid = cohort.cases[case].summary.geometry
            values = aligned(read_volume(files[case]), grid, case, self.assume_aligned)
            tissues = tissues_of(values, scheme, str(files[case]))
            return encode_label_map(tissues, grid, target)

        return dict(zip(files, map_ahead(rewrite, files, jobs), strict=True))


def maps_digest(maps: Mapping[str, bytes]) -> str:
    return digest({case: hashlib.sha256(content).hexdigest() for case, content in maps.items()})


def _covering(found: LabelMaps, cases: list[str], folder: Path, which: str) -> dict[str, Readable]:
    wanted = {case.lower() for case in cases}
    mismatches = {
        "No map for": [case for case in cases if case.lower() not in found],
        "Not among them": [case for key, (case, _) in found.items() if key not in wanted],
    }
    if lines := [
        f"{kind}: {counted(len(ids), 'case')}, {abridged(ids, most=3)}" for kind, ids in mismatches.items() if ids
    ]:
        raise InputError(
            f"{folder} must hold a map for exactly the {counted(len(cases), 'case')} of {which}.{bulleted(lines)}"
            "Check --fold. A system that drew its own folds must be trained on those that `gliobench export` writes."
        )
    return {case: found[case.lower()][1] for case in cases}
