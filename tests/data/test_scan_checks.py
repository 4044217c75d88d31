"""Scans as hospitals have them: read as the clean file is, or refused by name."""

import csv
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

import gliobench
from gliobench import InputError
from gliobench.cli import main
from gliobench.data.boxes import Window
from tests.support import MODALITIES, REAL, load, needs_real_data, rewrite, save

REAL_CASE = REAL / "scans/brats2018/Brats18_CBICA_ABM_1"


@pytest.fixture(params=["phantom", pytest.param("real", marks=needs_real_data)])
def case(request, phantoms):
    """One case under `data`, with a function that gives the path of each of its files."""
    source = REAL_CASE if request.param == "real" else phantoms / "Toy_000"
    Path("data").mkdir()
    for kind in (*MODALITIES, "seg"):
        image = nib.load(next(source.glob(f"*_{kind}.nii*")))
        save(Path(f"data/a_{kind}.nii"), np.asanyarray(image.dataobj), image.affine)
    return lambda kind: Path(f"data/a_{kind}.nii")


def as_the_network_sees_it():
    cached = gliobench.prepare("custom").cases["a"]
    raw = cached.scans(Window.spanning(cached.summary.brain, 2)).astype(float)
    _, _, mean, std = np.transpose(cached.summary.scalings["zscore"])
    return np.where(raw != 0, (raw - mean) / std, 0), cached.summary.label_digests


def with_slope(path, dtype="int16"):
    image = nib.load(path)
    scaled = nib.Nifti1Image(image.get_fdata().copy() * (1 if "seg" in path.name else 0.37), image.affine)
    scaled.set_data_dtype(dtype)
    nib.save(scaled, path)


@pytest.mark.parametrize(
    "change",
    [
        lambda voxels: ((voxels - voxels.mean()) / voxels.std()).astype("float32"),
        lambda voxels: (2 * (voxels / voxels.max()) - 1).astype("float32"),
        lambda voxels: (voxels.astype("int32") - 32768).astype("int16"),
    ],
    ids=["z-scored", "-1 to 1", "shifted"],
)
def test_a_background_other_than_0_gives_the_clean_result_and_is_named(case, change):
    clean, _ = as_the_network_sees_it()
    for modality in MODALITIES:
        rewrite(case(modality), change)
    np.testing.assert_allclose(as_the_network_sees_it()[0], clean, atol=1e-3)
    (note,) = gliobench.check("custom").notes
    assert f"{load(case('t1'))[0, 0, 0]:.6g} in t1" in note


@pytest.mark.parametrize("resaved", [False, True], ids=["with scl_slope", "saved again as floats"])
def test_scans_and_labels_saved_as_scaled_integers(case, resaved):
    clean, clean_labels = as_the_network_sees_it()
    for kind in (*MODALITIES, "seg"):
        with_slope(case(kind))
        if resaved:
            rewrite(case(kind), lambda voxels: np.float32(voxels + 3e-5))
    assert not np.isin(load(case("seg")), (0, 1, 2, 4)).all()
    scans, labels = as_the_network_sees_it()
    np.testing.assert_allclose(scans, clean, atol=2e-3)
    assert labels == clean_labels


def add_skull(case, bone, scalp, air):
    """Around the brain, 3 mm of bone and 4 mm of scalp, at these multiples of the brain's brightness."""
    rng, distance = np.random.default_rng(0), ndimage.distance_transform_cdt(load(case("t1")) == 0, "taxicab")
    layers = np.select([distance == 0, distance <= 3, distance <= 7], [0, bone, scalp], air).astype("float32")
    for modality in MODALITIES:
        noise = 1 + 0.2 * rng.random(layers.shape, "float32")
        rewrite(case(modality), lambda scan, noise=noise: np.int16(scan + np.median(scan[scan > 0]) * layers * noise))


@pytest.mark.parametrize(
    ("bone", "scalp", "air"), [(0.15, 1.1, 0.05), (0.15, 1.1, 0), (0, 0.9, 0), (1.6, 1.6, 0)], ids=str
)
def test_a_skull_is_refused_unless_the_task_keeps_it(case, bone, scalp, air):
    add_skull(case, bone, scalp, air)
    with pytest.raises(InputError, match=r"not skull-stripped.*HD-BET.*skull_stripped = false"):
        gliobench.prepare("custom")
    Path("ours.toml").write_text('name = "ours"\nskull_stripped = false')
    assert gliobench.check("ours.toml").ok


@pytest.mark.parametrize("change", [lambda scan: scan, lambda scan: np.float32(scan) / 7], ids=["copy", "rescaled"])
def test_one_scan_as_two_modalities_is_refused(case, change):
    shutil.copy(case("t1"), case("t1ce"))
    rewrite(case("t1ce"), change)
    with pytest.raises(InputError, match=r"same scan as its t1 .* and as its t1ce"):
        gliobench.prepare("custom")


def test_a_label_map_is_no_scan_and_a_brain_mask_no_tumour(case):
    flair = load(case("flair")).copy()
    shutil.copy(case("seg"), case("flair"))
    with pytest.raises(InputError, match=r"a_flair\.nii holds only a few different values"):
        gliobench.prepare("custom")
    rewrite(case("flair"), lambda _: flair)
    rewrite(case("seg"), lambda _: np.uint8(flair > 0))
    with pytest.raises(InputError, match="covers the whole brain"):
        gliobench.prepare("custom")


@pytest.mark.parametrize(("kind", "message"), [("t2", "not in the same place"), ("seg", "lies outside the brain")])
def test_a_file_that_is_not_registered_to_the_others_is_refused(case, kind, message):
    voxels = load(case(kind))
    corner = np.mean(np.nonzero(voxels), axis=1).astype(int) if kind == "seg" else np.array(voxels.shape) // 5
    rewrite(case(kind), lambda voxels: np.roll(voxels, -corner, axis=(0, 1, 2)))
    with pytest.raises(InputError, match=message):
        gliobench.prepare("custom")


def test_a_scan_that_covers_only_part_of_the_brain_is_fine(case):
    rewrite(case("flair"), lambda scan: scan * (np.arange(scan.shape[2]) > scan.shape[2] // 2))
    assert gliobench.check("custom").ok


def test_a_map_of_only_1s_is_pointed_out_and_one_of_only_oedema_is_not(cohort, capsys):
    rewrite(cohort / "Toy_001/Toy_001_seg.nii.gz", lambda labels: np.uint8(labels > 0))
    rewrite(cohort / "Toy_002/Toy_002_seg.nii.gz", lambda labels: np.uint8(labels > 0) * np.uint8(2))
    main(["check", "custom", "--data", str(cohort)])
    printed = capsys.readouterr().out
    assert "label maps of Toy_001 hold only the label 1" in printed
    assert "No problems." not in printed


@needs_real_data
def test_no_real_case_is_refused_or_remarked_on():
    found = gliobench.check("custom", data=REAL / "cohort.csv")
    with (REAL / "cohort.csv").open() as file:
        assert (found.cases, found.problems, found.notes) == (len(list(csv.DictReader(file))), [], [])


@pytest.mark.parametrize("kept", ["tight box", "z-scored brain"])
def test_other_ways_to_save_a_stripped_brain_are_not_taken_for_a_skull(case, kept):
    brain = load(case("t1")) > 0
    (box,) = ndimage.find_objects(np.uint8(brain))
    for kind in (*MODALITIES, "seg"):
        if kept == "tight box":
            rewrite(case(kind), lambda voxels: voxels[box])
        elif kind != "seg":
            rewrite(case(kind), lambda scan: np.float32((scan - scan[brain].mean()) / scan[brain].std() * brain))
    assert gliobench.check("custom").problems == []
