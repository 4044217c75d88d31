"""The lesion counts of BraTS 2026, which matches connected components one to one."""

import heapq
import math
from collections import defaultdict

from gliobench.config.arrays import Array
from gliobench.config.protocols import OneToOne
from gliobench.scoring.lesions import Lesions, shared_voxels
from gliobench.scoring.masks import Mask
from gliobench.scoring.table import CaseScores


def detection_scores(predicted_mask: Mask, true_mask: Mask, rule: OneToOne) -> CaseScores:
    predicted, true = Lesions.of(predicted_mask), Lesions.of(true_mask)
    true_numbers, predicted_numbers, voxels = shared_voxels(true, predicted)
    dice = 2 * voxels / (true.sizes[true_numbers] + predicted.sizes[predicted_numbers])
    allowed = dice >= rule.least_dice
    # A match costs 1 - Dice, and any other pair 1 + `least_dice`. So the cheapest assignment is the matching that
    # saves most, and the pairs that do not overlap, which are nearly all, need never be listed.
    tp = len(heaviest_matching(true_numbers[allowed], predicted_numbers[allowed], dice[allowed] + rule.least_dice))
    lesions = predicted.count + true.count
    return {
        "lesion_f1": 2 * tp / lesions if lesions else None,
        "lesion_tp": tp,
        "lesion_fp": predicted.count - tp,
        "lesion_fn": true.count - tp,
    }


def heaviest_matching(rows: Array, columns: Array, weights: Array) -> dict[int, int]:
    """The column of each matched row, in the maximum-weight matching of a sparse bipartite graph numbered from 1.

    This is the Hungarian method by shortest augmenting paths. Column `-row` stands for leaving that row unmatched.
    """
    costs = dict[int, dict[int, float]]()
    # With the heaviest first, later rows seldom displace earlier ones, so the paths stay short.
    order = (-weights).argsort(kind="stable")
    for row, column, weight in zip(*(values[order].tolist() for values in (rows, columns, weights)), strict=True):
        costs.setdefault(row, {-row: 0.0})[column] = -weight

    column_of, row_of, prices = dict[int, int](), dict[int, int](), defaultdict[int, float](float)
    for new_row in costs:
        # Dijkstra's search for the nearest free column. Of equally near ones, a free one is taken first.
        settled, came_from, best = dict[int, float](), dict[int, int](), dict[int, float]()
        queue = list[tuple[float, bool, int]]()
        row, offset = new_row, 0.0
        while True:
            for column, cost in costs[row].items():
                distance = offset + cost + prices[column]
                if column not in settled and distance < best.get(column, math.inf):
                    best[column], came_from[column] = distance, row
                    heapq.heappush(queue, (distance, column in row_of, column))
            distance, is_taken, column = heapq.heappop(queue)
            while column in settled:
                distance, is_taken, column = heapq.heappop(queue)
            if not is_taken:
                break
            settled[column], row = distance, row_of[column]
            offset = distance - costs[row][column] - prices[column]

        for passed, passed_distance in settled.items():
            prices[passed] += distance - passed_distance
        # Back along the path, each row takes the column that it led to and gives up its own. The new row has none.
        while column:
            row = row_of[column] = came_from[column]
            column_of[row], column = column, column_of.get(row, 0)
    return {row: column for row, column in column_of.items() if column > 0}
