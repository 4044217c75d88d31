"""Which tasks of a paper's sweep the user has no data for. Few people hold every cohort that a paper used."""

from collections.abc import Collection, Sequence

from gliobench.config.official_cases import has_known_patient, training_folds
from gliobench.config.task import Task
from gliobench.data.cohort import data_folder, task_subfolder
from gliobench.data.discovery import find_scanned
from gliobench.errors import InputError
from gliobench.io.files import PathLike


def tasks_without_data(tasks: Sequence[Task], data: PathLike | None) -> dict[str, str]:
    """Why each task is left out, by its name.

    Data that is incomplete or damaged is not absent, and fails when it is loaded. So does having none for any task.
    """
    folder = data_folder(data)
    in_shared_folder = [task for task in tasks if not (task.phantoms or task_subfolder(task, data))]
    if len(tasks) == 1 or not in_shared_folder:
        return {}
    try:
        cases = find_scanned(folder, "").keys()
    except InputError:
        return {}
    absent = {
        task.name: f"{folder} holds other cohorts, and has no folder named {task.name}.\n{task.source}"
        for task in in_shared_folder
        if not _could_hold(cases, task)
    }
    return absent if len(absent) < len(tasks) else {}


def _could_hold(cases: Collection[str], task: Task) -> bool:
    """`cases` are in lower case."""
    if task.case_ids:
        return any(map(task.case_ids.spelling, cases))
    if task.edition:
        return any(case.lower() in cases for case in training_folds(task.edition))
    # A private cohort has no list of IDs, and takes every case in its folder. Public cases show that this is not it.
    return not any(map(has_known_patient, cases))
