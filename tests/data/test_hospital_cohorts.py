"""Manifests, and scans that are not on BraTS's grid."""

from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import torch
from torch.nn import functional as F

import gliobench
from gliobench import InputError
from gliobench.data.manifests import read_manifest
from gliobench.data.resampling import linear, nearest
from tests.support import BRIEF, MODALITIES, link_case, load

MANIFEST = """\
case,patient,group,part
Toy_000,Zoë,A,train
Toy_001,Zoë,A,train
Toy_002,p2,B,train
Toy_003,p3,B,val
Toy_004,p4,A,test
Toy_005,p4,A,test
"""


def run(data, **options):
    return gliobench.run("scenet", "custom", data=data, recipe="toy", settings=BRIEF, **options)


def written(path, text):
    Path(path).write_bytes(text.encode())
    return Path(path)


def test_a_manifest_gives_the_parts(cohort):
    written(cohort / "Manifest.CSV", MANIFEST)
    assert list(run(cohort).scores.cases) == ["Toy_004", "Toy_005"]
    with pytest.raises(InputError, match="have no fold 1"):
        run(cohort, fold=1)


def test_its_patients_stay_together_in_training_and_in_evaluation(cohort):
    pairs = "case,patient\n" + "".join(f"Toy_00{index},p{index // 2}\n" for index in range(6))
    trained = run(written(cohort / "pairs.csv", pairs))
    assert len({int(case[-1]) // 2 for case in trained.scores.cases}) == 1 < len(trained.scores.cases)
    assert gliobench.evaluate(trained.folder, "custom", data=cohort / "pairs.csv").scores == trained.scores


def test_a_later_scan_of_a_training_patient_is_not_scored(cohort, phantoms):
    trained = run(written(cohort / "all.csv", MANIFEST))
    for index in (10, 11):
        link_case(phantoms / f"Toy_0{index}", Path("later"), f"followup{index}")
    written("later/manifest.csv", "case,patient\nfollowup10,ZOË\nfollowup11,p4\n")
    assert list(gliobench.evaluate(trained.folder, "custom", data="later").scores.cases) == ["followup11"]


def test_a_manifest_gives_paths_of_any_name(cohort):
    expected = gliobench.prepare("custom", data=cohort).digest
    Path("odd").mkdir()
    lines = ["ID;T1 path;T1c path;T2 path;FLAIR path;Mask"]
    for case in sorted(cohort.iterdir()):
        files = [Path("odd", f"{index} of {case.name}.nii.gz") for index in range(5)]
        for file, kind in zip(files, (*MODALITIES, "seg"), strict=True):
            file.symlink_to(case / f"{case.name}_{kind}.nii.gz")
        lines.append(";".join([case.name, *(str(file).replace("/", "\\") for file in files)]))
    assert gliobench.prepare("custom", data=written("files.csv", "\n".join(lines))).digest == expected


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace(",", ";").replace("\n", "\r\n"),
        lambda text: text.replace("Zoë", "ZOE\u0308\u00a0", 1),
        lambda text: "Our cases,,,\n\n" + text.replace("\n", ",a note\n,,,\n"),
        lambda text: (
            text.replace("case,patient", " Case ID , Patient_ID ").replace(",train", ", Training").replace(",", "\t")
        ),
    ],
)
def test_a_spreadsheets_copy_is_the_same_manifest(resave):
    assert read_manifest(written("m.csv", resave(MANIFEST))) == read_manifest(written("m.csv", MANIFEST))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Toy_001,Zoë,A,train", "Toy_001,zoë,A,test", "Toy_000 and Toy_001 are of one patient"),
        ("Toy_001,Zoë", "Toy_001,", "line 3 has no patient"),
        ("B,val", "B,holdout", "line 5: the part is 'holdout'"),
        ("Toy_001", "Toy_000", "listed twice"),
        ("Toy_001", "../Toy_001", "cannot be part of a file's name"),
        ("Toy_001", "1", "does not list Toy_001"),
        ("Toy_002", "Toy_009,p9,B,train\nToy_002", "Toy_009 has no t1 or t1ce"),
        ("case,", "name,", "no header with the column 'case'"),
        ("Toy_002", "\n" * 100_001, "past the limit"),
    ],
    ids=range(9),
)
def test_a_faulty_manifest_names_the_cause(cohort, old, new, message):
    written(cohort / "manifest.csv", MANIFEST.replace(old, new))
    with pytest.raises(InputError, match=message):
        gliobench.prepare("custom", data=cohort)


@pytest.mark.parametrize("shape", [(5, 20, 9), (21, 4, 30)])
def test_resampling_is_torchs(shape):
    scan = torch.rand(1, 1, 7, 11, 9) + 1
    np.testing.assert_allclose(
        linear(scan[0, 0].numpy(), shape), F.interpolate(scan, shape, mode="trilinear")[0, 0], rtol=1e-5
    )
    np.testing.assert_array_equal(
        nearest(scan[0, 0].numpy(), shape), F.interpolate(scan, shape, mode="nearest-exact")[0, 0]
    )


def test_the_background_is_never_blended_into_the_brain():
    assert linear(np.array([[[0, 100, 200, 0]]], "int16"), (1, 1, 8)).ravel().tolist() == [
        0,
        0,
        100,
        125,
        175,
        200,
        0,
        0,
    ]


def test_an_anisotropic_turned_scan_is_segmented_on_its_own_grid(phantoms):
    trained = gliobench.run("unet3d", "toy", data=phantoms, settings={"train.steps": 80, "train.validations": 0})
    turn = nib.orientations.ornt_transform(*map(nib.orientations.axcodes2ornt, ("LPS", "IRA")))
    Path("clinic").mkdir()
    for path in phantoms.glob("Toy_004/*"):
        # Half-millimetre voxels along x, and slices of 2 mm.
        coarse = nib.Nifti1Image(
            load(path).repeat(2, axis=0)[:, :, ::2], nib.load(path).affine @ np.diag([0.5, 1, 2, 1])
        )
        nib.save(coarse.as_reoriented(turn), Path("clinic", path.name))
    assert gliobench.prepare("custom", data="clinic").cases["Toy_004"].summary.shape == (44, 56, 48)
    evaluated = gliobench.evaluate(trained.folder, "custom", data="clinic")
    prediction, scan = nib.load(evaluated.folder / "predictions/Toy_004.nii.gz"), nib.load("clinic/Toy_004_t1.nii.gz")
    assert prediction.shape == scan.shape == (22, 96, 56)
    np.testing.assert_array_equal(prediction.affine, scan.affine)
    assert evaluated.scores.cases["Toy_004"]["dice_wt"] > trained.scores.cases["Toy_004"]["dice_wt"] - 0.1 > 0.7
