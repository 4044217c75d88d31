"""A val case as the network saw it once, kept on disk and scored under any threshold and post-processing."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch

from gliobench.config.arrays import Array
from gliobench.config.labels import LabelScheme
from gliobench.config.recipe import Post
from gliobench.data.boxes import Box
from gliobench.data.cache import CachedCase
from gliobench.data.label_maps import tumour_of
from gliobench.data.resampling import to_own_grid
from gliobench.inference.postprocessing import postprocess
from gliobench.inference.segmenter import Predictor, Scans
from gliobench.io.nifti import aligned, read_volume
from gliobench.models.building import head_of
from gliobench.scoring.metrics import LabelMap, Rules, score_case
from gliobench.scoring.table import CaseScores, metric_of


class Candidate(NamedTuple):
    threshold: float
    post: Post


@dataclass(frozen=True)
class ValCase:
    case: CachedCase
    file: Path
    thresholds: Sequence[float]
    truth_box: Box
    _scored: dict[bytes, CaseScores] = field(default_factory=dict)
    """By a digest of the label map. Most candidates leave most cases as another one does."""

    @classmethod
    @torch.no_grad()
    def predicted(cls, predictor: Predictor, case: CachedCase, thresholds: Sequence[float], file: Path) -> Self:
        """Run the network, and save the tissue under each threshold of every voxel that is tumour under any."""
        head, probabilities = head_of(predictor.network), predictor.probabilities(Scans(case))
        in_tumour = head.decide(probabilities, min(thresholds))[0].cpu().numpy() != 0
        if predictor.recipe.post.brain_only:
            in_tumour &= case.brain_mask()
        places = np.array(np.nonzero(in_tumour))
        of_tumour = probabilities[:, :, *torch.from_numpy(places).to(probabilities.device)]
        tissues = torch.cat([head.decide(of_tumour, threshold) for threshold in thresholds]).cpu().numpy()

        assert case.case.label is not None
        reference = read_volume(case.case.label)
        truth_box, truth = tumour_of(aligned(reference, case.summary.geometry, "its scans", False), reference.source)
        in_volume = places + np.array(case.summary.brain.start)[:, None]
        np.savez(file, places=in_volume.astype(np.int16), tissues=tissues, truth=truth)
        return cls(case, file, thresholds, truth_box)

    def scores(self, candidates: Iterable[Candidate], scheme: LabelScheme, rules: Rules) -> list[CaseScores]:
        """As `run` would score the case under each candidate. `scheme` is that of the reference map."""
        with np.load(self.file) as stored:
            places, by_threshold, truth = stored["places"], stored["tissues"], stored["truth"]
        shape, voxels = _without_gaps(places)
        rows = []
        for threshold, post in candidates:
            compact = np.zeros(shape, np.uint8)
            compact.ravel()[voxels] = by_threshold[self.thresholds.index(threshold)]
            postprocess(compact, post)
            tissues = compact.ravel()[voxels]
            if (key := hashlib.sha256(tissues.data).digest()) not in self._scored:
                self._scored[key] = self._score(places, tissues, truth, scheme, rules)
            rows.append(self._scored[key])
        return rows

    def _score(self, places: Array, tissues: Array, truth: Array, scheme: LabelScheme, rules: Rules) -> CaseScores:
        summary = self.case.summary
        predicted = np.zeros(summary.shape, np.uint8)
        predicted[*places] = np.array(scheme.values, np.uint8)[tissues]
        predicted = to_own_grid(predicted, summary.geometry)
        true = np.zeros(predicted.shape, np.uint8)
        true[self.truth_box.slices] = truth
        prediction, reference = (LabelMap(voxels, scheme, self.case.case.id) for voxels in (predicted, true))
        scores = score_case(prediction, reference, summary.geometry.spacing_mm, rules).scores
        metrics = {"dice", *rules.protocol.ranked_metrics}
        return {column: score for column, score in scores.items() if metric_of(column) in metrics}


def _without_gaps(places: Array) -> tuple[list[int], Array]:
    """A smaller volume in which the same voxels touch, and the flat indices of `places` in it.

    Each stretch of empty planes becomes one plane, so that a speck far from the tumour costs next to nothing.
    """
    shape, moved = [], []
    for positions in places:
        is_occupied = np.bincount(positions, minlength=1) > 0
        is_kept = is_occupied | np.roll(is_occupied, -1)
        shape.append(max(1, int(is_kept.sum())))
        moved.append((is_kept.cumsum() - 1)[positions])
    return shape, np.asarray(np.ravel_multi_index(moved, shape))
