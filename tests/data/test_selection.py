"""Editions without an official list of cases: any copy is taken as it is."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import gliobench
from gliobench import InputError
from gliobench.config.task import find_task
from gliobench.data.manifests import Manifest
from gliobench.data.selection import select
from gliobench.results.divisions import UNKNOWN_OVERLAP
from tests.support import BRIEF, MODALITIES, link_case, rewrite

LABELLED = ["BraTS-GLI-00005-000", "brats-gli-00005-100", "BraTS-SSA-00002-000", "BraTS-GoAT-00007"]
UNLABELLED = ["BraTS-GLI-02073-100", "BraTS-GoAT-00008"]


@pytest.fixture
def downloads(phantoms):
    for case in LABELLED:
        link_case(phantoms / "Toy_000", Path("data"), case)
    for case in UNLABELLED:
        link_case(phantoms / "Toy_000", Path("data"), case, kinds=MODALITIES)
    return Path("data")


@pytest.mark.parametrize(
    ("task", "cases"),
    [
        ("brats2024", ["BraTS-GLI-00005-100"]),
        ("brats2025", ["BraTS-GLI-00005-000", "BraTS-GLI-00005-100"]),
        ("brats2024-africa", ["BraTS-SSA-00002-000"]),
        ("brats2026-goat", ["BraTS-GoAT-00007"]),
    ],
)
def test_the_labelled_cases_of_the_track_are_a_complete_copy_and_the_others_are_named(downloads, caplog, task, cases):
    selection = select(find_task(task), downloads, Manifest())
    assert ([case.id for case in selection.cases], selection.expected) == (cases, len(cases))
    named = [case for case in LABELLED + UNLABELLED if case in caplog.text]
    assert len(named) + caplog.text.count("and 1 more") == len(LABELLED + UNLABELLED) - len(cases)


def test_a_folder_of_other_tracks_is_refused(downloads):
    with pytest.raises(InputError, match="No case of brats2024-peds, such as BraTS-PED-"):
        select(find_task("brats2024-peds"), downloads, Manifest())


def copy_of(phantoms, folder, cases, first=0):
    for index, case in enumerate(cases, first):
        source = phantoms / f"Toy_{index:03}"
        link_case(source, folder, case, kinds=MODALITIES)
        label = shutil.copy(source / f"{source.name}_seg.nii.gz", folder / case / f"{case}_seg.nii.gz")
        rewrite(label, lambda labels: np.minimum(labels, 3))
    return folder


def test_copies_get_their_own_runs_and_patients_are_recognised_in_other_editions(phantoms):
    before = [f"BraTS-GLI-{number:05}-000" for number in (5, 6, 8)]  # in folds 3, 4 and 1
    run, other_copy = (
        gliobench.run(
            "scenet", "brats2025", data=copy_of(phantoms, Path(name), before, first), recipe="toy", settings=BRIEF
        )
        for name, first in (("one", 0), ("other", 3))
    )
    assert run.folder != other_copy.folder
    assert not any("partial" in caveat or "own cohort" in caveat for caveat in run.result.caveats)

    after = [f"BraTS-GLI-{number:05}-100" for number in (5, 6, 8, 2000)]
    evaluated = gliobench.evaluate(run.folder, "brats2024", data=copy_of(phantoms, Path("after"), after, 6))
    assert (list(evaluated.scores.cases), evaluated.result.ranked) == (after[2:], True)

    renamed = copy_of(phantoms, Path("goat"), ["BraTS-GoAT-00005", "BraTS-GoAT-00006"], 10)
    assert UNKNOWN_OVERLAP in gliobench.evaluate(run.folder, "brats2026-goat", data=renamed).result.caveats
