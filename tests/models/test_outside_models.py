import json
import sys
from pathlib import Path

import pytest

import gliobench
from gliobench import InputError

SOURCE = """
import torch
from torch import nn

import gliobench


def build(width=8, activation=nn.ReLU):
    return nn.Sequential(nn.Conv3d(4, width, 3, padding=1), activation(), nn.Conv3d(width, 3, 1))


class Wrapped(nn.Module):
    def __init__(self, after, channels=3):
        super().__init__()
        self.conv, self.after = nn.Conv3d(4, channels, 1), after

    def forward(self, x):
        return self.after(self.conv(x))


def in_training(after):
    network = Wrapped(lambda y: after(y) if network.training else y)
    return network


def needs_values():
    return Wrapped(lambda y: y / max(y.abs().max().item(), 1))


def labels():
    return gliobench.Contract("labels", side_multiple=1).bind(Wrapped(lambda y: y, 4))
"""
BRIEF = {"train.steps": 2, "train.validations": 0}


@pytest.fixture(autouse=True)
def _own_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    for name in [name for name in sys.modules if name.startswith("mine")]:
        del sys.modules[name]


def write(path, extra=""):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(SOURCE + extra)


def run(model, cohort, **settings):
    return gliobench.run(model, "custom", data=cohort, recipe="toy", settings=BRIEF | settings)


@pytest.mark.parametrize(
    ("file", "name", "recorded"),
    [
        ("mine.py", "mine:build", "mine:build"),
        ("mine.py", "mine.py", "mine:build"),
        ("mine/nets.py", "mine.nets:needs_values", "mine.nets:needs_values"),
        ("mine/nets.py", "./mine/nets.py:labels", "mine.nets:labels"),
    ],
)
def test_a_file_in_the_working_folder(cohort, file, name, recorded):
    write(file)
    finished = run(name, cohort)
    assert finished.result.model == recorded
    assert finished.result.macs > 0
    assert gliobench.evaluate(finished.folder, "custom", data=cohort).scores == finished.scores


def test_an_entry_point_with_its_own_recipes(cohort):
    write("site/mine.py")
    Path("site/mine.recipes.toml").write_text("[toy.model]\nwidth = 2")
    Path("site/mine-1.0.dist-info").mkdir()
    Path("site/mine-1.0.dist-info/METADATA").write_text("Name: mine\nVersion: 1.0")
    Path("site/mine-1.0.dist-info/entry_points.txt").write_text("[gliobench.models]\ntiny = mine:build")
    sys.path.append(str(Path("site").resolve()))
    assert gliobench.list("models")["models"][-1]["name"] == "tiny"
    assert run("tiny", cohort).result.params == (4 * 27 + 1) * 2 + 3 * 3


def test_options_come_from_the_signature_and_an_edit_makes_a_new_run(cohort):
    write("mine.py")
    first = run("mine:build", cohort, **{"model.width": 4})
    assert first.result.recipe.model == {"width": 4}
    with pytest.raises(InputError, match=r"Did you mean 'model\.width'"):
        run("mine:build", cohort, **{"model.widht": 4})
    write("mine.py", "build.__defaults__ = (8, nn.Tanh)")
    assert run("mine:build", cohort, **{"model.width": 4}).folder != first.folder
    with pytest.raises(InputError, match="no longer computes"):
        gliobench.predict(first.folder, data=cohort, out="maps")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("nn.Conv3d(4, 2, 1)", r"returns shape \(2, 2, 32, 32, 32\), where the head 'regions' needs \(2, 3,"),
        ("nn.Conv3d(4, 4, 1)", r'Contract\("labels"\)'),
        ("nn.Conv3d(4, 3, 3)", r"returns shape \(2, 3, 30, 30, 30\)"),
        ("nn.Conv3d(1, 3, 1)", "fails with RuntimeError.*1 channels"),
        ("Wrapped(lambda y: (y, y))", "returns a tuple"),
        ("Wrapped(lambda y: {'logits': y})", "returns a dict in evaluation mode"),
        ("in_training(lambda y: {'out': y})", "returns a dict that is not understood"),
        ("in_training(lambda y: [y, None])", "returns a list that is not understood"),
        ("in_training(lambda y: [y[..., ::2], y])", "from fine to coarse"),
        ("in_training(lambda y: (y, y[:, :1]))", "Return anything else in a dict"),
        ("in_training(lambda y: [y, y.sigmoid()])", "returns probabilities"),
        ("Wrapped(torch.sigmoid)", "returns probabilities"),
        ("Wrapped(lambda y: y.reshape(-1, 3, 32, 32, 32))", r"\(size=\.\.\.\)"),
        ("nn.Identity()", "no parameters"),
        ("'a network'", "must return a torch.nn.Module"),
        ("1 / 0", "ZeroDivisionError"),
        ("gliobench.Contract('softmax').bind(build())", "contract is"),
        ("gliobench.Contract(size=(8, 8, 8)).bind(build())", r"takes only \(8, 8, 8\)"),
        (")", "SyntaxError"),
    ],
)
def test_a_broken_contract_is_explained_before_data_is_read(body, message):
    write("mine.py", f"def broken():\n    return {body}")
    with pytest.raises(InputError, match=message):
        run("mine:broken", "no such folder")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent.nets:build", "no module 'absent.nets'"),
        ("absent.py", "does not exist"),
        ("mine:other", "no attribute 'other'"),
    ],
)
def test_a_factory_that_is_not_there(name, message):
    write("mine.py")
    with pytest.raises(InputError, match=message):
        run(name, "no such folder")


@pytest.mark.parametrize(
    ("model", "options"), [("os:makedirs", {"name": "made"}), ("numpy:save", {"file": "./made", "arr": 1})]
)
def test_a_strangers_run_cannot_call_any_function(cohort, model, options):
    write("mine.py")
    file = run("mine:build", cohort).folder / "result.json"
    result = json.loads(file.read_text())
    file.write_text(json.dumps(result | {"model": model, "recipe": result["recipe"] | {"model": options}}))
    with pytest.raises(InputError, match="may do more than build a network"):
        gliobench.predict(file.parent, data=cohort, out="maps")
    assert not list(Path().glob("made*"))
