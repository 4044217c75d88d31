"""Trained weights on another task, or with other inference settings, on patients that they never saw."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gliobench.assessment import Trained, assess, write_cases
from gliobench.cost import Cost, count
from gliobench.data.cohort import Cohort, gather
from gliobench.data.splits import Split
from gliobench.errors import InputError
from gliobench.files import PathLike, digest
from gliobench.inference.ensemble import Ensemble, Member
from gliobench.pages.leaderboard import publish
from gliobench.planning import cohort_caveats, draw_up
from gliobench.results.folder import RUNS, Run, RunFolder
from gliobench.results.record import Plan
from gliobench.roster import is_official
from gliobench.scoring.protocols import find_protocol
from gliobench.task import Task, find_task

UNTRACEABLE = "overlap with the training patients unknown"

log = logging.getLogger(__name__)


def evaluate(
    runs: PathLike | Sequence[PathLike],
    task: PathLike,
    *,
    data: PathLike | None = None,
    out: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    model: str | None = None,
    recipe: PathLike | None = None,
    device: str = "auto",
    partial: bool = False,
    cache: PathLike | None = None,
    jobs: int | None = None,
) -> Run:
    """Score trained weights on those cases of `task` whose patients they never saw. The runs stay as they are.

    Args:
        runs: A run folder, several as an ensemble, or a file of weights trained elsewhere.
        settings: Changes to `infer.*` and `post.*`. For a file of weights, to any key of its recipe.
        model, recipe: What a file of weights is for.
    """
    chosen_task = find_task(task)
    find_protocol(chosen_task.protocol)
    ensemble = Ensemble(runs, device, settings, model, recipe)
    results = [member.result for member in ensemble.members if member.result]
    partial = partial or any(result.task.name == chosen_task.name and result.cases.missing for result in results)
    cohort = gather(chosen_task, data, cache, jobs, partial)

    unseen = _unseen(ensemble.members, cohort)
    split = Split(results[0].fold if results else 0, dict.fromkeys(unseen, "test"))
    plan = _plan(ensemble, chosen_task, cohort, split)
    folder = RunFolder(Path(out) if out else RUNS / plan.name)
    with folder.claimed_for(plan):
        log.info(
            f"{plan.model} on {plan.task.name}: {len(unseen):,} cases, "
            f"leaving out {len(cohort.cases) - len(unseen):,} of patients seen in training"
        )
        if not folder.result_file.exists():
            write_cases(folder, cohort, split)
            assess(plan, _as_trained(ensemble), cohort, split, folder, jobs)
    return publish(folder)


def _unseen(members: list[Member], cohort: Cohort) -> list[str]:
    """The cases of patients that no member trained or validated on, under any name."""
    seen = {mark for member in members for marks in _seen_by(member).values() for mark in marks}
    known = {cohort.patients[case] for case, marks in cohort.marks.items() if seen.intersection(marks)}
    unseen = [case for case, patient in cohort.patients.items() if patient not in known]
    if not unseen:
        raise InputError(
            f"Every one of the {len(cohort.cases):,} cases in {cohort.folder} is of a patient seen in training, "
            "so no score would mean anything.\nGive other data. The folds of one task have between them seen all of it."
        )
    return unseen


def _seen_by(member: Member) -> dict[str, list[str]]:
    cases = RunFolder(member.weights.parent).patients() if member.result else {}
    return {case: each.marks for case, each in cases.items() if each.part != "test"}


def _plan(ensemble: Ensemble, task: Task, cohort: Cohort, split: Split) -> Plan:
    first, members = ensemble.members[0], ensemble.members
    caveats = cohort_caveats(task, cohort)
    for member in members:
        caveats += _member_caveats(member, task, cohort, split.cases("test"))
    caveats = list(dict.fromkeys(caveats))
    origin, recipe = first.result, first.recipe.recipe
    changes = {
        "model": "+".join(dict.fromkeys(member.model.name for member in members)),
        "recipe": recipe.resolved(first.hardware(ensemble.device).precision, recipe.train.compile is True),
        "variant": origin.variant if origin else first.model.variant,
        "ranked": UNTRACEABLE not in caveats and all(member.result and member.result.ranked for member in members),
        "pretrained_digest": origin.pretrained_digest if origin else None,
        "evaluates": [digest([member.weights_digest, member.recipe.changes]) for member in members],
    }
    return draw_up(first.model, task, first.recipe, cohort, split, origin.seed if origin else 0, caveats).model_copy(
        update=changes
    )


def _member_caveats(member: Member, task: Task, cohort: Cohort, unseen: list[str]) -> list[str]:
    result = member.result
    if result is None:
        return ["trained elsewhere, perhaps on these patients"]
    traceable = result.data_digest == cohort.digest or all(map(is_official, [*_seen_by(member), *unseen]))
    reasons = {
        f"trained on {result.task.name}": result.task.name != task.name,
        UNTRACEABLE: not traceable,
    }
    return result.caveats + [reason for reason, holds in reasons.items() if holds]


def _as_trained(ensemble: Ensemble) -> Trained:
    members = ensemble.members
    results = [member.result for member in members if member.result]
    costs = [count(member.model, member.recipe.recipe) for member in members]
    return Trained(
        members=ensemble,
        hardware=members[0].hardware(ensemble.device),
        cost=Cost(*map(sum, zip(*costs, strict=True))),
        weights_digest=ensemble.digest if len(members) > 1 else members[0].weights_digest,
        steps=sum(result.steps for result in results),
        weights_step=sum(result.weights_step for result in results),
        seconds={"train": sum(result.seconds["train"] for result in results)} if results else {},
    )
