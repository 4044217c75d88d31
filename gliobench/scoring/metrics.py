"""Every score of one case: Dice, the 95th-percentile Hausdorff distance (HD95) and the rest."""

import math
from dataclasses import dataclass

import numpy as np

from gliobench.config.arrays import Array
from gliobench.config.protocols import LesionWise, OneToOne, Protocol
from gliobench.errors import InputError
from gliobench.scoring.lesion_wise import LesionFinder, lesion_wise_scores
from gliobench.scoring.masks import LabelMap, PackedMaps
from gliobench.scoring.one_to_one import detection_scores
from gliobench.scoring.surface_scores import SurfaceScores
from gliobench.scoring.surfaces import surface_dice
from gliobench.scoring.table import METRIC_TITLES, CaseScores

__all__ = ["Confusion", "LabelMap", "Rules", "ScoredCase", "dice", "score_case"]

Confusion = dict[tuple[int, int], int]
"""Voxel counts by predicted value and true value, for each pair that occurs other than (0, 0)."""


@dataclass(frozen=True)
class Rules:
    protocol: Protocol
    regions: tuple[str, ...]
    nsd_mm: float | None = None
    """The tolerance of the area-weighted surface Dice, which no edition has; None to leave it out."""

    def __post_init__(self) -> None:
        if self.nsd_mm is not None and not 0 <= self.nsd_mm < math.inf:
            raise InputError(f"--nsd is a tolerance in millimetres, 0 or more, not {self.nsd_mm}.")


@dataclass(frozen=True)
class ScoredCase:
    scores: CaseScores
    penalised: list[str]
    """The columns that hold a penalty."""
    confusion: Confusion

    @property
    def values(self) -> tuple[set[int], set[int]]:
        """The labels other than 0 in the prediction, and in the truth."""
        return {value for value, _ in self.confusion if value}, {value for _, value in self.confusion if value}


def score_case(prediction: LabelMap, truth: LabelMap, spacing_mm: Array, rules: Rules) -> ScoredCase:
    """Score two maps of one shape."""
    case = _Case(prediction, truth, spacing_mm, rules)
    scores, penalised = CaseScores(), list[str]()
    for region in rules.regions:
        row, penalties = case.score_region(region)
        scores |= {f"{metric}_{region}": value for metric, value in row.items()}
        penalised += [f"{metric}_{region}" for metric in penalties]
    counts = case.maps.confusion
    confusion = {(p, t): int(counts[p, t]) for p, t in np.argwhere(counts).tolist() if p or t}
    return ScoredCase(scores, penalised, confusion)


def dice(tp: int, fp: int, fn: int) -> float:
    return 2 * tp / (2 * tp + fp + fn) if tp or fp or fn else 1.0


class _Case:
    def __init__(self, prediction: LabelMap, truth: LabelMap, spacing_mm: Array, rules: Rules) -> None:
        self.protocol, self.nsd_mm = rules.protocol, rules.nsd_mm
        penalty, lesions = self.protocol.penalty, self.protocol.lesions
        self.penalty_mm = math.hypot(*(truth.shape * spacing_mm)) if penalty == "diagonal" else penalty
        regions = lesions.with_companions(rules.regions) if isinstance(lesions, LesionWise) else rules.regions
        self.maps = PackedMaps(prediction, truth, spacing_mm, self.protocol, regions)
        self.lesion_finder = LesionFinder(self.maps, lesions) if isinstance(lesions, LesionWise) else None

    def score_region(self, region: str) -> tuple[CaseScores, list[str]]:
        """The scores of a region, and which of them hold a penalty."""
        protocol, has_penalty = self.protocol, self.penalty_mm is not None
        predicted, true = self.maps.masks(region)
        tp, fp, fn, tn = self.maps.voxel_counts(predicted, true)
        both_present, both_empty = bool(tp + fp and tp + fn), not (tp or fp or fn)
        surface_scores = SurfaceScores(protocol, self.penalty_mm)

        by_lesion, is_measured = CaseScores(), both_present
        if finder := self.lesion_finder:
            lesions = finder.lesions(region, predicted, true)
            by_lesion = lesion_wise_scores(*lesions, finder.procedure.rule_for(region), surface_scores)
        elif isinstance(protocol.lesions, OneToOne):
            by_lesion = detection_scores(predicted, true, protocol.lesions)
            is_measured = bool(by_lesion["lesion_tp"])

        row: CaseScores
        if is_measured:
            row = {"dice": dice(tp, fp, fn), **surface_scores.between(predicted, true)}
        else:
            row = surface_scores.perfect if both_empty else surface_scores.missed
        row["sensitivity"] = tp / (tp + fn) if tp + fn else 1.0 if both_empty else 0.0 if has_penalty else None
        if self.nsd_mm is not None:
            surfaces = predicted.element_surface, true.element_surface
            row["nsd"] = surface_dice(*surfaces, self.nsd_mm) if both_present else float(both_empty)
        if both_empty and not protocol.scores_absent_regions:
            row = dict.fromkeys(row)
        row["specificity"] = tn / (tn + fp) if tn + fp and protocol.specificity else None
        row["precision"] = tp / (tp + fp) if tp + fp else None
        row |= by_lesion

        penalised = ["hd95"] if has_penalty and not (is_measured or both_empty) else []
        if "lesion_hd95" in row and (row["lesion_fp"] or row["lesion_fn"]):
            penalised.append("lesion_hd95")
        return {metric: row[metric] for metric in METRIC_TITLES if metric in row}, penalised
