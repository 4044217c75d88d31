import csv
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import gliobench
from gliobench.labels import CONVENTIONS
from gliobench.scoring import surfaces
from gliobench.scoring.metrics import LabelMap, compare
from gliobench.scoring.protocols import PROTOCOLS
from tests.support import REAL, needs_real_data, reference_scores


def scores(prediction, truth, spacing=(1, 1, 1), protocol="brats2021"):
    maps = (LabelMap(np.asarray(each, np.uint8), CONVENTIONS["brats"], Path()) for each in (prediction, truth))
    return compare(*maps, np.array(spacing, float), PROTOCOLS[protocol]).scores


def region(row, name):
    return [row[f"{metric}_{name}"] for metric in ("dice", "hd95", "sensitivity", "specificity", "precision")]


def test_a_line_by_hand():
    # Distances: 0, 0, 5 from the prediction and 2, 1, 0, 0 from the truth. Rank 5.7 of 0..6 is 2 + 0.7 * 3.
    row = scores([[[0, 0, 2, 2, 0, 0, 0, 0, 2, 0]]], [[[2, 2, 2, 2, 0, 0, 0, 0, 0, 0]]])
    assert region(row, "wt") == pytest.approx([4 / 7, 4.1, 2 / 4, 5 / 6, 2 / 3])


@pytest.mark.parametrize(
    ("protocol", "predicted", "true", "expected"),
    [
        ("brats2021", 0, 0, [1, 0, 1, 1, None]),
        ("brats2021", 0, 4, [0, 373.128664136, 0, 1, None]),
        ("brats2021", 4, 0, [0, 373.128664136, 0, 1 - 1 / 8_928_000, 0]),
        ("brats2019", 0, 0, [1, None, 1, None, None]),
        ("brats2019", 0, 4, [0, None, 0, None, None]),
        ("brats2019", 4, 0, [0, None, None, None, 0]),
    ],
)
def test_empty_masks_by_hand(protocol, predicted, true, expected):
    prediction, truth = np.zeros((2, 155, 240, 240), np.uint8)
    prediction[9, 9, 9], truth[9, 9, 9] = predicted, true
    assert region(scores(prediction, truth, protocol=protocol), "et") == pytest.approx(expected, abs=1e-9)


def random_map(rng, shape):
    field = ndimage.gaussian_filter(rng.normal(size=shape), rng.choice([0, 1, 3]))
    cuts = np.quantile(field, 1 - np.sort(rng.random(3) ** 3)[::-1] * 0.7)
    return np.array([0, 2, 1, 4])[np.digitize(field, cuts)]


@pytest.mark.parametrize("seed", range(60))
def test_random_maps_score_as_medpy_does(seed, monkeypatch):
    monkeypatch.setattr(surfaces, "_FEW_POINTS", 0 if seed % 4 else 10**9)  # with the bounds, and without
    rng = np.random.default_rng(seed)
    shape = rng.integers(2, 36, 3)
    spacing = tuple(rng.choice([0.5, 1, 1.3, 5], 3)) if seed % 2 else (1, 1, 1)
    truth = random_map(rng, shape)
    prediction = random_map(rng, shape) if seed % 3 else np.roll(truth, 1, axis=seed % 2)
    assert scores(prediction, truth, spacing) == pytest.approx(reference_scores(prediction, truth, spacing), abs=1e-9)


@needs_real_data
@pytest.mark.parametrize(("name", "labels"), [("clean", None), ("weak", None), ("noisy", "brats2023")])
def test_real_pairs_score_as_expected(name, labels):
    gliobench.score(
        REAL / "pairs" / name / "predictions", REAL / "pairs" / name / "truth", pred_labels=labels, csv="s.csv"
    )

    def rows(path):
        table = [row for row in csv.DictReader(path.read_text().splitlines()) if row.pop("set", name) == name]
        return {row.pop("case"): {key: float(value) if value else None for key, value in row.items()} for row in table}

    ours, expected = rows(Path("s.csv")), rows(REAL / "pairs/expected-brats2021.csv")
    assert ours.keys() == expected.keys()
    for case, row in expected.items():
        assert list(ours[case]) == list(row)
        assert ours[case] == pytest.approx(row, abs=1e-6)
