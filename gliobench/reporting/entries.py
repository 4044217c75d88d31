"""The methods of a report: each one's scores, with whatever is recorded of how they came about."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gliobench.analysis.cases import CaseTable
from gliobench.analysis.sources import Source, read_sources
from gliobench.config.schema import setting_text
from gliobench.io.files import PathLike
from gliobench.reporting.phrases import listed
from gliobench.results.record import Record, Result
from gliobench.results.redaction import without_paths
from gliobench.results.run import Run


@dataclass(frozen=True)
class Entry:
    """One row of a report's main table."""

    name: str
    source: Source
    results: tuple[Result, ...] = ()
    """One for each fold and seed, without paths. A file of scores has none."""
    run: Run | None = None
    """Where the predictions are. Of several seeds, this is the first."""

    @property
    def network(self) -> Result | None:
        """The first result, if it knows the network's recipe and cost. That of another system's label maps does not."""
        return next((result for result in self.results if not result.from_maps), None)

    @property
    def params(self) -> int | None:
        return self.network.params if self.network else None

    @property
    def macs(self) -> int | None:
        return self.network.macs if self.network else None

    @property
    def may_have_seen_the_test(self) -> bool:
        return any(result.division == "other" for result in self.results)

    @property
    def seeds(self) -> list[int]:
        return sorted({result.seed for result in self.results})


def read_entries(paths: Sequence[PathLike]) -> list[Entry]:
    """An entry for anything that `compare` takes."""
    return [_entry(Path(path), source) for path, source in zip(paths, read_sources(paths), strict=True)]


def _entry(path: Path, source: Source) -> Entry:
    if path.is_dir() or path.name == "result.json":
        run = Run.read(path if path.is_dir() else path.parent).without_paths()
        return Entry(run.result.title, source, tuple(fold.result for fold in run.runs), run)
    if source.truth:  # of files, only a leaderboard's record knows its reference maps
        record = without_paths(Record.read(path))
        return Entry(record.title, source, (record,))
    # A protocol that the file does not name was inferred from its cases, and a paper must not state a guess.
    protocol = source.protocol if source.protocol.encode() in path.read_bytes() else ""
    return Entry(path.stem, replace(source, protocol=protocol))


def entry_over_seeds(name: str, runs: Sequence[Run]) -> Entry:
    """Each case's mean over the seeds, with each seed's folds pooled. A seed that lacks folds is left out."""
    by_seed = defaultdict(list)
    for run in sorted(runs, key=lambda run: (run.result.seed, run.result.fold)):
        by_seed[run.result.seed].append(run.without_paths())
    pooled = [Run.pooling(folds[0].folder, folds) for folds in by_seed.values()]
    first = max(pooled, key=lambda run: len(run.scores.cases))
    repeats = [run for run in pooled if run.scores.cases.keys() == first.scores.cases.keys()]
    table = CaseTable.averaging([run.scores.cases for run in repeats], first.patients)
    truth = tuple(fold.result.test_digest for fold in first.runs)
    source = Source(name, table, first.scores.protocol, truth)
    return Entry(name, source, tuple(fold.result for run in repeats for fold in run.runs), first)


def told_apart(entries: Sequence[Entry]) -> list[Entry]:
    """Entries that share a name get what distinguishes them: their settings, else their folder, else a number."""

    def settings(entry: Entry, namesakes: list[Entry]) -> str:
        shared = set.intersection(*(set(_traits(other)) for other in namesakes))
        return ", ".join(trait for trait in _traits(entry) if trait not in shared)

    def folder(entry: Entry, namesakes: list[Entry]) -> str:
        path = Path(entry.source.name)
        return path.parent.name if len({Path(other.source.name).name for other in namesakes}) == 1 else path.name

    for distinction in (settings, folder):
        namesakes = [[other for other in entries if other.name == entry.name] for entry in entries]
        added = [distinction(*pair) for pair in zip(entries, namesakes, strict=True)]
        entries = [
            replace(entry, name=f"{entry.name} ({words})") if words and len(others) > 1 else entry
            for entry, others, words in zip(entries, namesakes, added, strict=True)
        ]
    seen, numbered = Counter[str](), []
    for entry in entries:
        seen[entry.name] += 1
        numbered.append(replace(entry, name=f"{entry.name} ({seen[entry.name]})") if seen[entry.name] > 1 else entry)
    return numbered


def _traits(entry: Entry) -> list[str]:
    if not (first := entry.network):
        return []
    changes = (setting_text(*change) for change in first.recipe_changes.items())
    return [first.recipe_name, *changes, f"seed {listed([str(seed) for seed in entry.seeds])}"]
