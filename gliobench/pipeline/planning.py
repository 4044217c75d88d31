"""Writing down what a training run or an evaluation will be, before it starts."""

import logging
from collections.abc import Sequence
from typing import Literal

from gliobench.config.protocols import find_protocol
from gliobench.config.recipe import Recipe
from gliobench.config.task import FOLDS, Task
from gliobench.data.cohort import Cohort
from gliobench.data.manifests import PARTS
from gliobench.data.splits import Split, every_split, split_cases, with_val_part
from gliobench.errors import InputError, abridged
from gliobench.io.files import digest
from gliobench.models.registry import Method
from gliobench.pipeline.comparability import UNKNOWN_OVERLAP, evaluation_caveats, training_caveats
from gliobench.pipeline.ensemble import Ensemble
from gliobench.pipeline.experiment import Experiment
from gliobench.pipeline.overlap import patients_met
from gliobench.results.record import PartSizes, Plan

Fold = int | Literal["all"] | None
"""None is the first fold that the data has."""

log = logging.getLogger(__name__)


def check_fold(fold: Fold) -> None:
    if fold not in (None, "all", *range(FOLDS)):
        raise InputError(f"--fold must be from 0 to {FOLDS - 1}, or all, not {fold}.")


def training_splits(experiment: Experiment, cohort: Cohort, fold: Fold) -> list[Split]:
    task = experiment.task
    if fold == "all":
        splits = every_split(task, cohort.patients, cohort.manifest)
    else:
        splits = [split_cases(task, cohort.patients, fold, cohort.manifest)]
    splits = [with_val_part(split, cohort.patients, experiment.method.recipe.train.val_share) for split in splits]
    for split in splits:
        if experiment.method.recipe.train.needs_validation and not split.cases("val"):
            raise InputError(
                f"train.keep=best and train.patience need a val part, and this split of {task.name} has none.\n"
                "The test part never chooses a checkpoint: set train.val_share, "
                "or use train.keep=last and train.patience=0."
            )
        if copies := [case for case in cohort.cases if case not in split.parts]:
            log.warning(f"Left out of training, since a test case has the same scans: {abridged(copies)}.")
    return splits


def plan_training(experiment: Experiment, cohort: Cohort, split: Split, resolved: Recipe | None = None) -> Plan:
    """`resolved` is the experiment's recipe with each `auto` decided. It does not change the plan's name."""
    method = experiment.method
    return make_plan(
        method,
        experiment.task,
        cohort,
        split,
        model=method.model.name,
        variant=method.model.variant,
        recipe=resolved or method.recipe,
        seed=experiment.seed,
        pretrained_digest=experiment.pretrained_digest,
        ranked=not experiment.may_have_seen_patients,
        caveats=training_caveats(experiment, cohort, split),
    )


def evaluation_split(ensemble: Ensemble, cohort: Cohort) -> Split:
    """Test every case whose patient no member of the ensemble trained or validated on, under any name."""
    seen_patients = {patient for member in ensemble.members for patient in patients_met(member, cohort)}
    unseen = [case for case, patient in cohort.patients.items() if patient not in seen_patients]
    if not unseen:
        raise InputError(
            f"Every case in {cohort.folder} is from a patient seen in training, so no score would mean anything.\n"
            "Give other data. Together, the folds of a task have seen every patient in it."
        )
    return Split(ensemble.results[0].fold if ensemble.results else 0, dict.fromkeys(unseen, "test"))


def plan_evaluation(
    ensemble: Ensemble, task: Task, cohort: Cohort, split: Split, *, name: str | None = None, tuned_on_val: bool = False
) -> Plan:
    members, first = ensemble.members, ensemble.members[0]
    recipe, caveats = first.method.recipe, evaluation_caveats(members, task, cohort, split)
    return make_plan(
        first.method,
        task,
        cohort,
        split,
        model="+".join(dict.fromkeys(member.method.model.name for member in members)),
        variant=first.result.variant if first.result else first.method.model.variant,
        recipe=recipe.resolved(first.hardware(ensemble.device).precision, recipe.train.compile is True),
        seed=first.result.seed if first.result else 0,
        pretrained_digest=first.result.pretrained_digest if first.result else None,
        evaluates=[digest([member.weights_digest, member.method.recipe_changes]) for member in members],
        name=name,
        tuned_on_val=tuned_on_val,
        ranked=UNKNOWN_OVERLAP not in caveats and all(member.result and member.result.ranked for member in members),
        caveats=caveats,
    )


def make_plan(
    method: Method,
    task: Task,
    cohort: Cohort,
    split: Split,
    *,
    model: str,
    variant: str | None,
    recipe: Recipe,
    seed: int,
    pretrained_digest: str | None,
    evaluates: Sequence[str] = (),
    name: str | None = None,
    tuned_on_val: bool = False,
    ranked: bool,
    caveats: list[str],
) -> Plan:
    return Plan(
        model=model,
        variant=variant,
        model_digest=method.model.source_digest,
        pretrained_digest=pretrained_digest,
        evaluates=list(evaluates),
        given_name=name,
        tuned_on_val=tuned_on_val,
        task=task,
        recipe_name=method.recipe_name,
        recipe_version=method.recipe_version,
        recipe_changes=method.recipe_changes,
        recipe=recipe,
        fold=split.fold,
        seed=seed,
        protocol=find_protocol(task.protocol).name,
        labels=(task.scheme or cohort.scheme).name,
        cases=PartSizes(**{part: len(split.cases(part)) for part in PARTS}, missing=cohort.missing),
        split_digest=digest(split.parts),
        data_digest=cohort.digest,
        test_digest=cohort.labels_digest(split.cases("test")),
        ranked=ranked,
        comparable=not caveats,
        caveats=caveats,
    )
