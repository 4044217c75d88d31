"""The two guards of the whole path: scores never move, and training learns."""

import json
from pathlib import Path

import numpy as np
import pytest

import gliobench
from gliobench.models.registry import MODELS
from gliobench.training.learner import Learner
from tests.support import load, reference_scores, save

PINNED = Path(__file__).with_name("toy_scores.json")
DICE_FLOOR = 0.8
SHORT = {"train.steps": 150, "train.validations": 1}


def speckled(truth):
    spoiled = truth.copy()
    spoiled[::13, ::11, ::7] = 4
    return spoiled


SPOILERS = {
    "Toy_000": lambda truth: np.roll(truth, (2, -1, 3), axis=(0, 1, 2)),
    "Toy_001": lambda truth: np.where(np.arange(44) < 22, truth, 0).astype("uint8"),
    "Toy_002": lambda truth: np.where(truth == 4, 1, truth).astype("uint8"),  # enhancing tumour missed
    "Toy_003": speckled,  # enhancing tumour invented
    "Toy_004": np.zeros_like,
    "Toy_006": speckled,
    "Toy_010": lambda truth: np.roll(truth, 1, axis=0),  # rightly no enhancing tumour
}


def test_every_metric_on_fixed_predictions(phantoms):
    maps = {}
    for case, spoil in SPOILERS.items():
        truth = load(phantoms / case / f"{case}_seg.nii.gz")
        maps[case] = (spoil(truth), truth)
        save(Path(f"predicted/{case}.nii.gz"), maps[case][0])
        save(Path(f"truth/{case}.nii.gz"), truth)
    scores = gliobench.score("predicted", "truth").cases
    assert scores == json.loads(PINNED.read_text())
    for case, pair in maps.items():
        assert scores[case] == pytest.approx(reference_scores(*pair), abs=1e-12)


@pytest.mark.parametrize("model", [pytest.param("scenet", marks=pytest.mark.slow), "deepglioseg"])
def test_a_short_run_passes_the_floor(phantoms, model):
    assert gliobench.run(model, "toy", data=phantoms, settings=SHORT).result.mean_dice >= DICE_FLOOR


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_every_model_learns_the_toy_task(phantoms, model):
    assert gliobench.run(model, "toy", data=phantoms).result.mean_dice >= 0.7


def test_an_untrained_network_fails_the_floor(phantoms, monkeypatch):
    real = Learner.step
    monkeypatch.setattr(Learner, "step", lambda learner, samples, learning_rate: real(learner, samples, 0.0))
    assert gliobench.run("scenet", "toy", data=phantoms, settings={"train.steps": 1}).result.mean_dice < DICE_FLOOR / 2
