"""Submissions to the editions that have no official list of cases."""

import shutil
import zipfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

import gliobench
from gliobench import InputError
from gliobench.cli import main
from tests.portal.validator import MNI_AFFINE, grid_of, validate
from tests.support import BRATS_AFFINE, MODALITIES, REAL, load, needs_real_data, save

SUFFIXES = ("t1n", "t1c", "t2w", "t2f")
ADULT, PAEDIATRIC = {1: 100, 2: 200, 3: 300}, {2: 100, 4: 200, 1: 300}
# A case of each edition, and the values that 100 voxels of necrosis, 200 of oedema and 300 enhancing have there.
EDITIONS = {
    "brats2023-africa": ("BraTS-SSA-00125-000", ADULT),
    "brats2023-peds": ("BraTS-PED-00030-000", ADULT),
    "brats2024": ("BraTS-GLI-02073-100", ADULT),
    "brats2024-africa": ("BraTS-SSA-00125-000", ADULT),
    "brats2024-peds": ("BraTS-PED-00267-000", PAEDIATRIC),
    "brats2025": ("BraTS-GLI-00001-000", ADULT),
    "brats2025-africa": ("BraTS-SSA-00125-000", ADULT),
    "brats2025-peds": ("BraTS-PED-00267-000", PAEDIATRIC),
    "brats2026-goat": ("BraTS-GoAT-02489", ADULT),
    "brats2026-peds": ("BraTS-PED-00600-100", PAEDIATRIC),
}


def slabs(edition, voxels_by_value):
    labels, start = np.zeros(grid_of(edition)[0], np.uint8, order="F"), 70
    for value, voxels in voxels_by_value.items():
        labels[60:70, 60:70, start : start + voxels // 100] = value
        start += voxels // 100
    return labels


def shifted(edition):
    return grid_of(edition)[1] + np.eye(4, k=3) * 7.25


def download(edition, case, affine=None, folder="download"):
    """A head around the tumour of `slabs`, but not around its mirror image."""
    head = np.zeros(grid_of(edition)[0], np.uint8, order="F")
    head[50:100, 50:100, 50:100] = 1
    scan = save(Path(folder, case, f"{case}-t1n.nii.gz"), head, grid_of(edition)[1] if affine is None else affine)
    for suffix in SUFFIXES[1:]:
        shutil.copy(scan, scan.with_name(f"{case}-{suffix}.nii.gz"))


def put_map(edition, case, voxels_by_value, affine=None):
    affine = grid_of(edition)[1] if affine is None else affine
    return save(Path("maps", f"{case}.nii.gz"), slabs(edition, voxels_by_value), affine)


def check_maps(edition, **options):
    return gliobench.check(edition, zip=shutil.make_archive("theirs", "zip", "maps"), **options)


@pytest.mark.parametrize("edition", EDITIONS)
def test_nnunets_maps_get_the_editions_labels_and_the_scans_header(edition, capsys):
    case, expected = EDITIONS[edition]
    download(edition, case, shifted(edition))
    put_map(edition, case.lower(), {2: 100, 1: 200, 3: 300}, shifted(edition))
    main(["submit", "maps", edition, "--data", "download", "--pred-labels", "nnunet", "--out", "out.zip"])
    assert validate("out.zip", edition, download="download") == {f"{case}.nii.gz": expected}
    main(["check", edition, "--zip", "out.zip", "--data", "download"])
    printed = " ".join(capsys.readouterr().out.split())
    assert printed.count(f"Protocol {edition} ") == printed.count("Cases 1 of the 1 in download Labels") == 2
    assert "converted from nnunet" in printed
    assert "No BraTS queue is known to be open" in printed


@pytest.mark.parametrize(
    ("edition", "source", "expected", "warning"),
    [
        ("brats2024", None, {1: 100, 2: 200, 4: 400}, ""),
        ("brats2024-peds", None, {1: 100, 2: 200, 4: 400}, ""),
        ("brats2024", "brats", {1: 100, 2: 200, 3: 400}, "scores the cavity, which brats lacks"),
        ("brats2024-africa", "brats2024", {1: 100, 2: 200}, "no cavity, so it is written as background"),
        ("brats2023-peds", "peds", {3: 100, 1: 200, 2: 400}, "no cyst, so it is written as necrosis"),
    ],
)
def test_what_a_4_becomes(edition, source, expected, warning, caplog):
    case = EDITIONS[edition][0]
    download(edition, case)
    put_map(edition, case, {1: 100, 2: 200, 4: 400})
    gliobench.submit("maps", edition, out="out.zip", data="download", pred_labels=source)
    assert validate("out.zip", edition, download="download") == {f"{case}.nii.gz": expected}
    assert warning in caplog.text if warning else not caplog.text


def test_many_maps_that_fit_an_older_scheme_better_must_state_theirs():
    first = put_map("brats2024", "BraTS-GLI-02000-100", {1: 100, 2: 200, 4: 400})
    for number in range(1, 10):
        shutil.copy(first, f"maps/BraTS-GLI-0200{number}-100.nii.gz")
    with pytest.raises(
        InputError, match=r"(?s)None of the 10 maps holds the label 3.*also fit brats \(.*--pred-labels"
    ):
        gliobench.submit("maps", "brats2024", out="out.zip")


def test_nnunets_numbering_is_not_taken_for_the_editions():
    labels = np.zeros((182, 218, 182), np.uint8)
    labels[60:90, 60:90, 60:90], labels[65:85, 65:85, 65:85], labels[70:80, 70:80, 70:80] = 1, 3, 2
    for number in range(3):
        save(Path(f"maps/BraTS-GLI-0200{number}-100.nii.gz"), labels, MNI_AFFINE)
    with pytest.raises(InputError, match=r"(?s)necrosis around the oedema.*fit nnunet"):
        gliobench.submit("maps", "brats2024", out="out.zip")
    Path("maps/dataset.json").write_text('{"labels": {"background": 0, "edema": 1, "necrosis": 2, "enhancing": 3}}')
    assert gliobench.submit("maps", "brats2024", out="out.zip").source_scheme.name == "nnunet"


def test_the_download_says_which_cases_are_missing_or_stray():
    sent, missing, training = (f"BraTS-GLI-0200{number}-100" for number in range(3))
    for case in (sent, missing, training, "BraTS-GLI-00001-000"):
        download("brats2024", case)
    shutil.copy(put_map("brats2024", training, ADULT), f"download/{training}/{training}-seg.nii.gz")
    put_map("brats2024", sent, ADULT)
    with pytest.raises(InputError, match=f"(?s)not validation cases of brats2024: {training}.*1 of the 2 .*{missing}"):
        gliobench.submit("maps", "brats2024", out="out.zip", data="download")
    problems = check_maps("brats2025", data="download").problems
    assert [(problem.outcome, problem.name) for problem in problems] == [
        ("rejected", f"{training}.nii.gz"),
        ("left out", "BraTS-GLI-00001-000"),
        ("left out", missing),
    ]
    assert "Dice 0" in problems[-1].cause


def test_without_a_download_only_the_form_of_the_names_is_checked_and_the_report_says_so():
    for name in ("BraTS-GLI-02000-100", "team-02001-100", "BraTS-GLI-00000-000", "BraTS-SSA-00125-000"):
        put_map("brats2025", name, ADULT)
    report = check_maps("brats2025")
    assert {problem.name[:15] for problem in report.problems} == {"BraTS-GLI-00000", "BraTS-SSA-00125"}
    assert report.facts["Cases"].startswith("2. No list is public")


def test_the_paediatric_list_stands_in_for_a_download():
    put_map("brats2025-peds", "BraTS-PED-00267-000", PAEDIATRIC)
    with pytest.raises(InputError, match="lacks 90 of the 91 validation cases in participants' lists"):
        gliobench.submit("maps", "brats2025-peds", out="out.zip")


def test_a_map_off_the_head_or_a_download_on_another_grid_is_refused():
    case = "BraTS-PED-00267-000"
    download("brats2024-peds", case)
    save(Path(f"maps/{case}.nii.gz"), slabs("brats2024-peds", PAEDIATRIC)[::-1])
    with pytest.raises(InputError, match="outside the head"):
        gliobench.submit("maps", "brats2024-peds", out="out.zip", data="download")
    download("brats2023", "BraTS-GLI-00001-000")
    put_map("brats2023", "BraTS-GLI-00001-000", ADULT).rename("BraTS-GLI-00001-000.nii.gz")
    with pytest.raises(InputError, match="The portal needs 182x218x182"):
        gliobench.submit("BraTS-GLI-00001-000.nii.gz", "brats2025", out="out.zip", data="download")


def test_goats_unlabelled_training_cases_are_not_taken_for_validation_cases():
    for case in ("BraTS-GoAT-00001", "BraTS-GoAT-00002"):
        download("brats2026-goat", case)
    shutil.copy(put_map("brats2026-goat", case, ADULT), f"download/{case}/{case}-seg.nii.gz")
    with pytest.raises(InputError, match="validation set alone"):
        check_maps("brats2026-goat", data="download")


@pytest.mark.parametrize(
    ("fault", "outcomes"),
    [
        ("a fourth axis", ["rejected"] * 4),
        ("shape", ["scored wrongly", "rejected", "scored wrongly", "scored wrongly"]),
        ("shape and origin", ["rejected", "rejected", "scored wrongly", "scored wrongly"]),
        ("origin", ["scored wrongly", None, None, "scored wrongly"]),
        ("direction", ["scored wrongly"] * 4),
        ("label", ["scored wrongly"] * 4),
    ],
)
def test_each_years_rules(fault, outcomes):
    labels = slabs("brats2023", {5: 100} if fault == "label" else ADULT)
    labels = labels[..., None] if fault == "a fourth axis" else labels[..., :150] if "shape" in fault else labels
    affine = shifted("brats2023") if "origin" in fault else np.eye(4) if fault == "direction" else BRATS_AFFINE
    save(Path("maps/BraTS-PED-00267-000.nii.gz"), labels, affine)
    for year, outcome in zip(range(2023, 2027), outcomes, strict=True):
        problems = check_maps(f"brats{year}-peds", partial=True).problems
        assert [problem.outcome for problem in problems] == ([outcome] if outcome else []), year


def test_a_fourth_axis_is_rejected_in_the_official_editions_too_and_submit_removes_it():
    save(Path("maps/BraTS-GLI-00001-000.nii.gz"), slabs("brats2023", ADULT)[..., None])
    (problem,) = check_maps("brats2023", partial=True).problems
    assert problem[:2] == ("rejected", "the shape is 240x240x155x1, which is not 3-D")
    gliobench.submit("maps", "brats2023", out="out.zip", pred_labels="brats2023", partial=True)
    validate("out.zip", "brats2023", count=1)


def test_a_zip_for_one_year_is_not_fit_for_a_year_with_other_labels():
    put_map("brats2023-peds", "BraTS-PED-00267-000", ADULT)
    gliobench.submit("maps", "brats2023-peds", out="out.zip", pred_labels="brats2023")
    (problem,) = gliobench.check("brats2024-peds", zip="out.zip", partial=True).problems
    assert "written as brats2023" in problem.cause


def on_mni_grid(voxels):
    """Cropped and padded, with the second axis reversed. It is no registration, but the anatomy keeps its sides."""
    return np.pad(voxels[29:211, 228:10:-1], [(0, 0), (0, 0), (13, 14)])


@needs_real_data
@pytest.mark.slow
def test_real_scans_from_a_run_to_an_upload():
    training = ["BraTS-GLI-00005-100", "BraTS-GLI-00006-100", "BraTS-GLI-00008-101"]  # in folds 3, 4 and 1
    validation = "BraTS-GLI-02073-100"
    for source, case in zip(sorted((REAL / "scans/brats2018").iterdir()), [*training, validation], strict=False):
        folder = Path("data", "validation" if case == validation else "training", case)
        for kind, suffix in zip(MODALITIES, SUFFIXES, strict=True):
            (scan,) = source.glob(f"*_{kind}.nii*")
            save(folder / f"{case}-{suffix}.nii.gz", on_mni_grid(load(scan)), MNI_AFFINE)
        if case != validation:
            labels = np.minimum(on_mni_grid(load(*source.glob("*_seg.nii*"))), 3)
            labels[::2][labels[::2] == 1] = 4  # half of the necrosis stands in for a cavity
            save(folder / f"{case}-seg.nii.gz", labels.astype(np.float32), MNI_AFFINE)

    brief = ["--set", "train.steps=3", "--set", "train.validations=0"]
    main(["run", "scenet", "brats2024", "--partial", "--recipe", "quick", "--out", "run", *brief])
    main(["report", "run"])
    main(["submit", "run", "brats2024", "--data", "data", "--out", "upload.zip"])
    main(["check", "brats2024", "--zip", "upload.zip", "--data", "data"])
    assert "lesion_dice_rc" in Path("run/cases.csv").read_text()
    assert "Dice RC" in Path("run/report.html").read_text()
    assert list(validate("upload.zip", "brats2024", download="data/validation")) == [f"{validation}.nii.gz"]
    (predicted,) = gliobench.predict("run", data="data/validation", out="maps").values()
    with zipfile.ZipFile("upload.zip") as archive:
        sent = nib.load(archive.extract(f"{validation}.nii.gz"))
    assert load(predicted).any()
    np.testing.assert_array_equal(sent.dataobj, load(predicted))
