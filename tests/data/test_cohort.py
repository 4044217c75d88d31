import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest

import gliobench
from gliobench import InputError
from tests.support import link_case, load, rewrite, save

NAMES = ["Toy_000", "Toy_001", "Toy_002"]


@pytest.mark.parametrize(
    ("template", "kinds"),
    [
        ("Training Data/HGG/{name}/{name}_{kind}.nii.gz", ("t1", "t1ce", "t2", "flair", "seg")),
        ("{name}/{name}-{kind}.nii.gz", ("t1n", "t1c", "t2w", "t2f", "seg")),
        ("{name}_{kind}.NII.GZ", ("T1", "T1CE", "T2", "FLAIR", "Seg")),
        ("données/{name}/{kind}.nii.gz", ("t1", "t1ce", "t2", "flair", "seg")),
        ("{name}/{name}_{kind}.nii/00000377_brain.nii.gz", ("t1", "t1ce", "t2", "flair", "seg")),
    ],
)
def test_every_layout_gives_the_same_cases(toy, phantoms, template, kinds):
    for name in NAMES:
        link_case(phantoms / name, Path("data"), name, template, kinds)
    Path("data/._Toy_000_t1.nii.gz").write_text("a resource fork")
    Path("data/loop").symlink_to(".")
    found = gliobench.prepare("custom").cases
    assert {id: case.summary.scans_digest for id, case in found.items()} == {
        id: toy.cases[id].summary.scans_digest for id in NAMES
    }


def test_an_oddly_named_label_and_identical_copies_are_taken(cohort):
    before = gliobench.prepare("custom", data=cohort).digest
    label = cohort / "Toy_000/Toy_000_seg.nii.gz"
    label.with_name("W39_1998.09.19_Segm.nii").write_bytes(gzip.decompress(label.read_bytes()))
    label.unlink()
    shutil.copytree(cohort / "Toy_001", cohort / "again")
    assert gliobench.prepare("custom", data=cohort).digest == before


def test_missing_and_doubled_modalities_are_named_even_with_partial(cohort):
    (cohort / "Toy_000/Toy_000_t1ce.nii.gz").unlink()
    shutil.copy(cohort / "Toy_002/Toy_002_t2.nii.gz", cohort / "Toy_001_t2.nii.gz")
    with pytest.raises(InputError, match=r"Toy_000 has no t1ce scan.*\n.*Toy_001 has two different t2 files"):
        gliobench.prepare("custom", data=cohort, partial=True)


def test_an_unlabelled_case_is_never_left_out_silently(cohort):
    (cohort / "Toy_004/Toy_004_seg.nii.gz").unlink()
    with pytest.raises(InputError, match="No label: Toy_004"):
        gliobench.prepare("custom", data=cohort)
    assert gliobench.prepare("custom", data=cohort, partial=True).missing == 1


def test_an_edition_takes_its_own_training_cases_from_a_mixed_folder(phantoms, monkeypatch, caplog):
    names = ["brats2021_00000", "BraTS2021_00002", "BraTS20_Training_001", "BraTS2021_99999"]
    for source, name in zip(sorted(phantoms.iterdir()), names, strict=False):
        link_case(source, Path("all"), name)
    monkeypatch.setenv("GLIOBENCH_DATA", "all")
    with pytest.raises(InputError, match=r"2 labelled cases of the 1,251(.|\n)*--partial"):
        gliobench.prepare("brats2021")
    assert list(gliobench.prepare("brats2021", partial=True).cases) == ["BraTS2021_00000", "BraTS2021_00002"]
    assert "BraTS2021_99999" in caplog.text
    with pytest.raises(InputError, match="No case of brats2019"):
        gliobench.prepare("brats2019", partial=True)


def test_an_archive_is_named_as_still_packed():
    Path("data").mkdir()
    Path("data/BraTS2021_Training_Data.tar").touch()
    with pytest.raises(InputError, match=r"BraTS2021_Training_Data\.tar is still packed"):
        gliobench.prepare("brats2021")


def test_labels_up_to_three_must_be_stated(cohort):
    for path in cohort.glob("*/*_seg.nii.gz"):
        rewrite(path, lambda voxels: np.minimum(voxels, 3))
    with pytest.raises(InputError, match="could mean different things"):
        gliobench.prepare("custom", data=cohort)
    with pytest.raises(InputError, match="hold the label 3, which brats"):
        gliobench.prepare("zzh", data=cohort, partial=True)
    Path("ours.toml").write_text('name = "ours"\nlabels = "brats2023"')
    assert gliobench.prepare("ours.toml", data=cohort).convention.enhancing == 3


def test_mixed_voxel_sizes_are_refused(cohort):
    for path in cohort.glob("Toy_003/*"):
        save(path, load(path), np.diag([-1, -1, 5, 1]))
    with pytest.raises(InputError, match=r"Toy_003 \(1x1x5 mm\)"):
        gliobench.prepare("custom", data=cohort)
