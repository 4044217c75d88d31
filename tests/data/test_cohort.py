import gzip
import json
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

import gliobench
from gliobench import InputError
from gliobench.cli import main
from gliobench.config.official_cases import training_folds
from tests.support import BRIEF, link_case, rewrite, save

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
    assert {case_id: case.summary.scans_digest for case_id, case in found.items()} == {
        case_id: toy.cases[case_id].summary.scans_digest for case_id in NAMES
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
    assert gliobench.prepare("ours.toml", data=cohort).scheme.name == "brats2023"


def convert(phantoms, names, stacked):
    """As the Decathlon's 4-D files, or nnU-Net's numbered ones: other labels, and another order of channels."""
    order = {"flair": "FLAIR", "t1": "T1w", "t1ce": "t1gd", "t2": "T2w"}
    for source, name in names.items():
        images = [nib.load(phantoms / source / f"{source}_{kind}.nii.gz") for kind in (*order, "seg")]
        *scans, labels = (np.asanyarray(image.dataobj) for image in images)
        save(Path(f"raw/labelsTr/{name}.nii.gz"), np.array([0, 2, 1, 0, 3], "uint8")[labels], images[0].affine)
        files = (
            {name: np.stack(scans, -1).astype("float32")}
            if stacked
            else {f"{name}_000{channel}": scan for channel, scan in enumerate(scans)}
        )
        for stem, voxels in files.items():
            for folder, prefix in (("imagesTr", ""), ("imagesTs", "unlabelled_")):
                save(Path(f"raw/{folder}/{prefix}{stem}.nii.gz"), voxels, images[0].affine)
    described = {
        "modality" if stacked else "channel_names": dict(enumerate(order.values())),
        "labels": {"0": "background", "1": "edema", "2": "non-enhancing tumor", "3": "enhancing tumour"},
    }
    Path("raw/dataset.json").write_text(json.dumps(described))


@pytest.mark.parametrize("stacked", [True, False], ids=["Decathlon", "nnU-Net"])
@pytest.mark.parametrize("task", ["custom", "brats2021"])
def test_a_converted_data_set_gives_the_same_run(phantoms, task, stacked):
    names = dict(zip(sorted(path.name for path in phantoms.iterdir())[:6], training_folds("brats2021"), strict=False))
    for source, name in names.items():
        link_case(phantoms / source, Path("data"), name)
    convert(phantoms, names, stacked)
    plain, converted = (
        gliobench.run(
            "scenet", task, data=data, out=f"run-{data}", recipe="toy", settings=BRIEF, partial=task != "custom"
        )
        for data in ("data", "raw")
    )
    for key in ("split_digest", "data_digest", "weights_digest"):
        assert getattr(converted.result, key) == getattr(plain.result, key)
    assert converted.scores == plain.scores
    assert converted.result.labels == ("nnunet" if task == "custom" else "brats")
    assert gliobench.score("run-raw/predictions", "raw", partial=True) == converted.scores


def test_channels_that_are_not_the_four_modalities_are_refused(phantoms):
    convert(phantoms, {"Toy_000": "a"}, stacked=False)
    Path("raw/dataset.json").write_text(Path("raw/dataset.json").read_text().replace("t1gd", "CT"))
    with pytest.raises(InputError, match="Expected T1, T1ce, T2 and FLAIR"):
        gliobench.prepare("custom", data="raw")


def test_kaggles_plain_files_and_tcias_dicom_trees_in_read_only_folders(toy, phantoms):
    for path in phantoms.glob("Toy_000/*"):
        plain = Path("data/Training Set/UPENN-GBM/Toy_000", path.stem)
        plain.parent.mkdir(parents=True, exist_ok=True)
        plain.write_bytes(gzip.decompress(path.read_bytes()))
    link_case(phantoms / "Toy_001", Path("data/TrainingSet_dcm"), "Toy_001")
    before = sorted(Path("data").rglob("*"))
    for path in before:
        path.chmod(0o555)
    (case,) = gliobench.prepare("custom").cases.values()
    assert case.summary.scans_digest == toy.cases["Toy_000"].summary.scans_digest
    assert sorted(Path("data").rglob("*")) == before


def test_check_reports_every_problem_and_summarises_the_rest(cohort, capsys):
    (cohort / "Toy_000/Toy_000_t2.nii.gz").unlink()
    for kind, kept in (("t1", 0), ("flair", 2000)):
        path = cohort / f"Toy_001/Toy_001_{kind}.nii.gz"
        path.write_bytes(path.read_bytes()[:kept])
    rewrite(cohort / "Toy_002/Toy_002_seg.nii.gz", lambda voxels: np.minimum(voxels, 3))
    (cohort / "Toy_005/Toy_005_seg.nii.gz").unlink()
    report = gliobench.check("zzh", data=cohort)
    expected = [
        ("Toy_000", "no t2 scan"),
        ("Toy_001", "t1.nii.gz is truncated"),
        ("Toy_001", "flair.nii.gz is truncated"),
        ("labels", "A 3 in: Toy_002"),
        ("Toy_005", "no label"),
        ("226 more cases", "not found"),
    ]
    assert [
        (problem.name, part in problem.cause) for problem, (_, part) in zip(report.problems, expected, strict=True)
    ] == [(name, True) for name, _ in expected]
    with pytest.raises(SystemExit, match=r"(?s)no label.*no t2 scan"):
        main(["check", "zzh", "--data", str(cohort)])
    assert "3 usable, of 3 patients" in capsys.readouterr().out
    with pytest.raises(InputError, match="Zhengzhou"):
        gliobench.check("zzh")
