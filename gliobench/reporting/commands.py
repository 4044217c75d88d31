"""The command that reproduces a record. Records hold no paths, so RUN, DATA and PATH-<digest> stand for them."""

import shlex
from dataclasses import replace

from gliobench.config.recipe import AFTER_TRAINING
from gliobench.config.schema import Table, flatten, setting_text
from gliobench.config.task import shipped_tasks
from gliobench.models.registry import MODELS
from gliobench.results.record import Plan
from gliobench.results.redaction import without_paths


def command(plan: Plan, all_folds: bool = False) -> str:
    plan, shipped = without_paths(plan), shipped_tasks().get(plan.task.name)
    task = plan.task.name if shipped and shipped.model_dump() == plan.task.model_dump() else f"{plan.task.name}.toml"
    if plan.evaluates:
        words = ["evaluate", *["RUN"] * len(plan.evaluates), task]
        settings = {key: value for key, value in plan.recipe_changes.items() if key.startswith(AFTER_TRAINING)}
    else:
        fold = "all" if all_folds else str(plan.fold)
        words = ["run", plan.title, task, "--recipe", plan.recipe_name, "--fold", fold, "--seed", str(plan.seed)]
        settings = _explicit_settings(plan)
    if not plan.task.phantoms:
        words += ["--data", "DATA"]
    if plan.cases.missing:
        words.append("--partial")
    words += [word for setting in settings.items() for word in ("--set", setting_text(*setting))]
    return " ".join(shlex.join(["gliobench", *words]).splitlines())


def _explicit_settings(plan: Plan) -> Table:
    """The settings that need `--set`, because the variant's name does not imply them."""
    model = MODELS.get(plan.model)
    implied = flatten(replace(model, variant=plan.variant).variant_settings) if model else {}
    recipe = flatten(plan.recipe.model_dump(mode="json"))
    overridden = {key: recipe[key] for key, value in implied.items() if recipe.get(key, value) != value}
    return {key: value for key, value in plan.recipe_changes.items() if key not in implied} | overridden
