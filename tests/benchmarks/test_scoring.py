"""Scoring, from the files to the numbers, on one core.

Under 2021's protocol the peers define HD95 differently, so only their Dice is held to the expected values. The
organisers' code of 2024 and 2025 cannot be installed, so the tests' own plain reference is timed in its place.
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
from gliobench.config.labels import ADULT
from gliobench.config.protocols import PROTOCOLS
from gliobench.scoring.metrics import Rules
from gliobench.scoring.pairs import score_pairs
from tests.scoring.later_pairs import assert_as_expected, expected_scores, folders_of
from tests.scoring.plain import TRACKS, plain_scores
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


def later_pairs(protocol):
    predictions, truth = folders_of(protocol)
    return {file.name.removesuffix(".nii.gz"): (predictions / file.name, file) for file in sorted(truth.iterdir())}


def race_under(race, protocol, contender, work, rounds):
    return race(
        f"Scoring a case under {protocol}, on one core", contender, work, len(later_pairs(protocol)), rounds=rounds
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.usefixtures("one_core")
@pytest.mark.parametrize("protocol", ["brats2024", "brats2025"])
def test_the_plain_reference(race, protocol):
    def work():
        return {case: plain_scores(*map(load, pair), protocol) for case, pair in later_pairs(protocol).items()}

    assert_as_expected(race_under(race, protocol, "our tests' plain scipy reference", work, rounds=1), protocol)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.usefixtures("one_core")
@pytest.mark.parametrize("protocol", ["brats2026-peds", "brats2026-goat"])
def test_panoptica(race, protocol):
    """Set up to compute only what the portal returned. It is spared the regions that take a penalty."""
    panoptica = pytest.importorskip("panoptica")
    panoptica.disable_citation_reminder()
    metric = panoptica.Metric
    evaluator = panoptica.Panoptica_Evaluator(
        expected_input=panoptica.InputType.SEMANTIC,
        instance_approximator=panoptica.ConnectedComponentsInstanceApproximator(),
        instance_matcher=panoptica.MaxBipartiteMatching(metric.DSC, 1e-6),
        instance_metrics=[metric.DSC],
        global_metrics=[metric.DSC, metric.HD95, metric.NSD],
    )
    names = {"dice": "global_bin_dsc", "hd95": "global_bin_hd95", "nsd05": "global_bin_nsd"}
    names |= {f"lesion_{count}": count for count in ("tp", "fp", "fn")}
    regions, scored, _ = TRACKS[protocol.partition("-")[2]]

    def score(pair):
        maps, row = [load(path) for path in pair], {}
        for region in scored:
            predicted, true = (np.isin(labels, regions[region].values).astype(np.uint8) for labels in maps)
            if (predicted & true).any():
                (result,) = evaluator.evaluate(predicted, true, result_all=False).values()
                row |= {f"{ours}_{region}": getattr(result, theirs) for ours, theirs in names.items()}
        return row

    def work():
        return {case: score(pair) for case, pair in later_pairs(protocol).items()}

    expected = expected_scores(protocol)
    for case, row in race_under(race, protocol, "panoptica", work, rounds=1).items():
        assert row
        assert row == pytest.approx({column: expected[case][column] for column in row}, abs=1e-6)


@pytest.mark.usefixtures("one_core")
@pytest.mark.parametrize("protocol", ["brats2024", "brats2025", "brats2026-peds", "brats2026-goat"])
def test_later_protocols(race, protocol):
    work = partial(gliobench.score, *folders_of(protocol), protocol=protocol, jobs=1)
    assert_as_expected(race_under(race, protocol, "gliobench", work, rounds=5).cases, protocol)


@pytest.mark.usefixtures("one_core")
@pytest.mark.parametrize("protocol", ["brats2024", "brats2025"])
def test_2023s_three_regions_on_the_same_maps(race, protocol):
    schemes, rules = (PROTOCOLS[protocol].labels,) * 2, Rules(PROTOCOLS["brats2023"], ADULT.regions)
    work = partial(score_pairs, later_pairs(protocol), schemes, rules, jobs=1)
    scored = race_under(race, protocol, "floor: our brats2023, WT, TC and ET only", work, rounds=5)
    later = gliobench.score(*folders_of(protocol), protocol=protocol).cases
    assert {case: files.scored.scores["dice_tc"] for case, files in scored.items()} == {
        case: row["dice_tc"] for case, row in later.items()
    }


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
