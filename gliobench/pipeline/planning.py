"""Writing down what a training run or an evaluation will be, before it starts."""

import logging
from typing import Any, Literal

from gliobench.config.protocols import find_protocol
from gliobench.config.recipe import Recipe
from gliobench.config.schema import Table
from gliobench.config.task import FOLDS, Task
from gliobench.data.cohort import Cohort
from gliobench.data.manifests import PARTS
from gliobench.data.splits import Split, every_split, split_cases, with_val_part
from gliobench.errors import InputError, abridged
from gliobench.io.files import digest
from gliobench.models.registry import Method
from gliobench.pipeline.comparability import cohort_provenance, evaluation_provenance, training_provenance
from gliobench.pipeline.declarations import check_declaration
from gliobench.pipeline.ensemble import Ensemble
from gliobench.pipeline.experiment import Experiment
from gliobench.pipeline.outside_maps import OutsideMaps
from gliobench.pipeline.overlap import patients_met
from gliobench.results.provenance import Provenance
from gliobench.results.record import PartSizes, Plan

Fold = int | Literal["all"] | None
"""None is the first fold that the data has."""

log = logging.getLogger(__name__)


def check_fold(fold: Fold) -> None:
    if fold not in (None, "all", *range(FOLDS)):
        raise InputError(f"--fold must be from 0 to {FOLDS - 1}, or all, not {fold}.")


def task_splits(task: Task, cohort: Cohort, fold: Fold) -> list[Split]:
    if fold == "all":
        return every_split(task, cohort.patients, cohort.manifest)
    return [split_cases(task, cohort.patients, fold, cohort.manifest)]


def training_splits(experiment: Experiment, cohort: Cohort, fold: Fold) -> list[Split]:
    task = experiment.task
    splits = task_splits(task, cohort, fold)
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
        experiment.task,
        cohort,
        split,
        training_provenance(experiment, cohort),
        **_method_fields(method),
        given_name=experiment.name,
        model=method.model.name,
        variant=method.model.variant,
        recipe=resolved or method.recipe,
        seed=experiment.seed,
        pretrained_digest=experiment.pretrained_digest,
    )


def evaluation_split(ensemble: Ensemble, cohort: Cohort, within: Split | None = None) -> Split:
    """Test every case, or every test case `within` a fold, whose patient no member has met under any name."""
    seen_patients = {patient for member in ensemble.members for patient in patients_met(member, cohort)}
    cases = within.cases("test") if within else cohort.cases
    unseen = [case for case in cases if cohort.patients[case] not in seen_patients]
    if not unseen:
        raise InputError(
            f"Every case in {f'fold {within.fold} of ' if within else ''}{cohort.folder} is from a patient seen in "
            "training, so no score would mean anything.\n"
            "Give other data. Together, the folds of a task have seen every patient in it."
        )
    own_fold = ensemble.results[0].fold if ensemble.results else 0
    return Split(within.fold if within else own_fold, dict.fromkeys(unseen, "test"))


def plan_evaluation(
    ensemble: Ensemble,
    task: Task,
    cohort: Cohort,
    split: Split,
    *,
    name: str | None = None,
    tuned_on_val: bool = False,
    declared: bool = False,
) -> Plan:
    """`declared` means that the user vouches for `split`. It counts only where the members' own records cannot."""
    members, first = ensemble.members, ensemble.members[0]
    recipe, facts = first.method.recipe, evaluation_provenance(members, task, cohort, split, tuned_on_val)
    declared = declared and (facts.overlap_unknown or None in facts.members)
    if declared:
        confirmed = [check_declaration(member.weights, cohort, split) for member in members if not member.result]
        facts = facts.replace(split_checked=all(confirmed) and not facts.overlap_unknown)
    return make_plan(
        task,
        cohort,
        split,
        facts,
        **_method_fields(first.method),
        given_name=name or (first.result.given_name if first.result and len(members) == 1 else None),
        model="+".join(dict.fromkeys(member.method.model.name for member in members)),
        variant=first.result.variant if first.result else first.method.model.variant,
        recipe=recipe.resolved(first.hardware(ensemble.device).precision, recipe.train.compile is True),
        seed=first.result.seed if first.result else 0,
        pretrained_digest=first.result.pretrained_digest if first.result else None,
        evaluates=[digest([member.weights_digest, member.method.recipe_changes]) for member in members],
        tuned_on_val=tuned_on_val or any(result.tuned_on_val for result in ensemble.results),
        declared=declared,
    )


def maps_splits(task: Task, cohort: Cohort, fold: Fold) -> list[Split]:
    """The test part of each fold that is asked for. Without a `fold`, every case is tested."""
    if fold is None:
        return [Split(0, dict.fromkeys(cohort.cases, "test"))]
    return [Split(split.fold, dict.fromkeys(split.cases("test"), "test")) for split in task_splits(task, cohort, fold)]


def plan_maps(maps: OutsideMaps, task: Task, cohort: Cohort, split: Split, contents_digest: str, fold: Fold) -> Plan:
    """`contents_digest` is of all the maps that were given, also those of other folds."""
    facts = cohort_provenance(task, cohort).replace(
        members=[None],
        split_checked=fold is not None and check_declaration(maps.folder_of(split.fold), cohort, split),
        series=contents_digest if fold == "all" else "",
    )
    return make_plan(
        task,
        cohort,
        split,
        facts,
        given_name=maps.name,
        model=maps.name,
        from_maps=True,
        declared=fold is not None,
        evaluates=[contents_digest],
        recipe_name="unknown",
        recipe_changes={},
        seed=0,
    )


def make_plan(task: Task, cohort: Cohort, split: Split, provenance: Provenance, **system: Any) -> Plan:
    """`system` has the fields of a `Plan` that say what is scored."""
    return Plan(
        **system,
        task=task,
        fold=split.fold,
        protocol=find_protocol(task.protocol).name,
        labels=(task.scheme or cohort.scheme).name,
        cases=PartSizes(**{part: len(split.cases(part)) for part in PARTS}, missing=cohort.missing),
        split_digest=digest(split.parts),
        data_digest=cohort.digest,
        test_digest=cohort.labels_digest(split.cases("test")),
        provenance=provenance,
    ).judged()


def _method_fields(method: Method) -> Table:
    return {
        "model_digest": method.model.source_digest,
        "recipe_name": method.recipe_name,
        "recipe_version": method.recipe_version,
        "recipe_changes": method.recipe_changes,
    }
