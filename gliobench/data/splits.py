"""Dividing a cohort by patient, so that nobody is both trained on and tested."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gliobench.config.official_cases import training_folds
from gliobench.config.task import FOLDS, Task
from gliobench.data.manifests import Manifest, Part
from gliobench.data.problems import Problem
from gliobench.errors import InputError
from gliobench.io.files import digest

VAL_SHARE = 0.1


class Split(NamedTuple):
    fold: int
    parts: dict[str, Part]

    def cases(self, part: Part) -> list[str]:
        return [case for case, own in self.parts.items() if own == part]


def group_by_patient(marks: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Each case's patient. Cases that share a mark, directly or through others, have the same one, which is
    named after the least of their first marks.
    """
    merged_into: dict[str, str] = {}

    def root(patient: str) -> str:
        while patient in merged_into:
            patient = merged_into[patient]
        return patient

    bearer: dict[str, str] = {}
    for own in marks.values():
        for mark in own:
            first, second = sorted((root(own[0]), root(bearer.setdefault(mark, own[0]))))
            if first != second:
                merged_into[second] = first
    return {case: root(own[0]) for case, own in marks.items()}


def leaks(patients: Mapping[str, str], manifest: Manifest) -> list[Problem]:
    """Where a manifest puts one patient, or one scan under two names, in two parts."""
    parts, first_case = manifest.parts, dict[str, str]()
    pairs = [(first_case.setdefault(patient, case), case) for case, patient in patients.items() if parts]
    cause = "are of one patient or hold the same scans, but the manifest puts them in"
    return [
        Problem("unusable", f"{first} and {case} {cause} {parts[first]} and {parts[case]}.", case)
        for first, case in pairs
        if parts[first] != parts[case]
    ]


def split_cases(task: Task, patients: Mapping[str, str], fold: int | None, manifest: Manifest | None = None) -> Split:
    """Split the cases of `patients`. Without a `fold`, take the first that has a case to test: 0, as a rule."""
    splits = every_split(task, patients, manifest)
    for split in splits:
        if fold in (None, split.fold):
            return split
    others = ", ".join(str(split.fold) for split in splits)
    raise InputError(f"These {len(patients)} cases have no fold {fold}. Give --fold one of: {others}.")


def every_split(task: Task, patients: Mapping[str, str], manifest: Manifest | None = None) -> list[Split]:
    """The folds that have cases to train on and to test: all five, as a rule."""
    manifest = manifest or Manifest()
    if manifest.parts:
        splits = [Split(0, {case: manifest.parts[case] for case in patients})]
    elif task.edition:
        splits = [Split(each, _shipped(training_folds(task.edition), patients, each)) for each in range(FOLDS)]
    else:
        ring = _ring(task, patients, manifest.groups)
        splits = [Split(each, _by_ratio(ring, patients, each)) for each in range(FOLDS)]
    if usable := [split for split in splits if split.cases("train") and split.cases("test")]:
        return usable
    raise InputError(
        f"These {len(patients)} cases leave nothing to train on, or nothing to test: they are of one patient, "
        "one fold or one part. Add more cases."
    )


def _shipped(folds: Mapping[str, int], patients: Mapping[str, str], fold: int) -> dict[str, Part]:
    """A case of another fold whose scans are those of a test case is in no part."""
    tested = {patient for case, patient in patients.items() if folds[case] == fold}
    return {
        case: "test" if folds[case] == fold else "train"
        for case, patient in patients.items()
        if folds[case] == fold or patient not in tested
    }


def _ring(task: Task, patients: Mapping[str, str], groups: Mapping[str, str]) -> list[str]:
    """The patients in a seeded order, with those of each group spread evenly around it."""
    group_of = {patient: groups.get(case, "") for case, patient in sorted(patients.items())}
    members = defaultdict(list)
    for patient in sorted(group_of, key=lambda patient: digest([task.split_seed, patient])):
        members[group_of[patient]].append(patient)
    places = {patient: (rank + 0.5) / len(own) for own in members.values() for rank, patient in enumerate(own)}
    return sorted(places, key=places.__getitem__)


def _by_ratio(ring: list[str], patients: Mapping[str, str], fold: int) -> dict[str, Part]:
    """7:1:2. A fold tests its fifth of the ring, and validates on the tenth after that."""
    start, stop = (-(-edge * len(ring) // FOLDS) for edge in (fold, fold + 1))
    parts: list[Part] = ["test"] * (stop - start)
    parts += ["val"] * round(VAL_SHARE * len(ring))
    parts += ["train"] * (len(ring) - len(parts))
    part_of = dict(zip(ring[start:] + ring[:start], parts, strict=True))
    return {case: part_of[patient] for case, patient in patients.items()}
