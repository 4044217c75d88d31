"""Scores that papers report. They are shown beside measured scores, but never ranked with them."""

from collections.abc import Iterable
from importlib.resources import as_file, files
from pathlib import Path
from typing import Literal, NamedTuple

from gliobench.analysis.cases import by_region
from gliobench.config.labels import KNOWN_REGIONS
from gliobench.config.schema import Frozen, Table, parse_settings
from gliobench.config.task import TaskName
from gliobench.errors import InputError
from gliobench.io.spreadsheets import Line, read_table, squeezed
from gliobench.results.record import Plan, PortalScores
from gliobench.scoring.score_files import read_score
from gliobench.scoring.table import MEAN_DICE, CaseScores, mean_dice

FILE_NAME = "published.csv"
# The file's column names, mapped to ours.
_BY_REGION = [f"{metric}_{region}" for metric in ("dice", "hd95", "lesion_dice") for region in KNOWN_REGIONS]
_SCORES = {column: column for column in _BY_REGION} | {
    "dice_mean": MEAN_DICE,
    **{f"{metric}_mean": f"mean_{metric}" for metric in ("hd95", "sensitivity", "precision")},
}


class PublishedScore(Frozen):
    source: str
    table: str = ""
    method: str
    model: str = ""
    """Our name for the same network, if we have it."""
    settings: str = ""
    """The recipe keys that the paper's table varies: KEY=VALUE, separated by spaces."""
    task: TaskName
    set: Literal["validation", "test", "not stated"]
    protocol: str
    note: str = ""
    scores: CaseScores

    @property
    def citation(self) -> str:
        return f"{self.source}, Table {self.table}" if self.table else self.source

    @property
    def changes(self) -> Table:
        return parse_settings(self.settings.split())

    @property
    def mean_dice(self) -> float | None:
        """The mean that the paper prints or, if it prints none, the mean over the regions."""
        regions = [value for column in by_region(self.scores, "dice") if (value := self.scores.get(column)) is not None]
        return self.scores.get(MEAN_DICE) or (sum(regions) / len(regions) if regions else None)


class Gap(NamedTuple):
    mean_dice: float
    """The measured score minus the published one."""
    to: PublishedScore


def shipped_scores() -> list[PublishedScore]:
    with as_file(files("gliobench.published") / FILE_NAME) as path:
        return read_published(path)


def read_published(path: Path) -> list[PublishedScore]:
    names = {squeezed(name): name for name in (*PublishedScore.model_fields, *_SCORES) if name != "scores"}
    _, lines = read_table(path, names, lambda found: {"source", "method"} <= found, "the columns source and method")
    return [_parse_line(line) for line in lines if any(line.cells.values())]


def _parse_line(line: Line) -> PublishedScore:
    scores = {ours: read_score(line.cells.get(name, ""), name, line.place) for name, ours in _SCORES.items()}
    fields = {name: cell for name, cell in line.cells.items() if name not in _SCORES}
    fields |= {name: fields[name].lower() for name in ("model", "task", "set", "protocol") if name in fields}
    try:
        return PublishedScore.parse({**fields, "scores": scores}, "published score")
    except InputError as error:
        raise InputError(f"{line.place}: {error}") from None


def gap(record: Plan | None, official: PortalScores, published: Iterable[PublishedScore]) -> Gap | None:
    """The gap to this network's published score on the same cases or, if it has none, to the best published one."""
    ours = mean_dice(official.scores)
    same_cases = [row for row in published if (row.task, row.set) == (official.protocol, "validation")]
    rivals = [(row, theirs) for row in same_cases if (theirs := row.mean_dice) is not None]
    if official.missing or ours is None or not rivals:
        return None
    row, theirs = max(rivals, key=lambda rival: (rival[0].model == (record and record.model_title), rival[1]))
    return Gap(ours - theirs, row)
