"""`run` and `predict` against `nnUNetv2_train` and `nnUNetv2_predict`, on one core.

Both sides have the same network, patch, augmentation and weights. On a CPU nnU-Net computes in float32, so it is also
timed under autocast, as it runs on a GPU. Its training takes about 15 GiB.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import gliobench
from gliobench.models.weights import save_weights
from gliobench.pipeline.experiment import Experiment
from gliobench.runtime.allocator import reusing_memory
from gliobench.runtime.device import Hardware, fastest_precision
from gliobench.training.augmentation import to_batch
from gliobench.training.sampling import Sampler
from tests import nnunet_peer as peer
from tests.benchmarks import nnunet_command, peers
from tests.support import ROOT, link_case, load, run_command

WIDTH, LEVELS, SIDE = 32, 6, 128
PATCHES = 100  # each augmentation is left to chance, so it takes many to get a fair share of each
CASES = 5
PLANS = peer.plans("nnunet", WIDTH, LEVELS, [SIDE] * 3)
SETTINGS = {"model.width": WIDTH, "model.levels": LEVELS, "data.patch": SIDE, "infer.flips": False}
CPU = Hardware(torch.device("cpu"), fastest_precision(torch.device("cpu")))
PRECISIONS = {"nnU-Net": "float32"} | ({} if CPU.precision == "float32" else {"nnU-Net, autocast": CPU.precision})

AUGMENTING = f"A patch of {SIDE}³ with nnU-Net's whole augmentation, on one core"
TRAINING = f"A step of nnunet, two patches of {SIDE}³, by the command, on one core"
PREDICTING = "Predicting a case with nnunet, without flips, by the command, on one core"

pytestmark = [peer.needs_nnunet, pytest.mark.usefixtures("one_core")]


@pytest.fixture(scope="module")
def folder(scans, tmp_path_factory):
    """A few cases in `data`, and prepared as nnU-Net needs them."""
    folder = tmp_path_factory.mktemp("nnunet")
    for source in sorted(scans.iterdir())[:CASES]:
        link_case(source, folder / "data", source.name)
    dataset = folder / "preprocessed" / peer.DATASET
    dataset.mkdir(parents=True)
    for name, content in {"nnUNetPlans": PLANS, "dataset": peer.DATASET_JSON, "dataset_fingerprint": {}}.items():
        (dataset / f"{name}.json").write_text(json.dumps(content))
    peers.nnunet_preparing(folder / "data", dataset / peer.CONFIGURATION)()
    return folder


def by_nnunet(folder, *arguments):
    command = [sys.executable, "-m", nnunet_command.__name__, *map(str, arguments), "-device", "cpu"]
    return subprocess.check_output(command, cwd=ROOT, env=os.environ | peer.environment(folder), text=True)


def by_gliobench(*arguments, **settings):
    assignments = [f"--set={key}={json.dumps(value)}" for key, value in (SETTINGS | settings).items()]
    return run_command(*arguments, "--device=cpu", *assignments)


def test_their_augmentation(race, folder, monkeypatch):
    torch.manual_seed(0)
    np.random.seed(0)  # noqa: NPY002
    batches, _ = peer.trainer(PLANS, monkeypatch, folder).get_dataloaders()

    def draw(patches):
        for _ in range(patches // 2):
            batch = next(batches)
        return batch["data"]

    draw(PATCHES // 3)  # its blur first times two ways of convolving
    assert race(AUGMENTING, "nnU-Net", lambda: draw(PATCHES), PATCHES, rounds=1).shape == (2, 4, SIDE, SIDE, SIDE)


def test_our_augmentation(race, folder):
    cohort = gliobench.prepare("custom", data=folder / "data")
    recipe = Experiment.of("nnunet", "custom", None, SETTINGS, seed=0).method.recipe
    sampler = Sampler(list(cohort.cases.values()), cohort.scheme, recipe, 0, CPU)

    def draw(patches):
        for step in range(patches // 2):
            scans, _ = to_batch(sampler.batch(step), recipe.data.patch, CPU)
        return scans

    with reusing_memory():  # as training does
        draw(PATCHES // 3)  # numba first compiles the warp
        assert race(AUGMENTING, "gliobench", lambda: draw(PATCHES), PATCHES, rounds=1).shape == (2, 4, SIDE, SIDE, SIDE)


@pytest.mark.parametrize("contender", PRECISIONS)
def test_their_training(report, folder, contender):
    printed = by_nnunet(folder, "train", PRECISIONS[contender], peer.DATASET, peer.CONFIGURATION, "all")
    steps = [line.split()[-2:] for line in printed.splitlines() if line.startswith(nnunet_command.STEP_LINE)]
    seconds, losses = np.array(steps, float).T
    assert len(steps) == nnunet_command.STEPS
    assert np.isfinite(losses).all()
    report(TRAINING, contender, seconds.min())


def test_our_training(report, folder):
    """Four steps, since the first two take memory from the system, which the later ones reuse."""
    brief = {"train.steps": 4, "train.validations": 0}
    by_gliobench("run", "nnunet", "custom", f"--data={folder / 'data'}", "--out=run", **brief)
    lines = [json.loads(line) for line in Path("run/log.jsonl").read_text().splitlines()]
    assert [line["step"] for line in lines] == [1, 2, 3, 4]
    report(TRAINING, "gliobench", min(2 / line["samples_per_second"] for line in lines))


@pytest.mark.parametrize("contender", [*PRECISIONS, "gliobench"])
def test_predicting(race, folder, contender, monkeypatch):
    """From the start of the process to the label map's file, with untrained weights."""
    case, out = max((folder / "data").iterdir()), folder / "maps" / contender
    network = Experiment.of("nnunet", "custom", None, SETTINGS, seed=0).network()
    save_weights(network, Path("net.safetensors"))
    peer.export(network, peer.trainer(PLANS, monkeypatch, folder))
    peer.link_scans(case, scans := Path("scans").resolve())

    def predict():
        if contender == "gliobench":
            return by_gliobench("predict", "net.safetensors", "--model=nnunet", f"--data={case}", f"--out={out}")
        model = ["-d", peer.DATASET, "-c", peer.CONFIGURATION, "-f", "all", "--disable_tta"]
        in_one_process = ["-npp", 0, "-nps", 0]  # the fastest way on one core
        return by_nnunet(folder, "predict", PRECISIONS[contender], "-i", scans, "-o", out, *model, *in_one_process)

    race(PREDICTING, contender, predict, 1, rounds=1)
    brain = load(case / f"{case.name}_t1.nii.gz") > 0
    own, theirs = (load(maps / f"{case.name}.nii.gz")[brain] for maps in (out, out.with_name("nnU-Net")))
    assert (own == theirs).mean() > 0.95  # untrained, many voxels are within rounding of the threshold
