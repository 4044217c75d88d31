"""The procedures of 2024 to 2026: by hand, against a plain reference, and against the organisers' scores."""

import itertools
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from scipy import ndimage
from scipy.optimize import linear_sum_assignment

import gliobench
from gliobench.config.protocols import PROTOCOLS
from gliobench.scoring.lesions import Lesions
from gliobench.scoring.masks import LabelMap, PackedMaps
from gliobench.scoring.one_to_one import heaviest_matching
from gliobench.scoring.table import metric_of
from tests.scoring.later_pairs import FOLDERS, assert_as_expected, folders_of
from tests.scoring.plain import GLI, grouped, plain_scores
from tests.support import load, needs_real_data

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # surface-distance's use of scipy
NETC, SNFH, ET, RC = 1, 2, 3, 4
LESION_METRICS = ("lesion_dice", "lesion_hd95", "lesion_tp", "lesion_fp", "lesion_fn")


def boxes(*specs, shape=(48, 48, 48)):
    """Each box is a label, a corner and its sides."""
    volume = np.zeros(shape, np.uint8)
    for label, corner, sides in specs:
        volume[*map(slice, corner, np.add(corner, sides))] = label
    return volume


def scored(prediction, truth, protocol, region, metrics=LESION_METRICS, spacing=(1, 1, 1)):
    row = gliobench.score_arrays(prediction, truth, protocol=protocol, spacing_mm=spacing)
    return [row[f"{metric}_{region}"] for metric in metrics]


def lesion_counts(labels, region, protocol="brats2024"):
    """How many lesions a map has as a prediction, and as the truth."""
    (as_prediction,) = scored(labels, 0 * labels, protocol, region, ["lesion_fp"])
    (as_truth,) = scored(0 * labels, labels, protocol, region, ["lesion_fn"])
    return as_prediction, as_truth


@pytest.mark.parametrize(
    ("protocol", "region", "label", "dilations", "threshold", "penalty"),
    [
        ("brats2024", "wt", SNFH, 3, 20, 337),
        ("brats2024", "tc", ET, 3, 20, 337),
        ("brats2024", "et", ET, 3, 10, 337),
        ("brats2024", "netc", NETC, 5, 20, 337),
        ("brats2024", "snfh", SNFH, 3, 20, 337),
        ("brats2025", "rc", RC, 5, 20, 337),
        ("brats2024-africa", "et", ET, 3, 50, 374),
        ("brats2025-peds", "cc", 3, 5, 10, 374),
    ],
)
def test_each_regions_dilation_threshold_and_penalty(protocol, region, label, dilations, threshold, penalty):
    for gap, count in ((2 * dilations, 1), (2 * dilations + 1, 2)):
        two_cubes = boxes((label, (0, 0, 0), 4), (label, (4 + gap, 0, 0), 4))
        assert lesion_counts(two_cubes, region, protocol) == (count, count)
    rod = boxes((label, (0, 0, 0), (1, 1, threshold)), shape=(3, 3, 60))
    assert lesion_counts(rod, region, protocol) == (0, 0)
    rod[0, 0, threshold] = label
    assert lesion_counts(rod, region, protocol) == (1, 1)
    assert scored(rod, 0 * rod, protocol, region, ["lesion_dice", "lesion_hd95", "hd95"]) == [0, penalty, penalty]


def test_predictions_are_measured_in_voxels_and_the_truth_in_cubic_millimetres():
    eight_voxels, many_voxels = boxes((ET, (5, 5, 5), 2)), boxes((ET, (5, 5, 5), 4))
    nothing, coarse, fine = boxes(), (2, 2, 2), (0.5, 0.5, 0.5)
    assert scored(eight_voxels, eight_voxels, "brats2024", "et", spacing=coarse) == [0, 337, 0, 0, 1]
    assert scored(nothing, many_voxels, "brats2024", "et", spacing=fine) == [1, 0, 0, 0, 0]
    assert scored(many_voxels, nothing, "brats2024", "et", spacing=fine) == [0, 337, 0, 1, 0]


def test_whole_volume_scores_keep_the_small_predictions():
    truth = boxes((ET, (0, 0, 0), 4))
    prediction = truth + boxes((ET, (30, 30, 30), 2))
    metrics = ["lesion_dice", "dice", "sensitivity", "precision"]
    assert scored(prediction, truth, "brats2024", "et", metrics) == pytest.approx([1, 128 / 136, 1, 64 / 72])


def test_lesions_that_touch_one_companion_merge_unless_it_was_deleted():
    ends = (ET, (0, 0, 0), 4), (ET, (24, 0, 0), 4)
    assert lesion_counts(boxes(*ends), "et") == (2, 2)
    assert lesion_counts(boxes(*ends, (RC, (4, 0, 0), (20, 2, 1))), "et") == (1, 1)
    assert lesion_counts(boxes(*ends, (RC, (5, 0, 0), (19, 2, 1))), "et") == (2, 2)
    assert lesion_counts(boxes(*ends, (RC, (4, 0, 0), (20, 1, 1))), "et") == (2, 1)
    assert lesion_counts(boxes(*ends, (NETC, (4, 0, 0), (20, 3, 1))), "et", "brats2024-africa") == (1, 1)


def test_merging_is_not_transitive_so_a_flip_changes_the_score():
    # Along i: a long lesion, a cavity, a longer lesion, a cavity, a short lesion. The middle one joins the first.
    lengths = {0: (ET, 4), 4: (RC, 12), 16: (ET, 12), 28: (RC, 12), 40: (ET, 2)}
    truth = boxes(*((label, (start, 0, 0), (length, 3, 3)) for start, (label, length) in lengths.items()))
    prediction = truth * (np.arange(48) < 40)[:, None, None]
    counts = ["lesion_tp", "lesion_fn"]
    assert scored(prediction, truth, "brats2024", "et", counts) == [1, 1]
    assert scored(prediction[::-1], truth[::-1], "brats2024", "et", counts) == [2, 0]


@pytest.mark.parametrize(("margin", "found_and_missed"), [(0, [1, 1]), (6, [2, 0])])
def test_companions_are_numbered_by_their_footprints_clipped_at_the_volumes_edge(margin, found_and_missed):
    # The second cavity along j starts one voxel earlier in i. At the edge both footprints start at i = 0.
    cavities = (RC, (2, 4, 0), (3, 12, 3)), (RC, (1, 28, 0), (4, 12, 3))
    lesions = [(ET, (2, start, 0), (3, length, 3)) for start, length in ((0, 4), (16, 12), (40, 2))]
    pair = boxes(*cavities, *lesions[:2]), boxes(*cavities, *lesions)
    prediction, truth = (np.pad(labels, ((margin, 0), (0, 0), (0, 0))) for labels in pair)
    assert scored(prediction, truth, "brats2024", "et", ["lesion_tp", "lesion_fn"]) == found_and_missed


@pytest.mark.parametrize("seed", range(10))
def test_lesions_are_numbered_as_scipy_numbers_their_footprints(seed):
    protocol = PROTOCOLS["brats2024"]
    for shape in itertools.permutations((5, 30, 90)):
        labels = (np.random.default_rng(seed).random(shape) < 2e-3).astype(np.uint8)
        label_map = LabelMap(labels.T, protocol.labels, "a map")
        maps = PackedMaps(label_map, label_map, np.ones(3), protocol, ("wt",))
        lesions = Lesions.of(maps.masks("wt")[0], dilations=3)
        ours = np.unique(lesions.scan_order[lesions.numbers], return_inverse=True)[1] + 1
        theirs = grouped(labels, GLI["wt"], is_prediction=False)
        np.testing.assert_array_equal(ours, theirs[*maps.file_indices(lesions.mask.runs.starts)])


def test_nsd_by_hand():
    # Of 4 predicted voxels, 2 are on the truth and 3 within 1 mm. Of 8 true ones, 2 and 3.
    prediction, truth = (boxes((ET, (0, 0, start), (1, 1, length))) for start, length in ((6, 4), (0, 8)))
    on, near = (2 / 4 + 2 / 8) / 2, (3 / 4 + 3 / 8) / 2
    for spacing, expected in (((1, 1, 1 + 3e-8), [on, near]), ((1, 1, 1.5), [on, on]), ((3, 3, 0.5), [near, 0.75])):
        assert scored(prediction, truth, "brats2025", "et", ["nsd05", "nsd1"], spacing) == pytest.approx(expected)
    assert scored(prediction, truth, "brats2025", "rc", ["nsd1", "lesion_nsd1"]) == [1, 1]
    # 2026 ignores the spacing. The distances are 0, 0, 1, 2 and 0, 0, 1 to 6, and rank 10.45 of 0..11 is 5.45.
    assert scored(prediction, truth, "brats2026-goat", "et", ["nsd05", "hd95"], (3, 3, 0.5)) == pytest.approx(
        [on, 5.45]
    )


@pytest.mark.parametrize(
    ("predicted", "true", "expected"),
    [
        pytest.param([], [], [None, None, None, None, 0, 0, 0], id="both empty is blank"),
        pytest.param([(0, 4)], [], [0, 373, 0, 0, 0, 1, 0], id="one empty"),
        pytest.param([(0, 4)], [(4, 4)], [0, 373, 0, 0, 0, 1, 1], id="side by side is no match"),
        pytest.param([(0, 9)], [(0, 4), (5, 4)], [16 / 17, 0.2, 17 / 18, 2 / 3, 1, 0, 1], id="one match at most"),
    ],
)
def test_2026_by_hand(predicted, true, expected):
    pair = (boxes(*((ET, (0, 0, start), (1, 1, length)) for start, length in rods)) for rods in (predicted, true))
    metrics = ["dice", "hd95", "nsd05", "lesion_f1", "lesion_tp", "lesion_fp", "lesion_fn"]
    assert scored(*pair, "brats2026-goat", "et", metrics) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("predicted", "true", "matches"),
    [
        pytest.param([(0, 4), (5, 10)], [(0, 10), (11, 4)], 2, id="two pairs of 0.57 beat one of 0.5"),
        pytest.param([(0, 3), (4, 10)], [(0, 11), (12, 3)], 2, id="0.43 and 0.31 beat the best single pair, 0.67"),
        pytest.param([(0, 1), (2, 20)], [(0, 20), (21, 1)], 1, id="one pair of 0.9 beats two of 0.1"),
    ],
)
def test_2026_takes_the_cheapest_assignment(predicted, true, matches):
    pair = (boxes(*((ET, (0, 0, start), (1, 1, length)) for start, length in rods)) for rods in (predicted, true))
    assert scored(*pair, "brats2026-goat", "et", ["lesion_tp"]) == [matches]


@pytest.mark.parametrize("seed", range(5))
def test_the_matching_is_as_heavy_as_scipys(seed):
    rng = np.random.default_rng(seed)
    for _ in range(60):
        shape = rng.integers(1, 25, 2)
        weights = rng.random(shape).round(rng.choice([1, 9])) * (rng.random(shape) < rng.random() ** 2)
        rows, columns = weights.nonzero()
        matching = heaviest_matching(rows + 1, columns + 1, weights[rows, columns])
        assert len(set(matching.values())) == len(matching)
        total = sum(weights[row - 1, column - 1] for row, column in matching.items())
        assert total == pytest.approx(weights[linear_sum_assignment(weights, maximize=True)].sum())


def random_pair(rng, highest_label):
    """Chains of boxes, so that lesions touch several companions and the volume's edge, and a prediction like them."""
    shape = rng.permutation([rng.integers(3, 30), 44, 56])
    specs = []
    for _ in range(rng.integers(1, 7)):
        corner = rng.integers(-8, shape).clip(0)
        for _ in range(rng.integers(1, 8)):
            sides, axis = rng.integers(1, 5, 3), rng.choice(3, p=shape / shape.sum())
            sides[axis] = rng.integers(1, 16)
            specs.append((rng.integers(1, highest_label + 1), corner, sides))
            corner = (corner + sides * (np.arange(3) == axis) + rng.choice([-1, 0, 0, 0, 1], 3)).clip(0) % shape
    moved = [(label, (corner + rng.choice([0, 0, 0, 1, -4], 3)).clip(0), sides) for label, corner, sides in specs]
    prediction = boxes(*(spec for spec in moved if rng.random() < 0.8), shape=shape)
    prediction[*rng.integers(0, shape, (12, 3)).T] = rng.integers(1, highest_label + 1, 12)
    flips = tuple(np.flatnonzero(rng.random(3) < 0.5))
    return np.flip(prediction, flips), np.flip(boxes(*specs, shape=shape), flips)


def assert_as_plain(protocol, seed):
    rng = np.random.default_rng([seed, *protocol.encode()])
    pair = random_pair(rng, 3 if FOLDERS[protocol] == "africa" else 4)
    spacing = tuple(rng.choice([0.45, 0.5, 1, 1.3, 2.9], 3)) if seed % 2 else (1, 1, 1)
    ours, expected = (
        gliobench.score_arrays(*pair, protocol=protocol, spacing_mm=spacing),
        plain_scores(*pair, protocol, spacing),
    )
    assert {column: ours[column] for column in expected} == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("protocol", FOLDERS)
def test_random_maps_score_as_the_plain_reference_does(protocol, seed):
    assert_as_plain(protocol, seed)


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["brats2024", "brats2025-africa", "brats2025-peds", "brats2026-peds"])
def test_many_more_random_maps(protocol):
    for seed in range(4, 100):
        assert_as_plain(protocol, seed)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_protocol_knows_its_metrics(protocol):
    row = gliobench.score_arrays(boxes(), boxes(), protocol=protocol)
    assert set(map(metric_of, row)) == PROTOCOLS[protocol].metrics >= set(PROTOCOLS[protocol].ranked_metrics)


def test_large_label_values_and_six_regions():
    prediction, truth = random_pair(np.random.default_rng(0), 4)
    values, labels = np.array([0, 255, 17, 100, 3]), "necrosis=255,oedema=17,enhancing=100,cavity=3"
    renumbered = gliobench.score_arrays(values[prediction], values[truth], protocol="brats2025", labels=labels)
    assert renumbered == gliobench.score_arrays(prediction, truth, protocol="brats2025")


@pytest.mark.parametrize("protocol", ["brats2025", "brats2026-goat"])
def test_tens_of_thousands_of_speckles_take_little_memory(protocol):
    rng = np.random.default_rng(0)
    truth = (ET * (rng.random((100, 100, 100)) < 0.03)).astype(np.uint8)
    prediction = truth * (rng.random(truth.shape) < 0.8)
    assert ndimage.label(prediction, np.ones((3, 3, 3)))[1] > 15_000
    tracemalloc.start()
    try:
        found, false = scored(prediction, truth, protocol, "et", ["lesion_tp", "lesion_fp"])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 150e6  # a table of all pairs of lesions would take over 2 GB
    if protocol == "brats2025":
        assert (found, false) == (1, 0)
    else:  # each predicted lesion lies within one true lesion
        assert found == len(np.unique(ndimage.label(truth, np.ones((3, 3, 3)))[0][prediction > 0]))


def test_no_protocol_imports_scipy():
    program = (
        "import sys, gliobench\n"
        "from gliobench.config.protocols import PROTOCOLS\n"
        "for name in PROTOCOLS: gliobench.score_arrays([[[2, 1]]], [[[2, 2]]], protocol=name)\n"
        "print([name for name in ('scipy.ndimage', 'scipy.optimize', 'scipy.sparse') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


@needs_real_data
@pytest.mark.parametrize("protocol", FOLDERS)
def test_real_pairs_score_as_the_organisers_code_does(protocol):
    assert_as_expected(gliobench.score(*folders_of(protocol), protocol=protocol).cases, protocol)


@needs_real_data
@pytest.mark.slow
@pytest.mark.parametrize("protocol", FOLDERS)
def test_the_plain_reference_scores_as_the_organisers_code_does_and_whole_volumes_as_we_do(protocol):
    predictions, truth = folders_of(protocol)
    plain = {
        file.name.removesuffix(".nii.gz"): plain_scores(load(predictions / file.name), load(file), protocol)
        for file in truth.iterdir()
    }
    assert_as_expected(plain, protocol)
    for case, ours in gliobench.score(predictions, truth, protocol=protocol).cases.items():
        assert {column: ours[column] for column in plain[case]} == pytest.approx(plain[case], abs=1e-9)
