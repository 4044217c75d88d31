"""How runs and scores are worded in tables."""

from statistics import fmean

from gliobench.analysis.cases import by_region
from gliobench.analysis.pooling import LeaderboardRow
from gliobench.analysis.published import Gap, PublishedScore
from gliobench.analysis.ranking import Standing
from gliobench.analysis.statistics import Interval
from gliobench.config.schema import setting_text
from gliobench.results.record import Plan
from gliobench.runtime.progress import clock
from gliobench.scoring.table import MEAN_DICE, Mean, column_title, format_mean

Cells = dict[str, str]

_SHOWN = by_region("dice", "hd95", "sensitivity", "lesion_dice", "lesion_hd95")


def model_name(plan: Plan) -> str:
    return plan.title + ", pretrained" * bool(plan.pretrained_digest) + ", evaluated" * (len(plan.evaluates) == 1)


def recipe_name(plan: Plan) -> str:
    return ", ".join([plan.recipe_name, *(setting_text(*change) for change in plan.recipe_changes.items())])


def who(entry: LeaderboardRow) -> Cells:
    seeds = ", ".join(map(str, entry.seeds))
    return {"Model": model_name(entry.first), "Recipe": recipe_name(entry.first), "Seeds": seeds}


def overall(entry: LeaderboardRow) -> Cells:
    spread = "" if entry.spread is None else f" ± {entry.spread:.4f}"
    interval = entry.intervals.get(MEAN_DICE)
    return {
        "Mean Dice": f"{entry.mean_dice:.4f}{spread}" + (" ({:.3f} to {:.3f})".format(*interval) if interval else "")
    }


def by_score(scores: dict[str, Mean], cases: int, intervals: dict[str, Interval]) -> Cells:
    shown = (column for column in _SHOWN if column in scores)
    return {column_title(each): format_mean(each, scores[each], cases, intervals.get(each)) for each in shown}


def standing(standing: Standing) -> Cells:
    best, worst = standing.places
    return {
        "Rank": str(standing.place),
        "Rank score": f"{standing.score:.3f}",
        "Ranks when resampled": f"{best} to {worst}" if best < worst else str(best),
        "First in": f"{standing.share_first:.0%}".replace("%", " %"),
    }


def cost(entry: LeaderboardRow) -> Cells:
    times = [record.seconds["train"] for record in entry.records if "train" in record.seconds]
    return {
        "Parameters": f"{entry.first.params:,}",
        "GMACs": f"{entry.first.macs / 1e9:,.1f}",
        "Training": clock(fmean(times)) if times else "",
        "Hardware": "; ".join(sorted({record.environment.hardware for record in entry.records})),
        "Status": entry.first.status,
    }


def published_scores(row: PublishedScore) -> Cells:
    """With the digits that the paper gives."""
    return {column_title(column): "" if value is None else f"{value:g}" for column, value in row.scores.items()}


def gap_to(gap: Gap | None) -> Cells:
    return {
        "Gap in mean Dice": f"{gap.mean_dice:+.4f}" if gap else "",
        "To the published": f"{gap.to.method} ({gap.to.citation})" if gap else "",
    }
