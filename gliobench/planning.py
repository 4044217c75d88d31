"""Writing down what a run will be, and whether its scores can stand beside others'."""

import logging
from pathlib import Path

from gliobench.data.cohort import Cohort
from gliobench.data.manifests import PARTS
from gliobench.data.splits import Split
from gliobench.errors import InputError, abridged
from gliobench.files import digest, file_digest
from gliobench.registry import Model, NamedRecipe
from gliobench.results.record import Counts, Plan
from gliobench.scoring.protocols import find_protocol
from gliobench.task import Task, shipped_tasks

log = logging.getLogger(__name__)


def plan_training(model: Model, task: Task, recipe: NamedRecipe, cohort: Cohort, split: Split, seed: int) -> Plan:
    train = recipe.recipe.train
    if train.needs_validation and not split.cases("val"):
        raise InputError(
            f"train.keep=best and train.patience need a val part, and this split of {task.name} has none.\n"
            "The test part never chooses a checkpoint: use train.keep=last and train.patience=0."
        )
    steps, full = (each.total_steps(len(split.cases("train"))) for each in (train, recipe.base.train))
    caveats = cohort_caveats(task, cohort) + [f"shortened to {steps:,} of {full:,} steps"] * (steps < full)
    if copies := [case for case in cohort.cases if case not in split.parts]:
        log.warning(f"Left out of training, since a test case has the same scans: {abridged(copies)}.")
        caveats.append(f"{len(copies):,} copies of test scans left out of training")
    return draw_up(model, task, recipe, cohort, split, seed, caveats)


def starting_from(plan: Plan, weights: Path, adapted: bool) -> Plan:
    """Weights `adapted` from another kind of network come from photographs. Any others may have seen anyone."""
    caveats = plan.caveats + ["started from weights that may have seen these patients"] * (not adapted)
    changes = {"pretrained_digest": file_digest(weights), "ranked": adapted, "comparable": not caveats}
    return plan.model_copy(update=changes | {"caveats": caveats})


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
        labels=task.labels or cohort.convention.name,
        cases=Counts(**{part: len(split.cases(part)) for part in PARTS}, missing=cohort.missing),
        split_digest=digest(split.parts),
        data_digest=cohort.digest,
        test_digest=cohort.labels_digest(split.cases("test")),
        comparable=not caveats,
        caveats=caveats,
    )
