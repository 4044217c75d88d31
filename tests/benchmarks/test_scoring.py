"""Dice and HD95 of three regions, from the files to the numbers, on one core.

The peers define HD95 differently, so only their Dice is held to the expected values.
"""

import csv
from functools import partial
from pathlib import Path

import deflate
import numpy as np
import pytest
import surface_distance
import torch
from monai.metrics import compute_dice, compute_hausdorff_distance

import gliobench
from tests.support import REAL, load, needs_real_data, run_command

pytestmark = needs_real_data
REGIONS = ("wt", "tc", "et")


def region_masks(path):
    labels = load(path)
    return [labels > 0, (labels > 0) & (labels != 2), labels > 2]


def with_surface_distance(prediction, truth):
    distances = surface_distance.compute_surface_distances(truth, prediction, (1, 1, 1))
    return surface_distance.compute_dice_coefficient(truth, prediction), surface_distance.compute_robust_hausdorff(
        distances, 95
    )


def with_monai(prediction, truth):
    pair = [torch.from_numpy(mask)[None, None] for mask in (prediction, truth)]
    return compute_dice(*pair).item(), compute_hausdorff_distance(*pair, include_background=True, percentile=95).item()


def by_peer(measure):
    def score(folder):
        dice = []
        for pair in zip(sorted((folder / "predictions").iterdir()), sorted((folder / "truth").iterdir()), strict=True):
            for prediction, truth in zip(*map(region_masks, pair), strict=True):
                found = prediction.any(), truth.any()
                dice.append(measure(prediction, truth)[0] if all(found) else float(not any(found)))
        return dice

    return score


def by_gliobench(folder, protocol="brats2021"):
    labels = "brats2023" if folder.name == "noisy" else None
    scores = gliobench.score(folder / "predictions", folder / "truth", pred_labels=labels, protocol=protocol, jobs=1)
    return [row[f"dice_{region}"] for row in scores.cases.values() for region in REGIONS]


CONTENDERS = {
    "surface-distance": by_peer(with_surface_distance),
    "monai": by_peer(with_monai),
    "gliobench": by_gliobench,
    "gliobench, all of the 2023 protocol": partial(by_gliobench, protocol="brats2023"),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.usefixtures("one_core")
@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("pairs", ["clean", "weak", "noisy"])
def test_scoring(race, pairs, contender):
    table = csv.DictReader((REAL / "pairs/expected-brats2021.csv").read_text().splitlines())
    rows = [row for row in table if row["set"] == pairs]
    work, rounds = partial(CONTENDERS[contender], REAL / "pairs" / pairs), 5 if "gliobench" in contender else 2
    dice = race(f"Scoring a case of {pairs}, on one core", contender, work, len(rows), rounds=rounds)
    np.testing.assert_allclose(dice, [float(row[f"dice_{region}"]) for row in rows for region in REGIONS], atol=1e-6)


@pytest.mark.usefixtures("one_core")
@pytest.mark.parametrize("pairs", ["clean", "weak", "noisy"])
def test_floor(race, pairs):
    packed = [path.read_bytes() for path in (REAL / "pairs" / pairs).glob("*/*.gz")]
    group = f"Scoring a case of {pairs}, on one core"
    assert all(
        race(
            group,
            "floor: unpacking",
            lambda: [len(deflate.gzip_decompress(content)) for content in packed],
            len(packed) / 2,
        )
    )


@pytest.mark.parametrize("jobs", [1, None])
def test_the_command_on_hundreds(race, jobs):
    for side in ("predictions", "truth"):
        Path(side).mkdir()
        for index, file in enumerate(sorted((REAL / "pairs/clean" / side).iterdir()) * 50):
            Path(side, f"case{index}.nii.gz").symlink_to(file)
    printed = race(
        "Scoring a case among 800, by the command",
        f"gliobench, {'one core' if jobs else 'all cores'}",
        lambda: run_command("score", "predictions", "truth", *(["--jobs=1"] if jobs else [])),
        800,
        rounds=2,
    )
    assert f"Mean Dice {np.mean(by_gliobench(REAL / 'pairs/clean')):.4f}" in printed
