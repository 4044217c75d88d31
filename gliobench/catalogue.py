"""What there is to choose from."""

from gliobench.errors import choose
from gliobench.registry import MODELS
from gliobench.roster import training_folds
from gliobench.task import shipped_tasks

Rows = list[dict[str, str]]


def catalogue(kind: str | None = None) -> dict[str, Rows]:
    """The `models`, `tasks` and `recipes`, or one kind of them, as rows that start with a `name`."""
    kinds = {"models": _models, "tasks": _tasks, "recipes": _recipes}
    if kind is not None:
        return {kind.lower(): choose("list", kind, kinds)()}
    return {name: rows() for name, rows in kinds.items()}


def _models() -> Rows:
    return [
        {
            "name": model.name,
            "summary": model.summary,
            "default recipe": model.default_recipe,
            "source": model.citation,
        }
        for model in MODELS.values()
    ]


def _tasks() -> Rows:
    return [
        {
            "name": task.name,
            "summary": task.title,
            "cases": str(len(training_folds(task.edition)) if task.edition else task.cases or "any"),
            "split": "five shipped folds" if task.edition else "7:1:2",
            "protocol": task.protocol,
        }
        for task in shipped_tasks().values()
    ]


_RECIPE_SUMMARIES = {
    "paper": "The authors' own",
    "common": "One for all models, for fair comparison",
    "quick": "A narrow network that learns real tumours in minutes on a CPU",
    "toy": "Sized for the toy task",
}


def _recipes() -> Rows:
    offered = {model.name: model.recipe_tables() for model in MODELS.values()}
    return [
        {"name": name, "summary": summary, "models": ", ".join(m for m in offered if name in offered[m])}
        for name, summary in _RECIPE_SUMMARIES.items()
    ]
