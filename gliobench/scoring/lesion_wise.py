"""The lesion-wise scores of BraTS 2023 to 2025."""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from gliobench.config.protocols import LesionRule, LesionWise
from gliobench.scoring.lesions import Lesions, shared_voxels, within_footprints
from gliobench.scoring.masks import Mask, PackedMaps
from gliobench.scoring.surface_scores import SurfaceScores
from gliobench.scoring.table import CaseScores

_PREDICTED, _TRUE = range(2)


class LesionFinder:
    """Finds the lesions of each region once, because a region may also be the companion of others."""

    def __init__(self, maps: PackedMaps, procedure: LesionWise) -> None:
        self.maps, self.procedure = maps, procedure
        self._unmerged = dict[tuple[str, int], Lesions]()

    def lesions(self, region: str, predicted: Mask, true: Mask) -> tuple[Lesions, Lesions]:
        """The lesions of a region, on the caller's masks, so that their surfaces are freed when the region is done."""
        true_lesions = replace(self._merged(region, _TRUE), mask=true)
        if self.procedure.groups_predictions:
            return replace(self._merged(region, _PREDICTED), mask=predicted), true_lesions
        return Lesions.of(predicted), true_lesions

    def _merged(self, region: str, side: int) -> Lesions:
        lesions = self._grouped(region, side)
        for companion in self.procedure.rule_for(region).merged_by:
            if lesions.count > 1:
                lesions = lesions.merged_by(self._grouped(companion, side))
        return lesions

    def _grouped(self, region: str, side: int) -> Lesions:
        if (region, side) not in self._unmerged:
            rule = self.procedure.rule_for(region)
            lesions = Lesions.of(self.maps.masks(region)[side], rule.dilations)
            self._unmerged[region, side] = lesions.larger_than(rule.threshold) if side == _PREDICTED else lesions
        return self._unmerged[region, side]


def lesion_wise_scores(
    predicted: Lesions, true: Lesions, rule: LesionRule, surface_scores: SurfaceScores
) -> CaseScores:
    contact_lesions, contact_predictions = within_footprints(true, predicted)
    overlapping, _, voxels = shared_voxels(true, predicted)
    overlaps = np.bincount(overlapping, voxels, minlength=true.count + 1)

    kept = np.flatnonzero(true.sizes * math.prod(true.mask.maps.grid.spacing_mm) > rule.threshold)
    found = kept[np.isin(kept, contact_lesions)].tolist()
    missed, false_positives = len(kept) - len(found), predicted.count - len(set(contact_predictions.tolist()))

    totals = {metric: (score or 0.0) * (missed + false_positives) for metric, score in surface_scores.missed.items()}
    # One large prediction may serve many true lesions, and its KD-tree with it.
    predicted_union = lru_cache(maxsize=4)(predicted.union)
    for lesion in found:
        match = contact_predictions[slice(*contact_lesions.searchsorted([lesion, lesion + 1]))]
        totals["dice"] += float(2 * overlaps[lesion] / (true.sizes[lesion] + predicted.sizes[match].sum()))
        for metric, score in surface_scores.between(predicted_union(tuple(match)), true.union([lesion])).items():
            totals[metric] += score

    count = len(kept) + false_positives
    means = {metric: total / count for metric, total in totals.items()} if count else surface_scores.perfect
    scores = {**means, "tp": len(found), "fp": false_positives, "fn": missed}
    return {f"lesion_{metric}": score for metric, score in scores.items()}
