"""Dividing a cohort by patient, so that nobody is both trained on and tested."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gliobench.config.official_cases import fold_of
from gliobench.config.task import FOLDS, Task
from gliobench.data.manifests import Manifest, Part
from gliobench.data.problems import Problem
from gliobench.errors import InputError, counted
from gliobench.io.files import digest

VAL_FRACTION = 0.1


class Split(NamedTuple):
    fold: int
    parts: dict[str, Part]

    def cases(self, part: Part) -> list[str]:
        return [case for case, case_part in self.parts.items() if case_part == part]


def group_by_patient(identifiers: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Each case's patient, given the identifiers of each case.

    Cases that share an identifier, directly or through other cases, are one patient. That patient is named after
    whichever of their first identifiers sorts first.
    """
    merged_into: dict[str, str] = {}

    def root(patient: str) -> str:
        while patient in merged_into:
            patient = merged_into[patient]
        return patient

    patient_with: dict[str, str] = {}
    for own in identifiers.values():
        for identifier in own:
            first, second = sorted((root(own[0]), root(patient_with.setdefault(identifier, own[0]))))
            if first != second:
                merged_into[second] = first
    return {case: root(own[0]) for case, own in identifiers.items()}


def leaks(patients: Mapping[str, str], manifest: Manifest) -> list[Problem]:
    """A problem wherever the manifest puts one patient, or one scan under two names, in two different parts."""
    parts, first_case = manifest.parts, dict[str, str]()
    pairs = [(first_case.setdefault(patient, case), case) for case, patient in patients.items() if parts]
    cause = "are of one patient or hold the same scans, but the manifest puts them in"
    return [
        Problem("unusable", f"{first} and {case} {cause} {parts[first]} and {parts[case]}.", case)
        for first, case in pairs
        if parts[first] != parts[case]
    ]


def split_cases(task: Task, patients: Mapping[str, str], fold: int | None, manifest: Manifest | None = None) -> Split:
    """Split the cases of `patients`. Without a `fold`, take the first usable one, which is normally 0."""
    splits = every_split(task, patients, manifest)
    for split in splits:
        if fold in (None, split.fold):
            return split
    others = ", ".join(str(split.fold) for split in splits)
    raise InputError(
        f"The splits of {counted(len(patients), 'case')} have no fold {fold}. Give --fold one of: {others}."
    )


def every_split(task: Task, patients: Mapping[str, str], manifest: Manifest | None = None) -> list[Split]:
    """The folds that have cases to train on and to test: normally all five."""
    manifest = manifest or Manifest()
    if manifest.parts:
        splits = [Split(0, {case: manifest.parts[case] for case in patients})]
    elif task.edition:
        folds = {case: fold_of(case) for case in patients}
        splits = [Split(fold, _parts_from_folds(folds, patients, fold)) for fold in range(FOLDS)]
    else:
        order = _shuffled_patients(task, patients, manifest.groups)
        splits = [Split(fold, _parts_by_ratio(order, patients, fold)) for fold in range(FOLDS)]
    if usable := [split for split in splits if split.cases("train") and split.cases("test")]:
        return usable
    raise InputError(
        f"With {counted(len(patients), 'case')}, there is nothing to train on or nothing to test: "
        "all the data is from one patient, one fold or one part. Add more cases."
    )


def with_val_part(split: Split, patients: Mapping[str, str], share: float) -> Split:
    """`split` with `share` of its training patients moved to `val`, unless it has such a part already.

    The choice depends on nothing but the patients, so every model and seed validates on the same ones.
    """
    if not share or split.cases("val"):
        return split
    trained = sorted({patients[case] for case in split.cases("train")}, key=lambda patient: digest(["val", patient]))
    if len(trained) < 2:
        raise InputError(f"Fold {split.fold} has one patient to train on, so train.val_share can hold nobody out.")
    held_out = set(trained[: min(max(1, round(share * len(trained))), len(trained) - 1)])
    return Split(
        split.fold, {case: "val" if patients[case] in held_out else part for case, part in split.parts.items()}
    )


def _parts_from_folds(folds: Mapping[str, int], patients: Mapping[str, str], fold: int) -> dict[str, Part]:
    """Split by the shipped folds. If a test scan has an identical copy in another fold, the copy is dropped."""
    tested = {patient for case, patient in patients.items() if folds[case] == fold}
    return {
        case: "test" if folds[case] == fold else "train"
        for case, patient in patients.items()
        if folds[case] == fold or patient not in tested
    }


def _shuffled_patients(task: Task, patients: Mapping[str, str], groups: Mapping[str, str]) -> list[str]:
    """The patients in a seeded random order, with each group spread evenly through it, so splits are stratified."""
    group_of = {patient: groups.get(case, "") for case, patient in sorted(patients.items())}
    by_group = defaultdict(list)
    for patient in sorted(group_of, key=lambda patient: digest([task.split_seed, patient])):
        by_group[group_of[patient]].append(patient)
    positions = {
        patient: (index + 0.5) / len(members) for members in by_group.values() for index, patient in enumerate(members)
    }
    return sorted(positions, key=positions.__getitem__)


def _parts_by_ratio(order: list[str], patients: Mapping[str, str], fold: int) -> dict[str, Part]:
    """Split 7:1:2. A fold tests on its fifth of `order` and validates on the next tenth, wrapping around the end."""
    start, stop = (-(-edge * len(order) // FOLDS) for edge in (fold, fold + 1))
    parts: list[Part] = ["test"] * (stop - start)
    parts += ["val"] * round(VAL_FRACTION * len(order))
    parts += ["train"] * (len(order) - len(parts))
    part_of = dict(zip(order[start:] + order[:start], parts, strict=True))
    return {case: part_of[patient] for case, patient in patients.items()}
