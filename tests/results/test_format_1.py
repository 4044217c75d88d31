"""What users stored with format version 1 opens, whole, in today's code.

`format-1.tar.xz` was written by commit 9fc488b, on the toy task, and must never be made again by a later one. Only the
path in each `data.json` was edited. It holds:

- `finished`: `unet3d` with `SETTINGS`, and `half-trained`: the same run, interrupted after 20 of its 40 steps;
- `evaluation`: `finished` with `infer.flips`;
- `outside-model`: a run of `tiny_net.py` with `OUTSIDE_SETTINGS`;
- `runs/leaderboard`: the records and pages of the three that finished.
"""

import csv
import json
import logging
import tarfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import gliobench
from gliobench.config.schema import flatten
from gliobench.results.record import Record

SHARED_SETTINGS = {"data.patch": 16, "train.precision": "float32", "optimizer.lr": 0.05}
SETTINGS = SHARED_SETTINGS | {"model.width": 2, "model.levels": 2, "train.steps": 40, "train.validations": 2}
OUTSIDE_SETTINGS = SHARED_SETTINGS | {"model.width": 4, "train.steps": 150, "train.validations": 1}
FINISHED = ("finished", "evaluation", "outside-model")
RECORDS = Path("runs/leaderboard/results")


@pytest.fixture(autouse=True)
def _unpacked(phantoms):
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(filter="data")
    Path("phantoms").symlink_to(phantoms)


def stored_dice(folder):
    with Path(folder, "cases.csv").open() as file:
        rows = csv.DictReader(file)
        return {(row["case"], column): float(row[column]) for row in rows for column in row if "dice" in column}


def contents(*folders):
    return {path: path.read_bytes() for folder in folders for path in Path(folder).rglob("[!.]*") if path.is_file()}


def test_the_same_calls_find_the_finished_runs_and_change_nothing():
    before = contents(*FINISHED, RECORDS)
    runs = [
        gliobench.run("unet3d", "toy", data="phantoms", settings=SETTINGS, out="finished"),
        gliobench.evaluate("finished", "toy", data="phantoms", settings={"infer.flips": True}, out="evaluation"),
        gliobench.run("tiny_net:build", "toy", data="phantoms", settings=OUTSIDE_SETTINGS, out="outside-model"),
    ]
    assert contents(*FINISHED, RECORDS) == before
    for run in runs:
        assert all(run.scores.cases[case][column] == dice for (case, column), dice in stored_dice(run.folder).items())


def test_a_run_without_out_finds_its_folder_by_the_same_name():
    folder = Path("finished").rename("runs/unet3d-toy-toy-fold0-seed0-ffb1da")
    assert gliobench.run("unet3d", "toy", data="phantoms", settings=SETTINGS).folder == folder


@pytest.mark.parametrize("folder", FINISHED)
def test_they_verify(folder):
    not_passed = [check.name for check in gliobench.verify(folder).checks if check.outcome != "passed"]
    assert not_passed == (["Predicting again"] if folder == "evaluation" else [])  # it holds no weights


@pytest.mark.parametrize("folder", FINISHED)
def test_they_report(folder):
    page = gliobench.report(folder).read_text()
    assert f"{json.loads(Path(folder, 'result.json').read_text())['scores']['dice_wt']['mean']:.4f}" in page
    assert "data:image/png" in page


@pytest.mark.parametrize(
    ("source", "settings", "stored"),
    [("finished", {}, "finished"), ("finished", {"infer.flips": True}, "evaluation"), ("outside-model", {}, None)],
)
def test_their_weights_evaluate_to_the_stored_scores(source, settings, stored):
    again = gliobench.evaluate(source, "toy", data="phantoms", settings=settings, out="again")
    assert stored_dice(again.folder) == pytest.approx(stored_dice(stored or source), abs=0.002)


def test_the_half_trained_run_resumes_to_the_weights_of_the_finished_one(caplog):
    with caplog.at_level(logging.INFO):
        resumed = gliobench.run("unet3d", "toy", data="phantoms", settings=SETTINGS, out="half-trained", device="cpu")
    assert "Resuming at step 20 of 40" in caplog.text
    assert gliobench.verify(resumed.folder).ok
    # Another CPU rounds differently. Batch norm cancels the bias before it, so Adam moves that by rounding alone.
    weights, unbroken = (load_file(f"{folder}/model.safetensors") for folder in ("half-trained", "finished"))
    kernels = [name for name in unbroken if name.endswith("weight")]
    torch.testing.assert_close(*([state[name] for name in kernels] for state in (weights, unbroken)), atol=0.02, rtol=0)


def test_the_records_keep_every_value_and_their_rows():
    paths = sorted(RECORDS.glob("*.json"))
    assert len(paths) == 3
    gliobench.leaderboard(dir=RECORDS.parent)
    page = (RECORDS.parent / "toy.md").read_text()
    for path in paths:
        record = Record.read(path)
        assert flatten(json.loads(path.read_text())).items() <= flatten(record.model_dump(mode="json")).items()
        assert f"| {record.mean_dice:.4f} (" in page
    assert gliobench.compare(paths[1], "finished").cases == 6
