"""A finished run: one fold, or a cross-validation whose folder lists a run for each fold."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from pydantic import Field

from gliobench.io.files import PathLike, listed_paths, write_atomically
from gliobench.results.divisions import Verdict, lowest
from gliobench.results.folder import RUNS, RunFolder, check_empty
from gliobench.results.record import Membership, Result, Stored
from gliobench.results.redaction import without_paths
from gliobench.scoring.table import Scores

FOLDS_FILE = "folds.json"
LOCAL_LEADERBOARD = RUNS / "leaderboard"


class FoldsFile(Stored):
    runs: list[str] = Field(min_length=1)
    """The folds' run folders, relative to the folder of this file."""


@dataclass(frozen=True)
class Run:
    folder: Path
    result: Result = field(repr=False)
    """For a cross-validation, the first fold's result with the mean scores of all folds."""
    scores: Scores = field(repr=False)
    folds: tuple["Run", ...] = field(default=(), repr=False)
    """The run of each fold, if this is a cross-validation."""

    def __fspath__(self) -> str:
        """So that whatever takes a run's folder also takes the run."""
        return str(self.folder)

    def __repr__(self) -> str:
        result, cases = self.result, len(self.scores.cases)
        return f"Run({str(self.folder)!r}, {result.title} on {result.task.name}, {cases=}, dice={result.mean_dice:.4f})"

    @classmethod
    def read(cls, path: PathLike) -> "Run":
        folder = RunFolder(Path(path))
        if not is_cross_validation(folder.path):
            return cls(folder.path, folder.result(), folder.scores())
        return cls.pooling(folder.path, [cls.read(fold) for fold in run_folders(path)])

    @classmethod
    def pooling(cls, folder: Path, folds: Sequence["Run"]) -> "Run":
        cases = {case: row for fold in folds for case, row in fold.scores.cases.items()}
        penalised = sum((Counter(fold.scores.penalised) for fold in folds), Counter[str]())
        patients = {case: patient for fold in folds for case, patient in fold.scores.patients.items()}
        scores = replace(folds[0].scores, cases=dict(sorted(cases.items())), penalised=penalised, patients=patients)
        return cls(folder, folds[0].result.replace(scores=scores.summary), scores, tuple(folds))

    def without_paths(self) -> "Run":
        """This run as a page or a report may show it."""
        folds = tuple(fold.without_paths() for fold in self.folds)
        return replace(self, result=without_paths(self.result), folds=folds)

    @property
    def runs(self) -> list["Run"]:
        """The run of each fold, or just this one."""
        return list(self.folds or [self])

    @property
    def verdict(self) -> Verdict:
        """For a cross-validation, that of the fold that stands lowest."""
        return lowest(run.result.verdict for run in self.runs)

    @property
    def leaderboard_page(self) -> Path:
        return LOCAL_LEADERBOARD / f"{self.result.task.name}.md"

    @cached_property
    def test_cases(self) -> dict[str, Membership]:
        stored = (RunFolder(run.folder).memberships() for run in self.runs)
        return {case: membership for cases in stored for case, membership in cases.items() if membership.part == "test"}

    @property
    def patients(self) -> dict[str, str]:
        """The patient of each test case."""
        return {case: membership.patient for case, membership in self.test_cases.items()}


def is_cross_validation(folder: Path) -> bool:
    return (folder / FOLDS_FILE).is_file()


def run_folders(paths: PathLike | Sequence[PathLike]) -> list[Path]:
    """`paths`, with each cross-validation's folder replaced by the folders of its folds."""
    folders = []
    for path in listed_paths(paths):
        if is_cross_validation(path):
            folders += [path / run for run in FoldsFile.read(path / FOLDS_FILE).runs]
        else:
            folders.append(path)
    return folders


def start_cross_validation(folder: Path, folds: list[Path]) -> None:
    """Record the run folders of `folds`, which will be made inside `folder` or beside it."""
    if not is_cross_validation(folder):
        check_empty(folder)
    relative = [fold.name if fold.parent == folder else f"../{fold.name}" for fold in folds]
    FoldsFile(runs=relative).write(folder / FOLDS_FILE)


def finish_cross_validation(folder: Path, folds: list[Run]) -> Run:
    pooled = Run.pooling(folder, folds)
    write_atomically(RunFolder(folder).cases_file, pooled.scores.to_csv())
    return pooled
