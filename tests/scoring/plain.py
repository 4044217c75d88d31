"""The scoring procedures of 2024 to 2026 as docs/scoring.md words them, slowly, sharing no code with gliobench.

Maps have the file's axes, (i, j, k).
"""

from typing import NamedTuple

import numpy as np
import surface_distance
from scipy import ndimage
from scipy.optimize import linear_sum_assignment

NEIGHBOURS_6, NEIGHBOURS_18, NEIGHBOURS_26 = (ndimage.generate_binary_structure(3, rank) for rank in (1, 2, 3))


class Region(NamedTuple):
    values: tuple[int, ...]
    dilations: int
    threshold: int
    companions: tuple[str, ...] = ()


GLI = {
    "wt": Region((1, 2, 3), 3, 20),
    "tc": Region((1, 3), 3, 20),
    "et": Region((3,), 3, 10, ("netc", "rc")),
    "netc": Region((1,), 5, 20, ("et", "rc")),
    "snfh": Region((2,), 3, 20, ("et", "rc", "netc")),
    "rc": Region((4,), 5, 20, ("et", "netc")),
}
SSA = {
    "wt": Region((1, 2, 3), 3, 50),
    "tc": Region((1, 3), 3, 50),
    "et": Region((3,), 3, 50, ("netc",)),
    "netc": Region((1,), 3, 50),
}
PED = {
    name: Region(values, 5, 10)
    for name, values in {"wt": (1, 2, 3, 4), "tc": (1, 2, 3), "et": (1,), "netc": (2,), "cc": (3,), "ed": (4,)}.items()
}
# By the end of a protocol's name: its regions, those that it scores, and its penalty in 2024 and 2025.
TRACKS = {
    "": (GLI, list(GLI), 337),
    "africa": (SSA, ["wt", "tc", "et"], 374),
    "goat": (SSA, ["wt", "tc", "et"], None),
    "peds": (PED, list(PED), 374),
}


def plain_scores(prediction, truth, protocol, spacing=(1, 1, 1)):
    edition, _, track = protocol.partition("-")
    regions, scored, penalty = TRACKS[track]
    tolerances = {"nsd05": 0.5, "nsd1": 1.0} if edition == "brats2025" else {}
    if edition != "brats2026":
        predicted_lesions, true_lesions = merged(prediction, regions, True), merged(truth, regions, False)

    def measure(predicted, true):
        if not (predicted.any() and true.any()):
            missed = float(predicted.any() or true.any())
            return {"dice": 1 - missed, "hd95": penalty * missed} | dict.fromkeys(tolerances, 1 - missed)
        distances = surface_distance.compute_surface_distances(true, predicted, spacing)
        scores = {"dice": dice(predicted, true), "hd95": surface_distance.compute_robust_hausdorff(distances, 95)}
        both_ways = voxel_distances(predicted, true, spacing) if tolerances else []
        return scores | {name: nsd(both_ways, tolerance, 1e-8) for name, tolerance in tolerances.items()}

    row = {}
    for name in scored:
        predicted, true = np.isin(prediction, regions[name].values), np.isin(truth, regions[name].values)
        if edition == "brats2026":
            scores = scores_of_2026(predicted, true)
        else:
            by_lesion = lesion_wise(predicted_lesions[name], true_lesions[name], regions[name], spacing, measure)
            scores = measure(predicted, true) | {f"lesion_{metric}": score for metric, score in by_lesion.items()}
        row |= {f"{metric}_{name}": score for metric, score in scores.items()}
    return row


def dilate(mask, times):
    return ndimage.binary_dilation(mask, NEIGHBOURS_18, times)


def numbers_in(lesions):
    return np.unique(lesions[lesions > 0]).tolist()


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def grouped(labels, region, is_prediction):
    mask = np.isin(labels, region.values)
    lesions = ndimage.label(dilate(mask, region.dilations), NEIGHBOURS_26)[0] * mask
    if is_prediction:
        lesions[np.bincount(lesions.ravel())[lesions] <= region.threshold] = 0
    return lesions


def merged(labels, regions, is_prediction):
    unmerged = {name: grouped(labels, region, is_prediction) for name, region in regions.items()}
    lesions = {name: numbers.copy() for name, numbers in unmerged.items()}
    for name, region in regions.items():
        for companion in region.companions:
            before, first_to_touch = lesions[name].copy(), {}
            for number in numbers_in(before):
                if touched := numbers_in(unmerged[companion][dilate(before == number, 1)]):
                    lesions[name][before == number] = first_to_touch.setdefault(min(touched), number)
    return lesions


def lesion_wise(predicted, true, region, spacing, measure):
    rows, matched, found = [], set(), []
    nothing = np.zeros(true.shape, bool)
    for number in numbers_in(true):
        lesion = true == number
        match = numbers_in(predicted[dilate(lesion, region.dilations)])
        matched.update(match)
        if lesion.sum() * np.prod(spacing) > region.threshold:
            rows.append(measure(np.isin(predicted, match), lesion))
            found.append(bool(match))
    false_positives = set(numbers_in(predicted)) - matched
    rows += [measure(predicted == number, nothing) for number in false_positives]
    rows = rows or [measure(nothing, nothing)]
    means = {metric: np.mean([row[metric] for row in rows]) for metric in rows[0]}
    return means | {"tp": sum(found), "fp": len(false_positives), "fn": len(found) - sum(found)}


def voxel_distances(first, second, spacing):
    """From each surface voxel of one mask to the other's surface, in both directions."""
    one, other = (mask & ~ndimage.binary_erosion(mask, NEIGHBOURS_6) for mask in (first, second))
    return [ndimage.distance_transform_edt(~to, spacing)[start] for start, to in ((one, other), (other, one))]


def nsd(both_ways, tolerance, epsilon):
    return sum(np.mean(distances <= tolerance) for distances in both_ways) / (2 + epsilon)


def scores_of_2026(predicted, true):
    (rows, row_count), (columns, column_count) = (ndimage.label(mask, NEIGHBOURS_26) for mask in (true, predicted))
    shared = np.zeros((row_count + 1, column_count + 1))
    np.add.at(shared, (rows.ravel(), columns.ravel()), 1)
    pair_dice = 2 * shared[1:, 1:] / (shared.sum(1)[1:, None] + shared.sum(0)[1:])
    chosen = linear_sum_assignment(np.where(pair_dice < 1e-6, 1 + 1e-6, 1 - pair_dice))
    tp = int((pair_dice[chosen] >= 1e-6).sum())
    fp, fn = column_count - tp, row_count - tp
    counts = {"lesion_tp": tp, "lesion_fp": fp, "lesion_fn": fn}
    if not (tp or fp or fn):
        return counts | dict.fromkeys(("dice", "hd95", "nsd05", "lesion_f1"))
    if not tp:
        return counts | {"dice": 0, "hd95": 373, "nsd05": 0, "lesion_f1": 0}
    both_ways = voxel_distances(predicted, true, (1, 1, 1))
    return counts | {
        "dice": dice(predicted, true),
        "hd95": np.percentile(np.concatenate(both_ways), 95),
        "nsd05": nsd(both_ways, 0.5, 0),
        "lesion_f1": 2 * tp / (2 * tp + fp + fn),
    }
