"""How runs and scores are worded in tables."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from gliobench.analysis.cases import by_region
from gliobench.analysis.pooling import LeaderboardRow, grouped
from gliobench.analysis.published import Gap, PublishedScore
from gliobench.analysis.ranking import Standing
from gliobench.analysis.statistics import Interval
from gliobench.config.schema import Table, setting_text
from gliobench.errors import counted
from gliobench.results.divisions import recipe_departures
from gliobench.results.origins import origins_of
from gliobench.results.record import Plan
from gliobench.runtime.progress import format_duration
from gliobench.scoring.table import HEADLINE_METRICS, MEAN_DICE, METRIC_TITLES, Mean, column_title, format_mean

Cells = dict[str, str]

_SHOWN_METRICS = [metric for metric in METRIC_TITLES if metric in (*HEADLINE_METRICS, "sensitivity")]


def model_name(plan: Plan) -> str:
    """A given name is followed by the model, so that it cannot pass for another."""
    if plan.from_maps:
        return f"{plan.title}, label maps"
    parts = [plan.title if plan.title == plan.model_title else f"{plan.title} ({plan.model_title})"]
    if plan.pretrained_digest:
        parts.append("pretrained")
    if plan.tuned_on_val:
        parts.append("tuned")
    elif len(plan.evaluates) == 1:
        parts.append("evaluated")
    return ", ".join(parts)


def recipe_name(plan: Plan) -> str:
    return "unknown" if plan.from_maps else _with_changes(plan.recipe_name, _changes(plan))


def _changes(plan: Plan) -> Table:
    """Also those that a model's own recipe file makes to a shared recipe."""
    return {} if plan.from_maps else plan.recipe_changes | recipe_departures(plan)


def _with_changes(name: str, changes: Table) -> str:
    return ", ".join([name, *(setting_text(*change) for change in changes.items())])


def numbered(noun: str, numbers: Sequence[int]) -> str:
    """As in "seed 0", since a bare 0 would read as none."""
    return f"{noun if len(numbers) == 1 else noun + 's'} {', '.join(map(str, numbers))}" if numbers else ""


def model_recipe_seeds(row: LeaderboardRow) -> Cells:
    first, origins = row.first, origins_of(row.first)
    # Tuning chooses its own values for each fold and seed.
    every = [_changes(record) for record in row.records]
    changes = {
        key: value if all(other.get(key) == value for other in every) else "varies"
        for own in every
        for key, value in own.items()
    }
    seeds = [origin.seed for origin in origins if origin] if len(origins) > 1 else row.seeds
    seed_cell = numbered("seed", seeds)
    if len(origins) > 1:
        seed_cell = f"one ensemble, of {seed_cell}"
    if row.reruns:
        seed_cell += f" ({counted(row.reruns, 'rerun')} not counted)"
    return {
        "Model": model_name(first),
        "Recipe": _with_changes(first.recipe_name, changes),
        "Seeds": "" if first.provenance and None in origins else seed_cell,
    }


def identities(rows: Sequence[LeaderboardRow]) -> list[Cells]:
    """`model_recipe_seeds` for the rows of one table. Where two would read the same, each gets its weights' digest."""
    cells = [model_recipe_seeds(row) for row in rows]
    counts = Counter((own["Model"], own["Recipe"]) for own in cells)
    return [
        own | {"Model": f"{own['Model']} [{row.first.weights_digest[:6]}]"}
        if counts[own["Model"], own["Recipe"]] > 1
        else own
        for own, row in zip(cells, rows, strict=True)
    ]


def labels(identities: Sequence[Cells]) -> list[str]:
    """A name for each row in a figure: its model, and as much of its recipe as tells it from the model's other rows."""
    recipes = {
        model: [set(own["Recipe"].split(", ")) for own in alike]
        for model, alike in grouped(identities, lambda own: own["Model"]).items()
    }
    return [
        ", ".join(
            [
                own["Model"],
                *(part for part in own["Recipe"].split(", ") if part not in set.intersection(*recipes[own["Model"]])),
            ]
        )
        for own in identities
    ]


def training(row: LeaderboardRow) -> Cells:
    """What a row of the open division has learnt from, and how it is known not to have met the test patients."""
    first, origins = row.first, origins_of(row.first)
    known = [origin for origin in origins if origin]
    trained_on = "unknown"
    if len(known) == len(origins):
        samples = fmean(sum(origin.samples for origin in origins_of(record) if origin) for record in row.records)
        own_folds = len(row.folds) > 1 or row.is_of_folds
        sources = dict.fromkeys(origin.task if own_folds else f"{origin.task} fold {origin.fold}" for origin in known)
        trained_on = f"{counted(round(samples), 'sample')} of {', '.join(sources)}"
    is_confirmed = all(record.provenance and record.provenance.split_checked for record in row.records)
    declared = "declared, and its split file checked" if is_confirmed else "declared"
    return {"Trained on": trained_on, "Never met the test patients": declared if first.declared else "checked"}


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
        "Share of first places": f"{standing.share_first:.0%}".replace("%", " %"),
    }


def cost(row: LeaderboardRow) -> Cells:
    times = [record.seconds["train"] for record in row.records if "train" in record.seconds]
    if row.first.from_maps:
        return {}
    return {
        "Parameters": f"{row.first.params:,}",
        "GMACs": f"{row.first.macs / 1e9:,.1f}",
        "Training": format_duration(fmean(times)) if times else "",
        "Hardware": "; ".join(sorted({record.environment.hardware for record in row.records})),
    }


def published_scores(row: PublishedScore) -> Cells:
    """With the digits that the paper gives."""
    return {column_title(column): "" if value is None else f"{value:g}" for column, value in row.scores.items()}


def gap_to(gap: Gap | None) -> Cells:
    return {
        "Gap in mean Dice": f"{gap.mean_dice:+.4f}" if gap else "",
        "To the published": f"{gap.to.method} ({gap.to.citation})" if gap else "",
    }
