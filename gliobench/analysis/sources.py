"""Reading per-case scores from a run folder, a leaderboard record, a CSV file or a portal's file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gliobench.analysis.cases import CaseTable, record_patients
from gliobench.errors import InputError
from gliobench.io.files import PathLike
from gliobench.results.record import PortalScores, Record, Result
from gliobench.results.run import Run
from gliobench.scoring.score_files import read_score_file


@dataclass(frozen=True)
class Source:
    name: str
    table: CaseTable
    protocol: str
    """Empty where the file does not say."""
    truth: tuple[str, ...] = ()
    """Digests of each fold's reference maps, where they are known."""
    cohort: tuple[str, ...] = ()
    """Digests of the cohort that the cases are from. Sources that share one have the same reference maps."""


def read_sources(paths: Sequence[PathLike]) -> list[Source]:
    """Each source is named after its file or folder, or by its whole path if two names are the same."""
    locations = [Path(path) for path in paths]
    names = [path.resolve().name for path in locations]
    return [
        _read(name if names.count(name) == 1 else str(path), path) for name, path in zip(names, locations, strict=True)
    ]


def _read(name: str, path: Path) -> Source:
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a run folder, a per-case CSV file or a portal's file.")
    if path.is_dir():
        run = Run.read(path)
        table = CaseTable.of(run.scores.cases, run.patients)
        return Source(name, table, run.scores.protocol, *_digests([fold.result for fold in run.runs]))
    if path.suffix.lower() != ".json":
        scores = read_score_file(path)
        return Source(name, CaseTable.of(scores.cases, scores.patients), scores.protocol)
    if path.name.startswith("official-"):
        official = PortalScores.read(path)
        return Source(name, CaseTable.of(official.per_case), official.protocol)
    if path.name == "result.json":
        return _read(name, path.parent)
    record = Record.read(path)
    if not record.per_case:
        raise InputError(f"{path} is from a private task, so it has no per-case scores. Give the run's folder.")
    return Source(name, CaseTable.of(record.per_case, record_patients(record)), record.protocol, *_digests([record]))


def _digests(folds: Sequence[Result]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    of_references = [folds[0].provenance.reference_digest] if folds[0].provenance else []
    return tuple(fold.test_digest for fold in folds), (folds[0].data_digest, *of_references)
