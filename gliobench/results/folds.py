"""A cross-validation's folder, which holds a run for each fold, and the scores of either kind of folder."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from pydantic import Field

from gliobench.files import PathLike, listed_paths, write_whole
from gliobench.results.folder import Run, RunFolder, check_empty
from gliobench.results.record import Membership, Result, Stored
from gliobench.scoring.table import Scores

FOLDS_FILE = "folds.json"


class Folds(Stored):
    runs: list[str] = Field(min_length=1)
    """Their folders, relative to this file's."""


@dataclass(frozen=True)
class CrossValidation:
    """A finished run for each fold, and their scores together."""

    folder: Path
    runs: list[Run]
    scores: Scores
    leaderboard_page: Path

    @property
    def result(self) -> Result:
        """The first fold's, with the scores of all."""
        return self.runs[0].result.model_copy(update={"scores": self.scores.summary})


def run_folders(paths: PathLike | Sequence[PathLike]) -> list[Path]:
    """`paths`, with each cross-validation's folder replaced by those of its folds."""
    return [
        each
        for path in listed_paths(paths)
        for each in (
            [path / run for run in Folds.read(path / FOLDS_FILE).runs] if (path / FOLDS_FILE).is_file() else [path]
        )
    ]


@dataclass(frozen=True)
class Outcome:
    """One finished run, or the folds of one cross-validation."""

    folders: list[RunFolder]

    @classmethod
    def read(cls, path: PathLike) -> Self:
        return cls([RunFolder(each) for each in run_folders(path)])

    @cached_property
    def results(self) -> list[Result]:
        return [folder.result() for folder in self.folders]

    @cached_property
    def scores(self) -> Scores:
        parts = [folder.scores() for folder in self.folders]
        cases = {case: row for each in parts for case, row in each.cases.items()}
        penalised = sum((Counter(each.penalised) for each in parts), Counter[str]())
        return Scores(parts[0].protocol, dict(sorted(cases.items())), penalised)

    @cached_property
    def tested(self) -> dict[str, Membership]:
        return {case: each for run in self.folders for case, each in run.patients().items() if each.part == "test"}

    @property
    def patients(self) -> dict[str, str]:
        return {case: each.patient for case, each in self.tested.items()}


def open_pool(folder: Path, runs: list[Path]) -> None:
    """Make `folder` stand for the `runs` that will be made in it, or beside it."""
    if not (folder / FOLDS_FILE).exists():
        check_empty(folder)
    Folds(runs=[run.name if run.parent == folder else f"../{run.name}" for run in runs]).write(folder / FOLDS_FILE)


def pool(folder: Path, runs: list[Run]) -> CrossValidation:
    scores = Outcome([RunFolder(run.folder) for run in runs]).scores
    write_whole(RunFolder(folder).cases_file, scores.to_csv())
    return CrossValidation(folder, runs, scores, runs[-1].leaderboard_page)
