import numpy as np
from scipy import ndimage

from gliobench.config.task import find_task
from gliobench.data.phantoms import phantom
from gliobench.data.splits import split_cases
from tests.support import MODALITIES, load


def test_the_held_out_cases_include_the_hard_kinds(toy):
    held_out = split_cases(find_task("toy"), toy.patients, 0).cases("test")
    labels = [load(toy.cases[case].case.label) for case in held_out]
    assert any(set(np.unique(label)) == {0, 1, 2} for label in labels)
    assert any(ndimage.label(np.isin(label, (1, 4)))[1] == 2 for label in labels)


def test_contrast_is_that_of_mri():
    scans, tissues = phantom(0)
    masks = {
        "brain": (tissues == 0) & (scans[0] > 0),
        "necrosis": tissues == 1,
        "oedema": tissues == 2,
        "enhancing": tissues == 3,
    }
    t1, t1ce, t2, flair = ({name: scan[mask].mean() for name, mask in masks.items()} for scan in scans)
    assert len(scans) == len(MODALITIES)
    assert t1["necrosis"] < t1["oedema"] < t1["brain"]
    assert t1ce["enhancing"] > 1.4 * t1ce["brain"] > 1.4 * t1ce["necrosis"]
    assert t2["necrosis"] > t2["oedema"] > t2["brain"]
    assert flair["oedema"] > 1.4 * flair["brain"]
    assert not scans[:, 0, 0, 0].any()
