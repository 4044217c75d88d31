"""Why a run's scores may not be comparable with those of a full run on the official task."""

from gliobench.config.official_cases import has_known_patient
from gliobench.config.task import Task, shipped_tasks
from gliobench.data.cohort import Cohort
from gliobench.data.splits import Split
from gliobench.pipeline.ensemble import Member
from gliobench.pipeline.experiment import Experiment

# Stored records hold these texts, and the leaderboard groups its rows by them: a new wording would split its tables.
UNKNOWN_OVERLAP = "overlap with the training patients unknown"


def training_caveats(experiment: Experiment, cohort: Cohort, split: Split) -> list[str]:
    caveats = _cohort_caveats(experiment.task, cohort)
    method, training_cases = experiment.method, len(split.cases("train"))
    steps = method.recipe.train.total_steps(training_cases)
    full_steps = method.shipped_recipe.train.total_steps(training_cases)
    if steps < full_steps:
        caveats.append(f"shortened to {steps:,} of {full_steps:,} steps")
    if copies := len(cohort.cases) - len(split.parts):
        caveats.append(f"{copies:,} copies of test scans left out of training")
    if experiment.may_have_seen_patients:
        caveats.append("started from weights that may have seen these patients")
    return caveats


def evaluation_caveats(members: list[Member], task: Task, cohort: Cohort, split: Split) -> list[str]:
    caveats = _cohort_caveats(task, cohort)
    for member in members:
        caveats += _member_caveats(member, task, cohort, split)
    return list(dict.fromkeys(caveats))


def _cohort_caveats(task: Task, cohort: Cohort) -> list[str]:
    caveats = []
    if task.phantoms:
        caveats.append("toy data")
    if task != shipped_tasks().get(task.name) or not (task.edition or task.cases):
        caveats.append("own cohort or task")
    if cohort.missing:
        caveats.append(f"partial data, {len(cohort.cases):,} of {len(cohort.cases) + cohort.missing:,} cases")
    return caveats


def _member_caveats(member: Member, task: Task, cohort: Cohort, split: Split) -> list[str]:
    result = member.result
    if result is None:
        return ["trained elsewhere, perhaps on these patients"]
    caveats = list(result.caveats)
    if result.task.name != task.name:
        caveats.append(f"trained on {result.task.name}")
    are_patients_known = all(map(has_known_patient, [*member.seen_cases(), *split.parts]))
    if result.data_digest != cohort.digest and not are_patients_known:
        caveats.append(UNKNOWN_OVERLAP)
    return caveats
