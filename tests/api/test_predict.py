import csv
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from PIL import Image

import gliobench
from gliobench import InputError
from gliobench.cli import main
from gliobench.config.labels import POST_TREATMENT
from gliobench.data.one_patient import case_of_files
from gliobench.io.nifti import Geometry
from gliobench.reporting.picture import picture
from gliobench.results.volumes import record_volumes, volumes_ml
from tests.data.test_scan_checks import add_skull
from tests.support import BRATS_REGIONS, MODALITIES, load, save


@pytest.fixture
def patient(phantoms):
    """Toy_000 under names that say nothing."""
    Path("visit").mkdir()
    names = dict(zip(MODALITIES, ("series 3", "x_flair", "IM07", "seg"), strict=True))
    return {
        modality: shutil.copy(phantoms / f"Toy_000/Toy_000_{modality}.nii.gz", f"visit/{name}.nii.gz")
        for modality, name in names.items()
    }


def volumes(folder):
    with Path(folder, "volumes.csv").open(newline="") as file:
        return {row.pop("case"): row for row in csv.DictReader(file)}


def resave(path, change=lambda voxels: voxels, **fields):
    """As an editor saves a map: with the header that it had."""
    image = nib.load(path)
    for field, value in fields.items():
        image.header[field] = value
    nib.save(nib.Nifti1Image(change(load(path).copy()), image.affine, image.header), path)
    return path.read_bytes()


def corrected(voxels):
    voxels[0, 0, 0] = 2
    return voxels


def test_one_patient_gets_the_map_that_a_folder_would_and_a_picture(brief_run, phantoms, patient):
    main(["predict", str(brief_run.folder), *(f"--{kind}={file}" for kind, file in patient.items()), "--out=one"])
    (expected,) = gliobench.predict(brief_run.folder, data=phantoms / "Toy_000", out="all").values()
    assert {path.name for path in Path("one").iterdir()} == {"visit.nii.gz", "visit.png", "volumes.csv"}
    assert Path("one/visit.nii.gz").read_bytes() == expected.read_bytes()
    assert len(Image.open("one/visit.png").getcolors(10**6)) > 256


def test_volumes_and_probabilities_are_on_the_scans_own_grid(brief_run, patient):
    affine = np.array([[0, 0, 2.0, 5], [0.8, 0, 0, -3], [0, -1.25, 0, 7], [0, 0, 0, 1]])
    for file in patient.values():
        save(Path(file), load(file), affine)
    (path,) = gliobench.predict(brief_run.folder, **patient, out="maps", probabilities=True).values()
    assert load(path).any()
    for region, values in BRATS_REGIONS.items():
        expected_ml = np.isin(load(path), values).sum() * 2 * 0.8 * 1.25 / 1000
        assert float(volumes("maps")["visit"][f"{region}_ml"]) == pytest.approx(expected_ml, abs=5e-4)
        image = nib.load(f"maps/probabilities/visit_{region}.nii.gz")
        assert image.shape == load(path).shape
        np.testing.assert_allclose(image.affine, affine, atol=1e-6)
    likeliest = np.max([load(file) for file in Path("maps/probabilities").iterdir()], axis=0)
    assert ((likeliest > 0.5) == (load(path) > 0)).mean() > 0.95


def test_probabilities_give_the_map_and_confuse_no_command(brief_run, cohort):
    options = {"data": cohort, "settings": {"post.min_lesion_share": 0, "post.min_enhancing": 0}}
    paths = gliobench.predict(brief_run.folder, **options, out="maps", probabilities=True, pictures=True)
    enhancing = load("maps/probabilities/Toy_003_et.nii.gz")
    assert 0 == enhancing.min() < enhancing.max() <= 1
    np.testing.assert_array_equal(enhancing > 0.5, load(paths["Toy_003"]) == 4)
    gliobench.predict(brief_run.folder, **options, out="plain", maps_only=True)
    assert {path.name for path in Path("plain").iterdir()} == {path.name for path in paths.values()}
    assert gliobench.score("maps", cohort) == gliobench.score("plain", cohort)

    gliobench.predict(brief_run.folder, data=cohort / "Toy_003", out="maps", settings={"infer.threshold": 0.99})
    assert {path.name for path in Path("maps").rglob("Toy_003*")} == {"Toy_003.nii.gz"}  # the others would be stale
    assert len(list(Path("maps").rglob("Toy_002*"))) == 5


def test_volumes_by_hand_on_a_sheared_grid_with_a_cavity():
    affine = np.array([[2.0, 1, 0, 0], [0, 5, 0, 0], [0, 0, 10, 0], [0, 0, 0, 1]])  # 0.1 ml a voxel
    tissues = np.array([[[0, 1, 2, 2, 3, 3, 3, 4, 4, 4, 4]]], np.uint8)
    assert volumes_ml(tissues, Geometry.at((11, 1, 1), affine), POST_TREATMENT) == pytest.approx(
        {"wt": 0.6, "tc": 0.4, "et": 0.3, "netc": 0.1, "snfh": 0.2, "rc": 0.4}
    )


def test_the_picture_has_the_patients_right_on_the_left_and_the_top_of_the_head_up(toy):
    case = toy.cases["Toy_000"]
    tissues = np.zeros(case.summary.shape, np.uint8)
    (_, front, right), (top, _, _) = case.summary.brain
    tissues[top - 6 : top, front : front + 6, right : right + 6] = 3
    pixels = np.array(picture(case, tissues, toy.scheme.anatomy, {})).astype(int)[56:464]
    for panel in np.split(pixels, 4, axis=1)[1:]:
        rows, columns = np.nonzero(panel[..., 0] - panel[..., 2] > 40)
        assert rows.max() < len(panel) / 2
        assert columns.max() < len(panel) / 2


def test_an_absent_modality_must_be_stated(brief_run, patient, cohort):
    full = {"settings": {"infer.modalities": "t1ce,t2,flair"}, "data": cohort / "Toy_000"}
    expected = gliobench.predict(brief_run.folder, **full, out="blanked")["Toy_000"].read_bytes()
    with pytest.raises(InputError, match="says is absent"):
        gliobench.predict(brief_run.folder, **patient, without="t1", out="maps")
    del patient["t1"]
    (cohort / "Toy_000/Toy_000_t1.nii.gz").unlink()
    for source in (patient, {"data": cohort / "Toy_000"}):
        with pytest.raises(InputError, match=r"--without t1\."):
            gliobench.predict(brief_run.folder, **source, out="maps")
        (path,) = gliobench.predict(brief_run.folder, **source, without="T1", out="maps").values()
        assert path.read_bytes() == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"without": "dwi"}, "must be some of"),
        ({"name": "../up"}, "no slash"),
        ({"data": "."}, "not both"),
        ({"t2": "nowhere.nii.gz"}, "nowhere.nii.gz does not exist"),
    ],
)
def test_bad_options_write_nothing(brief_run, patient, options, message):
    with pytest.raises(InputError, match=message):
        gliobench.predict(brief_run.folder, **patient | options, out="maps")
    assert not Path("maps").exists()


@pytest.mark.parametrize(
    ("files", "name"),
    [
        (["a/P_01_t1.nii.gz", "a/P_01_t1ce.nii.gz"], "P_01"),
        (["a/sub-01_T1w.nii", "b/sub-01_T1w_gd.nii"], "sub-01"),
        (["Ann 2/t1.nii", "Ann 2/t1c.nii"], "Ann 2"),
        (["a/1.nii", "b/2.nii"], "patient"),
    ],
)
def test_one_patient_is_named_after_the_files(files, name):
    assert case_of_files(dict(zip(MODALITIES, map(Path, files), strict=False)), MODALITIES[:2], None).id == name


def test_another_patient_with_the_same_file_names_replaces_nothing(brief_run, patient, phantoms):
    first = gliobench.predict(brief_run.folder, **patient, out="maps")
    assert gliobench.predict(brief_run.folder, **patient, out="maps") == first
    for modality, file in patient.items():
        shutil.copy(phantoms / f"Toy_001/Toy_001_{modality}.nii.gz", file)
    with pytest.raises(InputError, match="another patient's"):
        gliobench.predict(brief_run.folder, **patient, out="maps")
    gliobench.predict(brief_run.folder, **patient, out="maps", name="=second")
    assert list(volumes("maps")) == ["visit", "'=second"]


@pytest.mark.parametrize(("header", "message"), [({}, "has been edited"), ({"aux_file": ""}, "may have been corr")])
def test_a_corrected_map_is_never_replaced(brief_run, cohort, header, message):
    path = gliobench.predict(brief_run.folder, data=cohort, out="maps")["Toy_004"]
    original = path.read_bytes()
    resave(path, **header)
    assert gliobench.predict(brief_run.folder, data=cohort, out="maps")["Toy_004"].read_bytes() == original
    resave(path, corrected, **header)
    before = {file: file.read_bytes() for file in Path("maps").iterdir()}
    with pytest.raises(InputError, match=f"Toy_004.nii.gz .*{message}"):
        gliobench.predict(brief_run.folder, data=cohort, out="maps", settings={"infer.threshold": 0.9})
    assert before == {file: file.read_bytes() for file in Path("maps").iterdir()}


@pytest.mark.parametrize(
    "saved",
    [
        "case,wt_ml,rc_ml,note\n007,1.5,2,é\nb,9,9,seen\n",
        '\ufeff"case";"wt_ml";"rc_ml";"note"\r\n007;1,5;2;é\r\n\r\n;;;\r\nb;9;9;seen',
        "note\tcase\twt_ml\trc_ml\ré\t007\t1.5\t2\rseen\tb\t9\t9\r",
    ],
)
def test_other_rows_and_the_users_columns_stay(saved):
    Path("volumes.csv").write_bytes(saved.encode())
    record_volumes(Path("volumes.csv"), "b", {"wt": 3, "tc": 1})
    assert volumes(".") == {
        "007": {"wt_ml": "1.5", "rc_ml": "2", "note": "é", "tc_ml": ""},
        "b": {"wt_ml": "3.000", "rc_ml": "", "note": "seen", "tc_ml": "1.000"},
    }


def test_writers_at_the_same_time_lose_no_row():
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda case: record_volumes(Path("volumes.csv"), case, {"wt": 1}), "abcdefgh"))
    assert sorted(volumes(".")) == list("abcdefgh")


@pytest.mark.parametrize(("file", "content"), [("volumes.csv", "my,own\n1,2\n"), ("visit.png", "my own")])
def test_the_users_own_table_or_picture_is_never_replaced(brief_run, patient, file, content):
    Path(file).write_text(content)
    with pytest.raises(InputError, match=file):
        gliobench.predict(brief_run.folder, **patient, out=".")
    assert Path(file).read_text() == content
    assert not Path("visit.nii.gz").exists()


def test_a_skull_is_refused_by_a_network_that_never_saw_one(brief_run, patient):
    add_skull(lambda modality: Path(patient[modality]), bone=0.15, scalp=1.1, air=0.05)
    with pytest.raises(InputError, match=r"not skull-stripped.*HD-BET"):
        gliobench.predict(brief_run.folder, **patient, out="maps")
