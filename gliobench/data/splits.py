"""Dividing a cohort by patient, so that nobody is both trained on and tested."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Literal, NamedTuple, get_args

from gliobench.errors import InputError
from gliobench.files import digest
from gliobench.roster import patient_of, training_folds
from gliobench.task import FOLDS, Task

Part = Literal["train", "val", "test"]
PARTS: tuple[Part, ...] = get_args(Part)

VAL_SHARE = 0.1


class Split(NamedTuple):
    fold: int
    parts: dict[str, Part]

    def cases(self, part: Part) -> list[str]:
        return [case for case, own in self.parts.items() if own == part]


def split_cases(task: Task, scans: Mapping[str, str], fold: int | None) -> Split:
    """Split the cases of `scans`, which maps each to a digest of its voxels.

    Without a `fold`, take the first that has a case to test: 0, unless most cases are missing.
    """
    groups = _patient_groups(scans)
    splits = [
        Split(each, _shipped(task, groups, each) if task.edition else _by_ratio(task, groups, each))
        for each in range(FOLDS)
    ]
    usable = [split for split in splits if split.cases("train") and split.cases("test")]
    for split in usable:
        if fold in (None, split.fold):
            return split._replace(parts={case: split.parts[case] for case in scans})
    if usable:
        others = ", ".join(str(split.fold) for split in usable)
        raise InputError(f"None of these {len(scans)} cases is in fold {fold}. Give --fold one of: {others}.")
    raise InputError(
        f"These {len(scans)} cases leave nothing to train on once a test part is set aside: "
        "they are of one patient or one fold. Add more cases."
    )


def _patient_groups(scans: Mapping[str, str]) -> dict[str, list[str]]:
    """Cases by patient, where two names with identical scans are one patient."""
    merged_into: dict[str, str] = {}

    def root(patient: str) -> str:
        while patient in merged_into:
            patient = merged_into[patient]
        return patient

    owner: dict[str, str] = {}
    for case, scan in scans.items():
        first, second = sorted((root(patient_of(case)), root(owner.setdefault(scan, patient_of(case)))))
        if first != second:
            merged_into[second] = first
    groups = defaultdict(list)
    for case in scans:
        groups[root(patient_of(case))].append(case)
    return groups


def _shipped(task: Task, groups: Mapping[str, list[str]], fold: int) -> dict[str, Part]:
    folds = training_folds(task.edition or "")
    for first, *others in groups.values():
        if apart := [case for case in others if folds[case] != folds[first]]:
            raise InputError(
                f"{first} and {apart[0]} hold identical scans but lie in different folds, so the test would leak.\n"
                "One of them is misnamed: restore its files from the download."
            )
    return {case: "test" if folds[case] == fold else "train" for cases in groups.values() for case in cases}


def _by_ratio(task: Task, groups: Mapping[str, list[str]], fold: int) -> dict[str, Part]:
    """7:1:2. Patients stand in a seeded ring: a fold tests its fifth of it and validates on the next tenth."""
    ring = sorted(groups, key=lambda patient: digest([task.split_seed, patient]))
    start, stop = (-(-edge * len(ring) // FOLDS) for edge in (fold, fold + 1))
    parts: list[Part] = ["test"] * (stop - start)
    parts += ["val"] * round(VAL_SHARE * len(ring))
    parts += ["train"] * (len(ring) - len(parts))
    patients = ring[start:] + ring[:start]
    return {case: part for patient, part in zip(patients, parts, strict=True) for case in groups[patient]}
