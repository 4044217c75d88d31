"""Each step of the 2023 lesion-wise rule, by hand, and all of them against a simple reference implementation."""

import numpy as np
import pytest
import surface_distance
from scipy import ndimage

import gliobench

METRICS = ("dice", "hd95", "tp", "fp", "fn")


def cubes(*specs):
    """Enhancing tumour in cubes, each given by its corner and side."""
    volume = np.zeros((40, 40, 40), np.uint8)
    for *corner, side in specs:
        volume[*(slice(start, start + side) for start in corner)] = 4
    return volume


def lesion_scores(prediction, truth, spacing=(1, 1, 1)):
    row = gliobench.score_arrays(prediction, truth, protocol="brats2023", spacing_mm=spacing)
    return [row[f"lesion_{metric}_et"] for metric in METRICS]


A = (0, 0, 0, 4)  # 64 voxels, in the array's corner


@pytest.mark.parametrize(
    ("prediction", "truth", "expected"),
    [
        pytest.param([], [], [1, 0, 0, 0, 0], id="nothing on either side"),
        pytest.param([A], [A], [1, 0, 1, 0, 0], id="a perfect match"),
        pytest.param([A], [A, (20, 20, 20, 4)], [1 / 2, 187, 1, 0, 1], id="a missed lesion scores 0 and 374"),
        pytest.param([A, (30, 30, 30, 1)], [A], [1 / 2, 187, 1, 1, 0], id="one voxel is a false positive"),
        pytest.param([(30, 30, 30, 1), (31, 31, 31, 1)], [], [0, 374, 0, 1, 0], id="corners join components"),
        pytest.param([(30, 30, 30, 1), (32, 30, 30, 1)], [], [0, 374, 0, 2, 0], id="predictions are not dilated"),
        pytest.param([A], [A, (20, 20, 20, 3)], [1, 0, 1, 0, 0], id="a small lesion is left out"),
        pytest.param([A, (20, 20, 20, 9)], [A, (20, 20, 20, 3)], [1, 0, 1, 0, 0], id="and so is what touches it"),
        pytest.param([], [A, (10, 0, 0, 4)], [0, 374, 0, 0, 1], id="six voxels apart is one lesion"),
        pytest.param([], [A, (11, 0, 0, 4)], [0, 374, 0, 0, 2], id="seven apart is two"),
        # One stray voxel has under 5 % of the area, so it does not move HD95.
        pytest.param([A, (6, 0, 0, 1)], [A], [128 / 129, 0, 1, 0, 0], id="the footprint reaches three voxels"),
        pytest.param([A, (7, 0, 0, 1)], [A], [1 / 2, 187, 1, 1, 0], id="and no further"),
        pytest.param([A, (6, 6, 6, 1)], [A], [1 / 2, 187, 1, 1, 0], id="nor three along all axes at once"),
    ],
)
def test_by_hand(prediction, truth, expected):
    assert lesion_scores(cubes(*prediction), cubes(*truth)) == pytest.approx(expected)


def test_one_component_serves_two_lesions_and_is_taken_whole():
    prediction = np.zeros((40, 40, 40), np.uint8)
    prediction[:24, :4, :4] = 4
    # The far end, 20 mm from each lesion, has under 5 % of the area; with the ring before it, more.
    assert lesion_scores(prediction, cubes(A, (20, 0, 0, 4))) == pytest.approx([2 * 64 / (64 + 384), 19, 2, 0, 0])


def test_the_threshold_is_fifty_cubic_millimetres_inclusive():
    truth = np.zeros((20, 20, 20), np.uint8)
    truth[:5, :5, :2] = 4
    assert lesion_scores(0 * truth, truth) == [1, 0, 0, 0, 0]
    assert lesion_scores(0 * truth, truth, (1, 1, 1.1)) == [0, 374, 0, 0, 1]


def reference_lesion_scores(prediction, truth, spacing):
    everywhere = np.ones((3, 3, 3))
    footprints, count = ndimage.label(
        ndimage.binary_dilation(truth, ndimage.generate_binary_structure(3, 2), 3), everywhere
    )
    components, component_count = ndimage.label(prediction, everywhere)
    rows, matched = [], set()
    for index in range(1, count + 1):
        lesion, touching = truth & (footprints == index), set(components[footprints == index]) - {0}
        matched |= touching
        match = np.isin(components, list(touching))
        if lesion.sum() * np.prod(spacing) <= 50:
            continue
        hd95 = 374
        if touching:
            hd95 = surface_distance.compute_robust_hausdorff(
                surface_distance.compute_surface_distances(lesion, match, spacing), 95
            )
        rows.append((2 * (lesion & match).sum() / (lesion.sum() + match.sum()), hd95, bool(touching)))
    false_positives = component_count - len(matched)
    dice, hd95, found = np.sum([(0, 374 * false_positives, 0), *rows], axis=0)
    total = len(rows) + false_positives
    return [dice / total, hd95 / total, found, false_positives, len(rows) - found] if total else [1, 0, 0, 0, 0]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("seed", range(25))
def test_random_lesions(seed):
    rng = np.random.default_rng(seed)
    spacing = (1, 1, 1) if seed % 2 else (0.9, 1.1, 2.3)
    field, other = ndimage.gaussian_filter(rng.normal(size=(2, 44, 40, 36)), (0, 2.5, 2.5, 2.5))
    truth = field > np.quantile(field, 0.985)
    prediction = (field + other > np.quantile(field + other, 0.97)) | (rng.random(field.shape) < 3e-4)
    assert lesion_scores(4 * prediction, 4 * truth, spacing) == pytest.approx(
        reference_lesion_scores(prediction, truth, spacing)
    )
