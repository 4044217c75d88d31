"""Writing down what a run will be, and whether its scores can stand beside others'."""

from gliobench.data.cohort import Cohort
from gliobench.data.splits import PARTS, Split
from gliobench.errors import InputError
from gliobench.files import digest
from gliobench.registry import Model, NamedRecipe
from gliobench.results.record import Counts, Plan
from gliobench.scoring.protocols import find_protocol
from gliobench.task import Task, shipped_tasks


def draw_up(model: Model, task: Task, recipe: NamedRecipe, cohort: Cohort, split: Split, seed: int) -> Plan:
    counts = Counts(**{part: len(split.cases(part)) for part in PARTS}, missing=cohort.missing)
    if recipe.recipe.train.needs_validation and not counts.val:
        raise InputError(
            f"train.keep=best and train.patience need a val part, and this split of {task.name} has none.\n"
            "The test part never chooses a checkpoint: use train.keep=last and train.patience=0."
        )
    caveats = _caveats(model, task, recipe, counts)
    return Plan(
        model=model.name,
        task=task,
        recipe_name=recipe.name,
        recipe_changes=recipe.changes,
        recipe=recipe.recipe,
        fold=split.fold,
        seed=seed,
        protocol=find_protocol(task.protocol).name,
        labels=cohort.convention.name,
        spacing_mm=cohort.spacing_mm,
        cases=counts,
        split_digest=digest(split.parts),
        data_digest=cohort.digest,
        test_digest=digest({case: cohort.cases[case].summary.label_digest for case in split.cases("test")}),
        comparable=not caveats,
        caveats=caveats,
    )


def _caveats(model: Model, task: Task, recipe: NamedRecipe, counts: Counts) -> list[str]:
    present = counts.train + counts.val + counts.test
    steps, full = (each.recipe.train.total_steps(counts.train) for each in (recipe, model.recipe(recipe.name)))
    official = task == shipped_tasks().get(task.name) and (task.edition or task.cases)
    reasons = {
        "toy data": task.phantoms,
        "own cohort or task": not official,
        f"partial data, {present:,} of {present + counts.missing:,} cases": counts.missing,
        f"shortened to {steps:,} of {full:,} steps": steps < full,
    }
    return [reason for reason, holds in reasons.items() if holds]
