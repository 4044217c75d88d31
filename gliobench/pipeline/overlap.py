"""Which of a cohort's patients a trained network has already met."""

from collections.abc import Iterable, Mapping, Sequence

from gliobench.config.official_cases import has_known_patient, patient_of
from gliobench.data.cohort import Cohort
from gliobench.data.patients import LISTED, SAME_SCANS
from gliobench.pipeline.ensemble import Member


def patients_met(member: Member, cohort: Cohort) -> set[str]:
    """Those that `member` trained or validated on, by their scans, their official ID, a manifest or their name."""
    seen = member.seen_cases()
    names_count = not _names_are_reused(member, cohort)

    def evidence(case: str, identifiers: Iterable[str]) -> set[str]:
        # Today's patient of the ID as well, since a release may learn that two official cases are one patient.
        every = {*identifiers, patient_of(case)}
        if names_count or has_known_patient(case):
            return every
        # A manifest that repeats the case's name as its patient says no more than the name does.
        return {key for key in every if key.startswith((SAME_SCANS, LISTED)) and key != LISTED + case.casefold()}

    met = {key for case, identifiers in seen.items() for key in evidence(case, identifiers)}
    return {
        cohort.patients[case]
        for case, identifiers in cohort.patient_identifiers.items()
        if not met.isdisjoint(evidence(case, identifiers))
    }


def _names_are_reused(member: Member, cohort: Cohort) -> bool:
    """Whether this is another cohort with the same names, as when two hospitals both have a `case0`.

    It is, if the cases that share a name share neither their scans nor, as after new preprocessing, their labels.
    """
    cases = member.all_cases()
    theirs, ours = _scans_by_name(cases), _scans_by_name(cohort.patient_identifiers)
    shared = theirs.keys() & ours.keys()
    if not shared or any(theirs[name] == ours[name] for name in shared):
        return False
    tested = list(cases.keys() - member.seen_cases().keys())
    if member.result is None or not cohort.cases.keys() >= set(tested):
        return True
    return cohort.labels_digest(tested) != member.result.test_digest


def _scans_by_name(identifiers: Mapping[str, Sequence[str]]) -> dict[str, str]:
    return {case.lower(): key for case, keys in identifiers.items() for key in keys if key.startswith(SAME_SCANS)}
