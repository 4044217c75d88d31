"""Public cohorts as they are published, and folders that gliobench cannot read."""

import csv
from pathlib import Path

import pytest

import gliobench
from gliobench import InputError
from gliobench.config.official_cases import patient_of
from tests.support import MODALITIES, load, save

# For each cohort: three cases, of which the first two are one patient; and its files, by the kind that they hold.
COHORTS = {
    "UPENN-GBM": (
        ["UPENN-GBM-00001_11", "UPENN-GBM-00001_21", "UPENN-GBM-00002_11"],
        {
            **{
                f"images_structural/{{0}}/{{0}}_{name}": kind
                for name, kind in zip(("T1", "T1GD", "T2", "FLAIR"), MODALITIES, strict=True)
            },
            "images_segm/{0}_segm": "seg",
            "automated_segm/{0}_automated_approx_segm": "other",
            "images_structural_unstripped/{0}/{0}_T1_unstripped": "other",
            "images_DTI/{0}/{0}_DTI_FA": "other",
        },
    ),
    "UCSF-PDGM": (
        ["UCSF-PDGM-0433", "UCSF-PDGM-0433_FU007d", "UCSF-PDGM-0434"],
        {
            **{
                f"{{0}}_nifti/{{0}}_{name}": kind
                for name, kind in zip(("T1", "T1c", "T2", "FLAIR"), MODALITIES, strict=True)
            },
            "{0}_nifti/{0}_tumor_segmentation": "seg",
            **{
                f"{{0}}_nifti/{{0}}_{name}": "other"
                for name in ("brain_segmentation", "brain_parenchyma_segmentation", "T1c_bias", "ADC")
            },
        },
    ),
    "BIDS": (
        ["sub-01_ses-1", "sub-01_ses-2", "sub-02_ses-1"],
        {
            **{
                f"{{1}}/anat/{{0}}_{name}": kind
                for name, kind in zip(("acq-mprage_T1w", "ce-gd_run-1_T1w", "T2w", "FLAIR"), MODALITIES, strict=True)
            },
            "derivatives/labels/{1}/anat/{0}_desc-tumor_dseg": "seg",
            "derivatives/labels/{1}/anat/{0}_desc-brain_dseg": "other",
            "derivatives/labels/{1}/anat/{0}_desc-brain_mask": "other",
        },
    ),
    "LUMIERE": (
        ["Patient-001_week-000", "Patient-001_week-044", "Patient-002_week-000"],
        {
            f"{{1}}/{name}": kind
            for name, kind in zip(("T1", "CT1", "T2", "FLAIR", "seg"), (*MODALITIES, "seg"), strict=True)
        },
    ),
}


def lay_out(phantoms, cases, files):
    for number, case in enumerate(cases):
        for template, kind in files.items():
            link = Path("data", template.format(case, case.replace("_", "/")) + ".nii.gz")
            link.parent.mkdir(parents=True, exist_ok=True)
            source = "Toy_009/Toy_009_seg" if kind == "other" else f"Toy_00{number}/Toy_00{number}_{kind}"
            link.symlink_to(phantoms / f"{source}.nii.gz")


@pytest.mark.parametrize("name", COHORTS)
def test_a_public_cohort_is_read_as_published_with_its_visits_joined(toy, phantoms, name):
    cases, files = COHORTS[name]
    lay_out(phantoms, cases, files)
    cohort = gliobench.prepare("custom")
    assert list(cohort.cases) == cases
    for number, cached in enumerate(cohort.cases.values()):
        same = toy.cases[f"Toy_00{number}"].summary
        assert (cached.summary.scans_digest, cached.summary.label_digests) == (same.scans_digest, same.label_digests)
    first, second, other = cohort.patients.values()
    assert first == second != other

    for number, case in enumerate(cases):
        Path("maps").mkdir(exist_ok=True)
        Path(f"maps/{case}.nii.gz").symlink_to(phantoms / f"Toy_00{number}/Toy_00{number}_seg.nii.gz")
    assert gliobench.score("maps", "data").summary["dice_wt"].mean == 1


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("UCSF-PDGM-433_nifti", "ucsf-pdgm-0433_FU007d"),
        ("Patient-001/week-000", "Patient-001_week-000-2"),
        ("site2_sub-01_ses-a", "site2_sub-01_ses-b"),
        ("sub-01", "sub-01_ses-2"),
    ],
)
def test_visits_are_recognised_in_other_spellings(first, second):
    assert patient_of(first) == patient_of(second) != patient_of(second.replace("01", "02").replace("433", "434"))


STANDARD = {f"{{0}}/{{0}}_{kind}": kind for kind in MODALITIES}


@pytest.mark.parametrize("name", ["brain_segmentation", "brain_seg", "synthseg"])
def test_a_brain_mask_is_never_the_label_and_never_a_case(phantoms, name):
    lay_out(phantoms, ["a"], STANDARD | {"{0}/{0}_" + name: "seg"})
    with pytest.raises(InputError, match=r"No case in data has a label file(.|\n)*manifest"):
        gliobench.prepare("custom")


def test_any_other_choice_of_label_is_announced(phantoms, caplog):
    lay_out(phantoms, ["a"], STANDARD | {"{0}/brain_tumour_seg_final": "seg", "{0}/brain_seg_v2": "other"})
    assert gliobench.prepare("custom").cases["a"].case.label.name == "brain_tumour_seg_final.nii.gz"
    assert "Taking brain_tumour_seg_final.nii.gz as the label map of a" in caplog.text


def test_an_unknown_layout_gets_a_pointer_to_the_manifest_and_no_invented_case(phantoms):
    lay_out(phantoms, ["a", "b"], {"{0}_t1": "t1", "{0}_post_t1": "t1ce", "{0}_t2": "t2", "{0}_flair": "flair"})
    problems = gliobench.check("custom").problems
    assert {problem.name for problem in problems if problem.outcome == "unusable"} == {"layout", "a", "b"}
    assert "manifest" in problems[0].cause


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("a_t1.mha", b"", "MetaImage.*SimpleITK"),
        ("a/T1.NRRD", b"", "NRRD.*SimpleITK"),
        ("a_dcm/1-001.dcm", b"", "DICOM.*dcm2niix"),
        ("a/1.2.840.113619", bytes(128) + b"DICM", "DICOM.*dcm2niix"),
        ("volume_1.h5", b"", "HDF5.*nibabel"),
        ("image.npy", b"", r"\.npy.*nibabel"),
    ],
    ids=range(6),
)
def test_another_format_is_named_with_how_to_convert_it(name, content, advice):
    Path("data", name).parent.mkdir(parents=True)
    Path("data", name).write_bytes(content)
    with pytest.raises(InputError, match=advice):
        gliobench.check("custom")


def test_labels_alone_in_another_format_are_named_too(phantoms):
    lay_out(phantoms, ["a"], STANDARD)
    Path("data/a/Segmentation.seg.nrrd").touch()
    with pytest.raises(InputError, match="NRRD"):
        gliobench.prepare("custom")
    with pytest.raises(InputError, match="NRRD"):
        gliobench.score("data/a/Segmentation.seg.nrrd", phantoms)
    Path("data/manifest.csv").write_text("case,seg\na,a/Segmentation.seg.nrrd\n")
    with pytest.raises(InputError, match=r"not NIfTI.*NRRD"):
        gliobench.prepare("custom")


@pytest.mark.parametrize("truth", ["data", "data/manifest.csv"])
def test_score_takes_a_manifest(phantoms, truth):
    labels = load(phantoms / "Toy_000/Toy_000_seg.nii.gz")
    for path in ("data/drawn by A.nii.gz", "maps/first.nii.gz"):
        save(Path(path), labels)
    with Path("data/manifest.csv").open("w") as file:
        csv.writer(file).writerows([["case", "seg"], ["first", "drawn by A.nii.gz"]])
    assert gliobench.score("maps", truth).cases["first"]["dice_et"] == 1
