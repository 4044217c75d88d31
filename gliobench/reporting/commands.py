"""The command that reproduces a record. Records hold no paths, so words in capitals stand for them."""

import shlex
from dataclasses import replace

from gliobench.config.recipe import AFTER_TRAINING
from gliobench.config.schema import Table, flatten, setting_text
from gliobench.config.task import is_shipped
from gliobench.models.registry import MODELS
from gliobench.results.provenance import Provenance
from gliobench.results.record import Plan
from gliobench.results.redaction import without_paths


def command(plan: Plan, all_folds: bool = False) -> str:
    plan = without_paths(plan)
    task = plan.task.name if is_shipped(plan.task) else f"{plan.task.name}.toml"
    if _is_made_by_tune(plan):
        return "gliobench tune RUN"
    fold = ["--fold", "all" if all_folds else str(plan.fold)]
    if plan.from_maps:
        words, settings = ["evaluate", "MAPS", task, *(fold if plan.declared else [])], Table()
    elif plan.evaluates:
        words, settings = _evaluation(plan, task)
    else:
        words = ["run", plan.model_title, task, "--recipe", plan.recipe_name, *fold, "--seed", str(plan.seed)]
        settings = _explicit_settings(plan)
    if plan.given_name:
        words += [f"--name={plan.given_name}"] if plan.given_name.startswith("-") else ["--name", plan.given_name]
    if not plan.task.phantoms:
        words += ["--data", "DATA"]
    if plan.cases.missing:
        words.append("--partial")
    words += [word for setting in settings.items() for word in ("--set", setting_text(*setting))]
    return " ".join(shlex.join(["gliobench", *words]).splitlines())


def _is_made_by_tune(plan: Plan) -> bool:
    """An evaluation of a tuned run counts as tuned too, but has other data, settings or members."""
    facts = plan.provenance or Provenance()
    own_data = (plan.task.name, plan.data_digest)
    is_on_own_data = all(origin and (origin.task, origin.data_digest) == own_data for origin in facts.members)
    return plan.tuned_on_val and len(plan.evaluates) == 1 and is_on_own_data and not facts.changed_by_hand


def _evaluation(plan: Plan, task: str) -> tuple[list[str], Table]:
    facts = plan.provenance
    if facts:
        sources = ["RUN" if origin else "WEIGHTS" for origin in facts.members]
    else:
        is_outside = any(caveat.startswith("trained elsewhere") for caveat in plan.caveats)
        sources = ["WEIGHTS" if is_outside else "RUN"] * len(plan.evaluates)
    words = ["evaluate", *sources, task, *(["--fold", str(plan.fold)] if plan.declared else [])]
    if "WEIGHTS" in sources:
        model = plan.model.split("+")[-1 if sources[0] == "RUN" else 0]
        variant = f"-{plan.variant}" if plan.variant and sources[0] == "WEIGHTS" else ""
        return [*words, "--model", model + variant, "--recipe", plan.recipe_name], _explicit_settings(plan)
    changed = facts.changed_by_hand if facts else [key for key in plan.recipe_changes if key.startswith(AFTER_TRAINING)]
    recipe = flatten(plan.recipe.model_dump(mode="json"))
    return words, {key: recipe[key] for key in changed if key in recipe}


def _explicit_settings(plan: Plan) -> Table:
    """The settings that need `--set`, because the variant's name does not imply them."""
    model = MODELS.get(plan.model)
    implied = flatten(replace(model, variant=plan.variant).variant_settings) if model else {}
    recipe = flatten(plan.recipe.model_dump(mode="json"))
    overridden = {key: recipe[key] for key, value in implied.items() if recipe.get(key, value) != value}
    return {key: value for key, value in plan.recipe_changes.items() if key not in implied} | overridden
