"""Gathering the facts that a run's division is decided from. `results.divisions` decides it."""

from gliobench.config.official_cases import has_known_patient
from gliobench.config.recipe import AFTER_TRAINING
from gliobench.config.schema import flatten
from gliobench.config.task import Task, shipped_tasks
from gliobench.data.cohort import Cohort
from gliobench.data.splits import Split
from gliobench.io.files import digest
from gliobench.models.registry import differences
from gliobench.pipeline.ensemble import Member
from gliobench.pipeline.experiment import Experiment
from gliobench.portal.editions import MNI152, SRI24
from gliobench.results.divisions import OWN_COHORT, PARTIAL_DATA, TOY_DATA, UNOFFICIAL_SCANS
from gliobench.results.origins import origins_of
from gliobench.results.provenance import Provenance

_LEAST_DISTINCT_SHARE = 0.9  # an official data set may hold a few scans twice


def cohort_provenance(task: Task, cohort: Cohort) -> Provenance:
    return Provenance(
        cohort_caveats=_cohort_caveats(task, cohort),
        cohort_cases=len(cohort.cases),
        reference_digest=cohort.labels_digest(list(cohort.cases)),
        patients_digest=digest([cohort.patients, cohort.manifest.groups, cohort.manifest.parts]),
    )


def training_provenance(experiment: Experiment, cohort: Cohort) -> Provenance:
    facts = cohort_provenance(experiment.task, cohort)
    return facts.replace(loads_weights=experiment.loads_weights, has_batch_norm=experiment.has_batch_norm)


def evaluation_provenance(
    members: list[Member], task: Task, cohort: Cohort, split: Split, is_tuned: bool
) -> Provenance:
    changed = [] if is_tuned else [key for member in members for key in _changed_after_training(member)]
    earlier = [member.result.provenance for member in members if member.result and member.result.provenance]
    return cohort_provenance(task, cohort).replace(
        members=[origin for member in members for origin in (origins_of(member.result) if member.result else [None])],
        overlap_unknown=any(_is_overlap_unknown(member, cohort, split) for member in members),
        changed_by_hand=list(dict.fromkeys(changed + [key for facts in earlier for key in facts.changed_by_hand])),
        has_batch_norm=not earlier or earlier[0].has_batch_norm,
    )


def _cohort_caveats(task: Task, cohort: Cohort) -> list[str]:
    caveats = []
    if task.phantoms:
        caveats.append(TOY_DATA)
    if task != shipped_tasks().get(task.name) or not (task.edition or task.cases):
        caveats.append(OWN_COHORT)
    if cohort.missing:
        caveats.append(f"{PARTIAL_DATA}, {len(cohort.cases):,} of {len(cohort.cases) + cohort.missing:,} cases")
    if task.edition and not _could_be_official(cohort):
        caveats.append(UNOFFICIAL_SCANS)
    return caveats


def _could_be_official(cohort: Cohort) -> bool:
    """The organisers publish no digests. But every BraTS scan is on one of two grids, and is a scan of its own."""
    summaries = [cached.summary for cached in cohort.cases.values()]
    shapes = [sorted(grid.shape) for grid in (SRI24, MNI152)]
    # A scan with other voxels than 1 mm has another shape on the working grid than in its file.
    is_on_grid = all(sorted(summary.geometry.shape) == sorted(summary.shape) in shapes for summary in summaries)
    return is_on_grid and len({summary.scans_digest for summary in summaries}) >= _LEAST_DISTINCT_SHARE * len(summaries)


def _changed_after_training(member: Member) -> list[str]:
    method = member.method
    if member.result:
        changes = differences(member.result.recipe, method.recipe)
    else:
        implied = flatten(method.model.variant_settings)
        changes = {key: value for key, value in method.recipe_changes.items() if implied.get(key) != value}
    return [key for key in changes if key.startswith(AFTER_TRAINING)]


def _is_overlap_unknown(member: Member, cohort: Cohort, split: Split) -> bool:
    if member.result is None or member.result.data_digest == cohort.digest:
        return False
    return not all(map(has_known_patient, [*member.seen_cases(), *split.parts]))
