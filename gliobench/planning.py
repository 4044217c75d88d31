"""Writing down what a run will be, and whether its scores can stand beside others'."""

from gliobench.data.cohort import Cohort
from gliobench.data.splits import PARTS, Split
from gliobench.errors import InputError
from gliobench.files import digest
from gliobench.registry import Model, NamedRecipe
from gliobench.results.record import Counts, Plan
from gliobench.scoring.protocols import find_protocol
from gliobench.task import Task, shipped_tasks


def plan_training(model: Model, task: Task, recipe: NamedRecipe, cohort: Cohort, split: Split, seed: int) -> Plan:
    train = recipe.recipe.train
    if train.needs_validation and not split.cases("val"):
        raise InputError(
            f"train.keep=best and train.patience need a val part, and this split of {task.name} has none.\n"
            "The test part never chooses a checkpoint: use train.keep=last and train.patience=0."
        )
    steps, full = (each.total_steps(len(split.cases("train"))) for each in (train, recipe.base.train))
    shortened = [f"shortened to {steps:,} of {full:,} steps"] if steps < full else []
    return draw_up(model, task, recipe, cohort, split, seed, cohort_caveats(task, cohort) + shortened)


def cohort_caveats(task: Task, cohort: Cohort) -> list[str]:
    present = len(cohort.cases)
    official = task == shipped_tasks().get(task.name) and (task.edition or task.cases)
    reasons = {
        "toy data": task.phantoms,
        "own cohort or task": not official,
        f"partial data, {present:,} of {present + cohort.missing:,} cases": cohort.missing,
    }
    return [reason for reason, holds in reasons.items() if holds]


def draw_up(
    model: Model, task: Task, recipe: NamedRecipe, cohort: Cohort, split: Split, seed: int, caveats: list[str]
) -> Plan:
    return Plan(
        model=model.name,
        variant=model.variant,
        model_digest=model.source_digest,
        task=task,
        recipe_name=recipe.name,
        recipe_changes=recipe.changes,
        recipe=recipe.recipe,
        fold=split.fold,
        seed=seed,
        protocol=find_protocol(task.protocol).name,
        labels=cohort.convention.name,
        spacing_mm=cohort.spacing_mm,
        cases=Counts(**{part: len(split.cases(part)) for part in PARTS}, missing=cohort.missing),
        split_digest=digest(split.parts),
        data_digest=cohort.digest,
        test_digest=digest({case: cohort.cases[case].summary.label_digest for case in split.cases("test")}),
        comparable=not caveats,
        caveats=caveats,
    )
