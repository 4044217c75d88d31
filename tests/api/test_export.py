import json
import os
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

import gliobench
from gliobench.cli import main
from gliobench.config.official_cases import training_folds
from gliobench.config.task import find_task
from gliobench.data.dataset_json import described_scheme
from gliobench.data.splits import every_split
from tests.support import MODALITIES, link_case, load, rewrite, save


def phantom_task(cases=5, **keys):
    lines = [f"{key} = {json.dumps(value)}" for key, value in {"cases": cases, "phantoms": True, **keys}.items()]
    Path("few.toml").write_text("\n".join(['name = "few"', *lines]))
    return "few.toml"


def document(exported, name):
    return json.loads((exported.folder / name).read_text())


def state_of(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*") if not path.is_dir()}


def test_nnunet_validates_on_our_test_parts_and_never_trains_on_val(phantoms, toy):
    exported = gliobench.export("toy", to="nnunet", out="out", data=phantoms)
    splits = every_split(find_task("toy"), toy.patients)
    folds = document(exported, "splits_final.json")
    assert folds == [{"train": split.cases("train"), "val": split.cases("test")} for split in splits]
    assert [(len(fold["train"]), len(fold["val"])) for fold in folds] == [(21, 6)] * 5
    assert (exported.linked_scans, exported.converted_scans) == (120, 0)
    assert (exported.folder / "imagesTr/Toy_004_0001.nii.gz").samefile(phantoms / "Toy_004/Toy_004_t1ce.nii.gz")
    renumbered = np.array([0, 1, 2, 0, 3])[load(phantoms / "Toy_004/Toy_004_seg.nii.gz")]
    assert np.array_equal(load(exported.folder / "labelsTr/Toy_004.nii.gz"), renumbered)


@pytest.mark.parametrize(
    ("protocol", "labels", "regions", "order"),
    [
        ("brats2021", "brats", [[1, 2, 3], [1, 3], [3]], [2, 1, 3]),
        ("brats2021", "nnunet", [[1, 2, 3], [2, 3], [3]], [1, 2, 3]),
        ("brats2024", "brats2024", [[1, 2, 3], [1, 3], [3], [4]], [2, 1, 3, 4]),
        ("brats2024-peds", "peds", [[1, 2, 3, 4], [1, 2, 3], [3], [1]], [4, 2, 3, 1]),
    ],
)
def test_regions_and_reading_an_export_back(protocol, labels, regions, order):
    task = phantom_task(3, protocol=protocol, labels=labels)
    original = gliobench.prepare(task)
    for framework in ("monai", "nnunet"):
        exported = gliobench.export(task, to=framework, out=framework)
        for label in (exported.folder / "labelsTr").iterdir():
            rewrite(label, lambda voxels: voxels)  # as a prediction would, it loses the scheme in its header
        Path("own.toml").write_text(f'name = "own"\nprotocol = "{protocol}"')
        read_back = gliobench.prepare("own.toml", data=exported.folder)
        assert (read_back.scheme, read_back.digest) == (exported.scheme, original.digest)
    description = document(exported, "dataset.json")
    assert (list(description["labels"].values()), description["regions_class_order"]) == ([0, *regions], order)


def test_scans_that_other_readers_would_misread_are_converted(cohort, phantoms):
    def path(number, kind):
        return cohort / f"Toy_00{number}/Toy_00{number}_{kind}.nii.gz"

    save(path(0, "t1").with_suffix(""), load(path(0, "t1")), nib.load(path(0, "t1")).affine)
    path(0, "t1").unlink()
    rewrite(path(1, "t2"), lambda voxels: voxels - np.float32(100))
    for kind in ("flair", "seg"):
        nib.save(nib.load(path(2, kind)).as_reoriented([[1, -1], [2, 1], [0, 1]]), path(2, kind))
    for kind in (*MODALITIES, "seg"):
        image = nib.Nifti1Image(load(path(3, kind)), np.diag([0.001] * 3 + [1]) @ nib.load(path(3, kind)).affine)
        image.header.set_xyzt_units("meter")
        nib.save(image, path(3, kind))
    save(path(4, "t1ce"), load(path(4, "t1ce"))[..., None], nib.load(path(4, "t1ce")).affine)

    exported = gliobench.export("custom", to="monai", out="out", data=cohort)
    assert exported.converted_scans == 8
    for case in sorted(folder.name for folder in cohort.iterdir()):
        files = [*sorted(exported.folder.glob(f"imagesTr/{case}_*")), exported.folder / f"labelsTr/{case}.nii.gz"]
        for file, kind in zip(files, (*MODALITIES, "seg"), strict=True):
            image, original = nib.load(file), nib.load(phantoms / f"{case}/{case}_{kind}.nii.gz")
            assert np.array_equal(image.dataobj, original.dataobj)
            assert np.allclose(image.affine, original.affine)
            assert image.header.get_zooms() == (1, 1, 1)


def test_a_4d_file_becomes_four(phantoms):
    for case in ("Toy_000", "Toy_001"):
        scans = [load(phantoms / f"{case}/{case}_{kind}.nii.gz") for kind in reversed(MODALITIES)]
        save(Path(f"msd/imagesTr/{case}.nii.gz"), np.stack(scans, -1))
        save(Path(f"msd/labelsTr/{case}.nii.gz"), load(phantoms / f"{case}/{case}_seg.nii.gz"))
    Path("msd/dataset.json").write_text(json.dumps({"modality": dict(enumerate(reversed(MODALITIES)))}))
    exported = gliobench.export("custom", to="nnunet", out="out", data="msd")
    assert np.array_equal(load(exported.folder / "imagesTr/Toy_001_0000.nii.gz"), scans[-1])


def test_folds_keep_their_numbers_where_one_is_missing(phantoms):
    by_fold = {fold: case for case, fold in training_folds("brats2021").items()}
    for fold in (0, 2, 3):
        link_case(phantoms / f"Toy_00{fold}", Path("data"), by_fold[fold])
    exported = gliobench.export("brats2021", to="nnunet", out="out", partial=True)
    validated = [fold["val"] for fold in document(exported, "splits_final.json")]
    assert validated == [[by_fold[0]], [], [by_fold[2]], [by_fold[3]]]
    assert [command[-1] for command in exported.commands if "_train" in command] == ["0", "2", "3"]
    audit = gliobench.check("brats2021", split=exported.folder / "splits_final.json")
    assert (audit.ok, audit.cases) == (True, 3)


def test_monai_loads_a_manifests_parts(cohort):
    from monai.data import load_decathlon_datalist

    parts = ["train", "train", "train", "val", "test", "test"]
    lines = [f"Toy_00{index},P{min(index, 4)},{part}" for index, part in enumerate(parts)]
    (cohort / "manifest.csv").write_text("\n".join(["case,patient,part", *lines]))
    datalist = gliobench.export("custom", to="monai", out="out", data=cohort).folder / "datalist.json"
    sections = [load_decathlon_datalist(datalist, data_list_key=key) for key in ("training", "validation", "test")]
    assert [[Path(entry["label"]).name[6] for entry in section] for section in sections] == [[*"012"], ["3"], [*"45"]]
    assert all(Path(scan).is_file() for section in sections for entry in section for scan in entry["image"])
    assert gliobench.check("custom", split=datalist, data=cohort).ok


def test_monai_lists_agree_and_do_not_leak():
    task = phantom_task()
    exported = gliobench.export(task, to="monai", out="out")
    for entry in document(exported, "datalist.json")["training"]:
        assert [tested["label"] for tested in document(exported, f"datalist_fold{entry['fold']}.json")["test"]] == [
            entry["label"]
        ]
    for files in (exported.folder / "datalist.json", sorted(exported.folder.glob("datalist_*"))):
        audit = gliobench.check(task, split=files)
        assert (audit.ok, audit.cases) == (True, 5)


def test_repeating_completes_and_changes_nothing_else(cohort):
    exported = gliobench.export("custom", to="nnunet", out="out", data=cohort)
    lost = exported.folder / "labelsTr/Toy_002.nii.gz"
    content = lost.read_bytes()
    lost.unlink()
    before = state_of(Path("out"))
    assert gliobench.export("custom", to="nnunet", out="out", data=cohort) == exported
    assert before.items() <= state_of(Path("out")).items()
    assert lost.read_bytes() == content

    gliobench.export("custom", to="nnunet", out="out", data=shutil.move(cohort, "moved"))
    assert all(scan.is_file() for scan in (exported.folder / "imagesTr").iterdir())


def test_nothing_is_overwritten_or_mixed(cohort, tmp_path):
    exported = gliobench.export("custom", to="nnunet", out="raw/Dataset501_Ours", data=cohort)
    assert "nnUNetv2_train 501 3d_fullres 0" in exported.commands
    (exported.folder / "splits_final.json").write_text("[]")
    before = state_of(tmp_path)
    for framework, out, message in [
        ("nnunet", "raw/Dataset501_Ours", "has changed since"),
        ("monai", "raw/Dataset501_Ours", "export of other data"),
        ("nnunet", "raw/Dataset501_Again", "has the number 501"),
        ("monai", "raw", "not an empty folder"),
        ("monai", cohort / "export", "found twice"),
        ("nnunt", "new", "Did you mean 'nnunet'"),
    ]:
        with pytest.raises(SystemExit, match=message):
            main(["export", "custom", "--to", framework, "--out", str(out), "--data", str(cohort)])
    assert state_of(tmp_path) == before


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("nnunetv2"), reason="needs nnunetv2")
def test_the_real_nnunet_trains_and_predicts_on_an_export():
    exported = gliobench.export(phantom_task(labels="brats"), to="nnunet", out="for nnU-Net")
    commands = [shlex.split(command) for command in exported.commands]
    environment = dict(words[1].split("=", 1) for words in commands if words[0] == "export")
    environment |= {"nnUNet_def_n_proc": "1", "nnUNet_n_proc_DA": "1", "OMP_NUM_THREADS": "1"}
    folds = [words[-1] for words in commands if words[0] == "nnUNetv2_train"]
    script = Path(__file__).with_name("brief_nnunet.py")
    subprocess.run([sys.executable, script, *folds], env=os.environ | environment, check=True)

    _, _, results, task, *_ = commands[-1]
    splits = every_split(find_task(task), gliobench.prepare(task).patients)
    assert len(splits) == 5
    for split in splits:
        (case,) = split.cases("test")
        (prediction,) = Path(results).glob(f"fold_{split.fold}/validation/*.nii.gz")
        image, reference = nib.load(prediction), nib.load(exported.folder / f"labelsTr/{case}.nii.gz")
        assert (prediction.name, image.shape) == (f"{case}.nii.gz", reference.shape)
        assert np.array_equal(image.affine, reference.affine)
    assert described_scheme([Path(results, "dataset.json")]) == exported.scheme

    main(commands[-1][1:])
    page = Path("runs/leaderboard/few.md").read_text()
    assert "## Open division, 5-fold cross-validation: 5 test cases" in page
    assert "| open | unknown | declared, and its split file checked |" in page
