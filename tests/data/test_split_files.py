import json
import pickle
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gliobench import InputError
from gliobench.data.case_names import CaseNames
from gliobench.data.split_files import FoldCases, SplitFile, read_split

NAMES = CaseNames(["P1", "P2", "P3", "P4", "P1_0000"], {Path("/scans/odd/a.nii.gz"): "P4"})
HOLD_OUT = [FoldCases(0, ("P1", "P2"), ("P3",), ("P4",))]
TWO_FOLDS = [FoldCases(0, ("P2",), ("P1",), ()), FoldCases(1, ("P1",), ("P2",), ())]


def read(files):
    for name, content in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(content if isinstance(content, str) else json.dumps(content))
    return read_split([Path(name) for name in files], NAMES)


def item(case, **keys):
    return {"image": [f"x/{case}/{case}_t1.nii.gz", f"x/{case}/{case}_t2.nii.gz"], "label": f"{case}_seg.nii", **keys}


@pytest.mark.parametrize(
    "files",
    [
        {"s.json": [{"train": ["P1", "p2"], "val": ["P3"], "test": ["P4"]}]},
        {"s.json": {"name": "x", "training": [item("P1"), item("P2")], "validation": [item("P3")], "test": ["P4.nii"]}},
        {"s.csv": "case,part\nP1,train\nP2,Training\nP3,val\nP4,test\n"},
        {"s.csv": "\ufeffOur split\r\n\r\nCase ID;Age;Split\r\nP1;3;train\r\nP2;4;train\r\nP3;;val\r\nP4;5;TEST\r\n"},
        {"s.csv": "P1,train\nP2,train\nP3,val\nP4,test\n"},
        {"s.csv": "train,val,test\nP1,P3,P4\nP2\n"},
        {"s.txt": "# ours\n[train]\nP1\nP2\n\nval:\nP3\ntest\nP4\n"},
        {"train_0.txt": "P1\nP2", "val.txt": "P3", "test_20.txt": "P4"},
        {"train_cases.txt": "case\nP1\nP2\n", "valid.txt": "P3", "myTest.json": ["P4"]},
    ],
)
def test_one_split_in_every_form(files):
    assert read(files) == SplitFile(HOLD_OUT, [])


@pytest.mark.parametrize(
    "files",
    [
        {"s.json": [{"train": ["P2"], "val": ["P1"]}, {"train": ["P1"], "val": ["P2"]}]},
        {"s.json": {"training": [item("P1", fold=0), item("P2", fold=1)]}},
        {"s.json": {"fold_0": ["P1"], "fold_1": ["P2"]}},
        {"s.csv": "case,fold\nP1,0\nP2,1.0\n"},
        {"s.csv": "case,fold,part\nP1,0,val\nP2,0,train\nP1,1,train\nP2,1,val\n"},
        {"s.csv": "case,fold0,fold1\nP1,val,train\nP2,train,val\n"},
        {"fold0.csv": "case,part\nP1,val\nP2,train", "fold1.json": {"train": ["P1"], "val": ["P2"]}},
        {"fold0.txt": "P1", "fold1.txt": "P2"},
        {"fold_0/train.txt": "P2", "fold_0/val.txt": "P1", "train_1.txt": "P1", "val_1.txt": "P2"},
    ],
)
def test_one_cross_validation_in_every_form(files):
    assert read(files) == SplitFile(TWO_FOLDS, [])


def test_cases_outside_the_folds_keep_their_part_in_every_fold():
    listed = {"training": [item("P1", fold=0), item("P2", fold=1), item("P3", fold=-1)], "testing": [item("P4")]}
    assert read({"s.json": listed}).folds == [
        FoldCases(0, ("P2", "P3"), ("P1",), ("P4",)),
        FoldCases(1, ("P1", "P3"), ("P2",), ("P4",)),
    ]


@pytest.mark.parametrize(
    ("name", "cases"),
    [
        ("imagesTr/p2_0003.nii.gz", ["P2"]),
        ("P1_0000", ["P1_0000"]),
        (r"C:\scans\P3\flair.nii", ["P3"]),
        ("P3/image.npz", ["P3"]),
        ("elsewhere/odd/a.nii.gz", ["P4"]),
        ("BraTS2021_Data/my_brats2021_00002_aug3.npy", ["BraTS2021_00002"]),
        ("HGG/Brats18_2013_10_1/", ["Brats18_2013_10_1"]),
        ("brats-ped-00002-000-t1c.nii.gz", ["BraTS-PED-00002-000"]),
        ("BraTS2021_00002 BraTS2021_00003", ["BraTS2021_00002", "BraTS2021_00003"]),
        ("sub-01/ses-2/anat/sub-01_ses-2_T1w.nii.gz", ["sub-01_ses-2"]),
        ("P1_visit2", []),
        ("P1/P9_t1.nii.gz", []),
        ("BraTS2021_000021", []),
        ("BRATS_001.nii.gz", []),
    ],
)
def test_names(name, cases):
    assert NAMES.cases_in(name) == cases


def test_an_unknown_name_is_reported():
    assert read({"s.json": {"train": ["P1", "P9"], "val": ["P2"]}}).unknown == ["P9"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"cases.txt": "P1\nP2"}, "nothing says whether P1 was trained on or held out"),
        ({"train_val.txt": "P1\nP2"}, "nothing says whether"),
        ({"s.csv": "case,part\nP1,train\nP2,\n"}, "line 3 has no part"),
        ({"s.csv": "case,split\nP1,0\nP2,1\n"}, "cannot place '0'"),
        ({"s.json": {"train": ["P1"], "holdout": ["P2"]}}, "under 'holdout'"),
        ({"s.json": '{"train": ["P1"], "train": ["P2"]}'}, "'train' is given twice"),
        ({"s.json": "[{"}, "as JSON"),
        ({"s.json": []}, "lists no cases"),
    ],
)
def test_what_has_two_readings_or_none_is_refused(files, message):
    with pytest.raises(InputError, match=message):
        read(files)


def test_a_pickle_is_not_opened_and_the_advice_converts_it():
    splits = [{"train": np.array(["P2"]), "val": ["P1"]}, {"train": ["P1"], "val": ["P2"]}]
    Path("splits_final.pkl").write_bytes(pickle.dumps(splits))
    with pytest.raises(InputError, match="runs any code") as refusal:
        read_split(Path("splits_final.pkl"))
    subprocess.run([sys.executable, *shlex.split(str(refusal.value).splitlines()[-1])[1:]], check=True)
    assert read_split(Path("splits_final.json"), NAMES).folds == TWO_FOLDS
