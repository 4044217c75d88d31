import importlib
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch

import gliobench
from gliobench import InputError
from gliobench.models.code_identity import current_digest
from gliobench.models.factories import Factory
from gliobench.models.probing import check_probe, take_probe
from gliobench.models.registry import MODELS
from gliobench.results.record import Plan
from gliobench.training.learner import Learner
from tests.results.test_format_1 import OUTSIDE_SETTINGS
from tests.support import BRIEF, MODALITIES, ROOT, load, save

NET = """
from torch import nn
from ident_blocks import Block

def build():
    return nn.Sequential(nn.Conv3d(4, 4, 3, padding=1), Block(), nn.Conv3d(4, 3, 1))
"""
BLOCKS = """
from torch import nn

GAIN = 2

class Block(nn.Module):
    def forward(self, x):
        return x.relu() * GAIN
"""
MANY_FORMS = """
class A(B, c=1):
    async def f(self, a, /, *b, c: int = 1, **d) -> None:
        match a:
            case [None, *rest] | {"é": 1.5, **rest}:
                return f"{a!r:>{b}} {{x}} " "\\N{BULLET}" f"{c=}{d:{a}.{b}f}", b"\\0", u"", ..., 1j
"""
SHORT = {"train.steps": 4, "train.validations": 0, "data.patch": 16}


@pytest.fixture(autouse=True)
def _files(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(Path.cwd())])
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    Path("ident_net.py").write_text(NET)
    Path("ident_blocks.py").write_text(BLOCKS)
    yield
    for name in ("ident_net", "ident_blocks", "tiny_net"):
        sys.modules.pop(name, None)


def edit(old, new):
    Path("ident_blocks.py").write_text(BLOCKS.replace(old, new))


def run(cohort, **options):
    return gliobench.run("ident_net:build", "custom", data=cohort, recipe="toy", settings=SHORT, **options)


def test_comments_docstrings_and_layout_change_nothing(cohort):
    first = run(cohort)
    edit("GAIN = 2", '"""Blocks."""\n\n\nGAIN = (\n  2  # tuned\n)')
    assert run(cohort) == first
    assert gliobench.verify(first).ok


def test_an_edit_to_an_imported_file_is_a_new_run_of_the_new_code(cohort):
    first = run(cohort)
    edit("GAIN = 2", "GAIN = 3")
    second = run(cohort)
    assert second.folder != first.folder
    assert second.result.weights_digest != first.result.weights_digest
    with pytest.raises(InputError, match="code has changed"):
        run(cohort, out=first.folder)
    for modality in MODALITIES:
        scan = np.pad(load(cohort / f"Toy_000/Toy_000_{modality}.nii.gz"), [(96, 96), (92, 92), (55, 56)])
        save(Path(f"validation/BraTS2021_00001_{modality}.nii.gz"), scan)
    for refused in (
        lambda: gliobench.evaluate(first, "custom", data=cohort),
        lambda: gliobench.predict(first, data=cohort, out="maps"),
        lambda: gliobench.submit(first, "brats2021", data="validation", out="upload.zip", partial=True),
        lambda: gliobench.package(first, out="package"),
    ):
        with pytest.raises(InputError, match=r"(?s)no longer computes.*--model"):
            refused()
    assert not gliobench.verify(first).ok
    edit("x.relu() * GAIN", "(x + x).clamp(min=0)")
    assert gliobench.evaluate(first, "custom", data=cohort).scores == first.scores


@pytest.mark.parametrize(("old", "new", "bytecode"), [("GAIN = 2", "GAIN = 30", True), ("* GAIN", "* 30", False)])
def test_an_edit_after_the_users_own_import_is_what_runs(old, new, bytecode, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", not bytecode)
    importlib.import_module("ident_net")
    edit(old, new)
    assert gliobench.create_model("ident_net:build", task="toy")[1](torch.ones(1)) == 30


def test_a_patch_in_memory_is_kept(monkeypatch):
    monkeypatch.setattr(importlib.import_module("ident_blocks"), "GAIN", 7)
    assert gliobench.create_model("ident_net:build", task="toy")[1](torch.ones(1)) == 7


def test_a_changed_shipped_model_is_neither_finished_nor_resumed(cohort, monkeypatch):
    def scenet(out):
        return gliobench.run("scenet", "custom", data=cohort, recipe="toy", settings=BRIEF, out=out)

    finished, steps, step = scenet("finished"), [], Learner.step

    def interrupted(*arguments):
        steps.append(None)
        if len(steps) == 3:
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(Learner, "step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        scenet("begun")
    with monkeypatch.context() as patch:
        network = MODELS["scenet"].factory.load()
        patch.setattr(network, "forward", lambda self, x, forward=network.forward: forward(self, x.flip(2)))
        for out, advice in (("finished", "another --out"), ("begun", "remove the checkpoint")):
            with pytest.raises(InputError, match=f"(?s)no longer computes.*{advice}"):
                scenet(out)
        with pytest.raises(InputError, match="no longer computes"):
            gliobench.evaluate(finished, "custom", data=cohort)
    assert scenet("begun").result.weights_digest == finished.result.weights_digest


@pytest.mark.parametrize(
    "model", ["unet3d", *(pytest.param(model, marks=pytest.mark.slow) for model in MODELS if model != "unet3d")]
)
def test_the_probe_allows_for_rounding_and_sees_a_small_change(model, monkeypatch):
    network = gliobench.create_model(model, task="toy", seed=0)
    patch = MODELS[model].with_recipe("toy").recipe.data.patch
    probe = take_probe(network, patch)
    assert network.training
    with torch.autocast("cpu", torch.bfloat16):
        check_probe(probe, network, Path(), "")
    with monkeypatch.context() as other_kernels:
        other_kernels.setattr(torch.backends.mkldnn, "enabled", False)
        check_probe(probe, network, Path(), "")
    network.register_forward_hook(lambda _, __, logits: logits * 1.02)
    with pytest.raises(InputError, match="other logits"):
        check_probe(probe, network, Path(), "")


def test_a_network_that_is_random_in_evaluation_is_still_itself():
    network = torch.nn.Conv3d(4, 3, 1)
    noise = torch.Generator().manual_seed(0)
    network.register_forward_hook(lambda _, __, y: y + 0.1 * torch.randn(y.shape, generator=noise))
    check_probe(take_probe(network, (8, 8, 8)), network, Path(), "")


def test_the_digest_is_pinned():
    """Python 3.11, 3.12 and 3.13 all give this one. A change would orphan stored runs."""
    Path("ident_blocks.py").write_text(MANY_FORMS, encoding="utf-8")
    assert current_digest(Factory("ident_blocks", "A")).startswith("3543ba2c5ebccf20")


def test_a_format_1_run_of_an_outside_model_keeps_its_folder_and_resumes(phantoms):
    with tarfile.open(ROOT / "tests/results/format-1.tar.xz") as archive:
        archive.extractall(filter="data")
    folder = Path("outside-model").rename("runs/tiny_net-build-toy-toy-fold0-seed0-2a28e4")
    assert gliobench.run("tiny_net:build", "toy", data=phantoms, settings=OUTSIDE_SETTINGS).folder == folder
    (folder / "result.json").unlink()
    resumed = gliobench.run("tiny_net:build", "toy", data=phantoms, settings=OUTSIDE_SETTINGS)
    assert (resumed.folder, resumed.result.model_digest) == (folder, Plan.read(folder / "plan.json").model_digest)
