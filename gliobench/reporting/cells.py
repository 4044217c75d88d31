"""How runs and scores are worded in tables."""

from statistics import fmean

from gliobench.analysis.cases import by_region
from gliobench.analysis.pooling import LeaderboardRow
from gliobench.analysis.published import Gap, PublishedScore
from gliobench.analysis.ranking import Standing
from gliobench.analysis.statistics import Interval
from gliobench.config.schema import setting_text
from gliobench.results.record import Plan
from gliobench.runtime.progress import format_duration
from gliobench.scoring.table import HEADLINE_METRICS, MEAN_DICE, METRIC_TITLES, Mean, column_title, format_mean

Cells = dict[str, str]

_SHOWN_METRICS = [metric for metric in METRIC_TITLES if metric in (*HEADLINE_METRICS, "sensitivity")]


def model_name(plan: Plan) -> str:
    parts = [plan.title]
    if plan.pretrained_digest:
        parts.append("pretrained")
    if len(plan.evaluates) == 1:
        parts.append("evaluated")
    return ", ".join(parts)


def recipe_name(plan: Plan) -> str:
    return ", ".join([plan.recipe_name, *(setting_text(*change) for change in plan.recipe_changes.items())])


def model_recipe_seeds(row: LeaderboardRow) -> Cells:
    seeds = ", ".join(map(str, row.seeds))
    return {"Model": model_name(row.first), "Recipe": recipe_name(row.first), "Seeds": seeds}


def mean_dice(row: LeaderboardRow) -> Cells:
    spread = "" if row.spread is None else f" ± {row.spread:.4f}"
    interval = row.intervals.get(MEAN_DICE)
    return {"Mean Dice": f"{row.mean_dice:.4f}{spread}" + (" ({:.3f} to {:.3f})".format(*interval) if interval else "")}


def by_score(scores: dict[str, Mean], cases: int, intervals: dict[str, Interval]) -> Cells:
    shown = by_region(scores, *_SHOWN_METRICS)
    return {column_title(column): format_mean(column, scores[column], cases, intervals.get(column)) for column in shown}


def standing(standing: Standing) -> Cells:
    best, worst = standing.places
    return {
        "Rank": str(standing.place),
        "Rank score": f"{standing.score:.3f}",
        "Ranks when resampled": f"{best} to {worst}" if best < worst else str(best),
        "First in": f"{standing.share_first:.0%}".replace("%", " %"),
    }


def cost(row: LeaderboardRow) -> Cells:
    times = [record.seconds["train"] for record in row.records if "train" in record.seconds]
    return {
        "Parameters": f"{row.first.params:,}",
        "GMACs": f"{row.first.macs / 1e9:,.1f}",
        "Training": format_duration(fmean(times)) if times else "",
        "Hardware": "; ".join(sorted({record.environment.hardware for record in row.records})),
        "Status": row.first.status,
    }


def published_scores(row: PublishedScore) -> Cells:
    """With the digits that the paper gives."""
    return {column_title(column): "" if value is None else f"{value:g}" for column, value in row.scores.items()}


def gap_to(gap: Gap | None) -> Cells:
    return {
        "Gap in mean Dice": f"{gap.mean_dice:+.4f}" if gap else "",
        "To the published": f"{gap.to.method} ({gap.to.citation})" if gap else "",
    }
