import csv
from pathlib import Path

import numpy as np
import pytest
import surface_distance
from scipy import ndimage
from surface_distance.lookup_tables import create_table_neighbour_code_to_surface_area

import gliobench
from gliobench import InputError
from gliobench.scoring import distances
from gliobench.scoring.surfaces import block_areas, sparse_nonzero
from tests.support import BRATS_REGIONS, REAL, needs_real_data, reference_scores


def scores(prediction, truth, spacing=(1, 1, 1), protocol="brats2021", **options):
    return gliobench.score_arrays(prediction, truth, spacing_mm=spacing, protocol=protocol, **options)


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
        ("brats2020", 0, 4, [0, 373.128664136, 0, 1, None]),
        ("brats2023", 0, 0, [1, 0, 1, 1, None]),
        ("brats2023", 0, 4, [0, 374, 0, 1, None]),
        ("brats2023", 4, 0, [0, 374, 0, 1 - 1 / 8_928_000, 0]),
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


@pytest.fixture(params=range(60))
def random_pair(request, monkeypatch):
    """Masks that reach the array's edge, from speckle to blobs to one voxel, half of them on uneven grids."""
    seed = request.param
    monkeypatch.setattr(distances, "_FEW_POINTS", 1 if seed % 4 else 10**9)  # with the bounds, and without
    rng = np.random.default_rng(seed)
    shape = rng.integers(2, 36, 3)
    spacing = tuple(rng.choice([0.5, 1, 1.3, 5], 3)) if seed % 2 else (1, 1, 1)
    truth = random_map(rng, shape)
    prediction = random_map(rng, shape) if seed % 3 else np.roll(truth, 1, axis=seed % 2)
    if seed % 7 == 0:
        prediction = np.zeros_like(truth)
        prediction[0, -1, 1] = 4
    return prediction, truth, spacing


def test_random_maps_score_as_medpy_does(random_pair):
    assert scores(*random_pair) == pytest.approx(reference_scores(*random_pair), abs=1e-9)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("tolerance", [1, 2.2])
def test_random_maps_score_as_surface_distance_does(random_pair, tolerance):
    prediction, truth, spacing = random_pair
    ours = scores(*random_pair, protocol="brats2023", nsd=tolerance)
    for name, values in BRATS_REGIONS.items():
        predicted, true = np.isin(prediction, values), np.isin(truth, values)
        expected = (374, 0) if predicted.any() or true.any() else (0, 1)
        if predicted.any() and true.any():
            found = surface_distance.compute_surface_distances(true, predicted, spacing)
            expected = (
                surface_distance.compute_robust_hausdorff(found, 95),
                surface_distance.compute_surface_dice_at_tolerance(found, tolerance),
            )
        assert (ours[f"hd95_{name}"], ours[f"nsd_{name}"]) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("protocol", ["brats2021", "brats2023"])
def test_opposite_faces_of_the_box_are_never_neighbours(axis, protocol):
    prediction, truth = np.zeros((2, 20, 20, 20), np.uint8)
    prediction[0], truth[-1] = 4, 4
    row = scores(*(np.moveaxis(labels, 0, axis) for labels in (prediction, truth)), protocol=protocol, nsd=12)
    assert (row["hd95_et"], row["nsd_et"]) == (19, 0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("seed", range(30))
def test_a_percentile_that_falls_between_two_distances_goes_the_way_of_surface_distance(seed):
    """Lone voxels have eight equal elements each, so with a multiple of five, 95 % of the area is a whole number."""
    rng = np.random.default_rng(seed)
    prediction, truth = np.zeros((2, 16, 16, 16), np.uint8)
    prediction[0, 0, 0] = 4
    truth[::2, ::2, ::2].flat[rng.choice(8**3, 5 * rng.integers(1, 9), replace=False)] = 4
    spacing = (0.5, 1, 1.25) if seed % 2 else (1, 1, 1)
    found = surface_distance.compute_surface_distances(truth > 0, prediction > 0, spacing)
    expected = surface_distance.compute_robust_hausdorff(found, 95)
    assert scores(prediction, truth, spacing, "brats2023")["hd95_et"] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("prediction", "options", "message"),
    [
        (np.zeros((1, 4, 4, 4)), {}, "not one channel for each of wt, tc, et"),
        (np.full((4, 4, 4), 0.5), {}, "probabilities"),
        (np.full((4, 4, 4), 3), {}, "pred_labels="),
        (np.zeros((4, 4, 4)), {"spacing": (1, 0, 1)}, "three positive lengths"),
        (np.zeros((4, 4, 4)), {"nsd": -1}, "tolerance"),
    ],
)
def test_arrays_that_cannot_be_scored(prediction, options, message):
    with pytest.raises(InputError, match=message):
        scores(prediction, np.zeros((4, 4, 4), int), **options)


@needs_real_data
@pytest.mark.parametrize("protocol", ["brats2021", "brats2023"])
@pytest.mark.parametrize(("name", "labels"), [("clean", None), ("weak", None), ("noisy", "brats2023")])
def test_real_pairs_score_as_expected(name, labels, protocol):
    pairs = REAL / "pairs" / name
    gliobench.score(pairs / "predictions", pairs / "truth", pred_labels=labels, protocol=protocol, csv="s.csv")

    def rows(path):
        table = [row for row in csv.DictReader(path.read_text().splitlines()) if row.pop("set", name) == name]
        for row in table:
            row.pop("patient", None)
            assert row.pop("protocol", protocol) == protocol
        return {row.pop("case"): {key: float(value) if value else None for key, value in row.items()} for row in table}

    ours, expected = rows(Path("s.csv")), rows(REAL / f"pairs/expected-{protocol}.csv")
    assert ours.keys() == expected.keys()
    for case, row in expected.items():
        assert [column for column in ours[case] if column in row] == list(row)
        assert {column: ours[case][column] for column in row} == pytest.approx(row, abs=1e-6)


@pytest.mark.parametrize("spacing", [(1.0, 1.0, 1.0), (0.47, 0.9, 5.5)])
def test_the_area_of_every_block_is_that_of_surface_distance(spacing):
    np.testing.assert_array_equal(block_areas(spacing), create_table_neighbour_code_to_surface_area(spacing))


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.uint16])
def test_sparse_nonzero_is_flatnonzero(dtype):
    rng = np.random.default_rng(0)
    for length in range(70):
        flat = (rng.choice([1, 128, 256], length) * (rng.random(length) < 0.2)).astype(dtype)
        np.testing.assert_array_equal(sparse_nonzero(flat), np.flatnonzero(flat))
