"""`gliobench list`: the available models, tasks, recipes and sweeps."""

from gliobench.config.official_cases import training_folds
from gliobench.config.task import Task, shipped_tasks
from gliobench.errors import choose
from gliobench.models.registry import installed_models, with_variants
from gliobench.sweeping.spec import shipped_sweeps

Rows = list[dict[str, str]]


def listing(kind: str | None = None) -> dict[str, Rows]:
    """The `models`, their `variants`, the `tasks`, `recipes` and `sweeps`, or one kind, as rows with a `name`."""
    kinds = {"models": _models, "variants": _variants, "tasks": _tasks, "recipes": _recipes, "sweeps": _sweeps}
    if kind is None:
        wanted = list(kinds)
    else:
        choose("list", kind, kinds)
        wanted = ["models", "variants"] if kind.lower() == "models" else [kind.lower()]
    return {name: kinds[name]() for name in wanted}


def _models() -> Rows:
    return [
        {
            "name": model.name,
            "summary": model.summary,
            "default recipe": model.default_recipe,
            "source": model.citation,
        }
        for model in installed_models().values()
    ]


def _variants() -> Rows:
    named = with_variants(installed_models())
    return [{"name": name, "summary": model.summary} for name, model in named.items() if model.variant]


def _tasks() -> Rows:
    return [
        {
            "name": task.name,
            "summary": task.title,
            "cases": _size(task),
            "split": "five fixed folds" if task.edition else "7:1:2",
            "protocol": task.protocol,
        }
        for task in shipped_tasks().values()
    ]


def _size(task: Task) -> str:
    if task.case_ids:
        return "any copy"
    return str(len(training_folds(task.edition)) if task.edition else task.cases or "any")


def _sweeps() -> Rows:
    return [{"name": name, "summary": table["title"]} for name, table in shipped_sweeps().items()]


_RECIPE_SUMMARIES = {
    "paper": "The settings of the model's paper",
    "common": "The same settings for every model, for a fair comparison",
    "nnunet": "nnU-Net's default training and inference",
    "quick": "A narrow network that learns real tumours in minutes on a CPU",
    "toy": "Sized for the toy task",
}


def _recipes() -> Rows:
    recipes_by_model = {model.name: model.recipe_tables() for model in installed_models().values()}
    models_by_recipe = {
        name: [model for model in recipes_by_model if name in recipes_by_model[model]] for name in _RECIPE_SUMMARIES
    }
    return [
        {
            "name": name,
            "summary": summary,
            "models": "all"
            if len(models_by_recipe[name]) == len(recipes_by_model)
            else ", ".join(models_by_recipe[name]),
        }
        for name, summary in _RECIPE_SUMMARIES.items()
    ]
