"""What several test modules need: the real data, small files, and references that share no code with gliobench."""

import os
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
REAL = Path(os.environ.get("GLIOBENCH_TEST_DATA", ROOT.parent / "shared" / "data"))
needs_real_data = pytest.mark.skipif(not REAL.is_dir(), reason="no real scans; see GLIOBENCH_TEST_DATA in the docs")

BRATS_AFFINE = np.array([[-1.0, 0, 0, 0], [0, -1, 0, 239], [0, 0, 1, 0], [0, 0, 0, 1]])
BRATS_REGIONS = {"wt": (1, 2, 4), "tc": (1, 4), "et": (4,)}
MODALITIES = ("t1", "t1ce", "t2", "flair")
BRIEF = {"train.steps": 4, "train.validations": 1, "model.levels": 2, "data.patch": 16}


def save(path, voxels, affine=BRATS_AFFINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(voxels, affine, dtype=voxels.dtype), path)
    return path


def load(path):
    return np.asanyarray(nib.load(path).dataobj)


def rewrite(path, change):
    """Replace the voxels of a file with `change(voxels)`."""
    save(path, change(load(path).copy()), nib.load(path).affine)


def link_case(source, folder, name, template="{name}/{name}_{kind}.nii.gz", kinds=(*MODALITIES, "seg")):
    """Make the case in the folder `source` appear under another name."""
    for kind, shown in zip((*MODALITIES, "seg"), kinds, strict=False):
        link = folder / template.format(name=name, kind=shown)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(source / f"{source.name}_{kind}.nii.gz")


def run_command(*arguments):
    return subprocess.check_output([sys.executable, "-m", "gliobench", *map(str, arguments)], text=True)


def children_of(process):
    return [int(pid) for pid in " ".join(map(Path.read_text, Path(f"/proc/{process}").glob("task/*/children"))).split()]


def reference_scores(prediction, truth, spacing=None):
    """The brats2021 scores of two maps in the `brats` scheme, by medpy and the published empty-mask rules."""
    from medpy.metric import binary

    scores = {}
    for region, values in BRATS_REGIONS.items():
        predicted, true = np.isin(prediction, values), np.isin(truth, values)
        if predicted.any() and true.any():
            row = [binary.dc(predicted, true), binary.hd95(predicted, true, spacing), binary.recall(predicted, true)]
        elif predicted.any() or true.any():
            row = [0.0, float(np.linalg.norm(np.multiply(truth.shape, spacing or 1))), 0.0]
        else:
            row = [1.0, 0.0, 1.0]
        row += [binary.specificity(predicted, true), binary.precision(predicted, true) if predicted.any() else None]
        metrics = ("dice", "hd95", "sensitivity", "specificity", "precision")
        scores |= {f"{metric}_{region}": value for metric, value in zip(metrics, row, strict=True)}
    return scores
