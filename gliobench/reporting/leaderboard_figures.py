"""A leaderboard's figures. One that is up to date is not drawn again, since matplotlib takes a second to load."""

from dataclasses import dataclass
from importlib.resources import files

from gliobench.analysis.pooling import LeaderboardRow
from gliobench.io.files import digest
from gliobench.scoring.table import MEAN_DICE

_DRAWING_CODE = ("leaderboard_figures.py", "cost_figure.py", "figures.py")


@dataclass(frozen=True)
class CostFigure:
    """Mean Dice against cost, for the rows of one table."""

    title: str
    named_rows: list[tuple[str, LeaderboardRow]]

    def svg(self, existing: str = "") -> str:
        """The drawing, and then a line with a checksum of it, of its data and of the code that drew it."""
        drawing = existing.rpartition("\n")[0]
        if existing == self._with_checksum(drawing):
            return existing
        from gliobench.reporting.cost_figure import CostPoint, dice_against_cost

        points = [CostPoint(*point) for point in self._points]
        return self._with_checksum(dice_against_cost(self.title, points, width=5.5).svg())

    @property
    def _points(self) -> list[tuple[str, int, float, tuple[float, float] | None]]:
        return [(name, row.first.macs, row.mean_dice, row.intervals.get(MEAN_DICE)) for name, row in self.named_rows]

    def _with_checksum(self, drawing: str) -> str:
        code = [(files("gliobench.reporting") / name).read_text(encoding="utf-8") for name in _DRAWING_CODE]
        # Rounded, since the last bits of a mean can differ between machines.
        data = [
            [name, macs, *(round(score, 5) for score in (dice, *(interval or ())))]
            for name, macs, dice, interval in self._points
        ]
        return f"{drawing}\n<!-- {digest([drawing, self.title, data, code])[:16]} -->"
