"""Scores by case, from wherever people keep them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gliobench.analysis.cases import CaseTable
from gliobench.errors import InputError
from gliobench.io.files import PathLike
from gliobench.results.record import PortalScores, Record
from gliobench.results.run import Run
from gliobench.scoring.score_files import read_score_file


@dataclass(frozen=True)
class Source:
    name: str
    table: CaseTable
    protocol: str
    """Empty where the file does not say."""
    truth: tuple[str, ...] = ()
    """Digests of the reference maps, where they are known."""


def read_sources(paths: Sequence[PathLike]) -> list[Source]:
    """Each named as briefly as tells it from the others."""
    places = [Path(path) for path in paths]
    brief = [place.resolve().name for place in places]
    return [
        _read(name if brief.count(name) == 1 else str(place), place) for name, place in zip(brief, places, strict=True)
    ]


def _read(name: str, path: Path) -> Source:
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a run folder, a per-case CSV file or a portal's file.")
    if path.is_dir():
        run = Run.read(path)
        table = CaseTable.of(run.scores.cases, run.patients)
        return Source(name, table, run.scores.protocol, tuple(fold.result.test_digest for fold in run.runs))
    if path.suffix.lower() != ".json":
        scores = read_score_file(path)
        return Source(name, CaseTable.of(scores.cases), scores.protocol)
    if path.name.startswith("official-"):
        official = PortalScores.read(path)
        return Source(name, CaseTable.of(official.per_case), official.protocol)
    if path.name == "result.json":
        return _read(name, path.parent)
    record = Record.read(path)
    if not record.per_case:
        raise InputError(f"{path} is of a private task, and holds no case's scores. Give the run's folder.")
    return Source(name, CaseTable.of(record.per_case), record.protocol, (record.test_digest,))
