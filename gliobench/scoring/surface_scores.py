"""A protocol's scores on the surfaces of two masks or lesions, and what stands in for them when one is empty."""

from gliobench.config.protocols import Protocol
from gliobench.scoring.lesions import LesionUnion
from gliobench.scoring.masks import Mask
from gliobench.scoring.surfaces import area_hd95, pooled_hd95, voxel_surface_dice
from gliobench.scoring.table import CaseScores


class SurfaceScores:
    def __init__(self, protocol: Protocol, penalty_mm: float | None) -> None:
        self.protocol, self.penalty_mm = protocol, penalty_mm
        self._nsd_metrics = protocol.nsd.tolerances if protocol.nsd else {}
        self._of_whole_masks = dict[tuple[Mask, Mask], dict[str, float]]()

    @property
    def perfect(self) -> CaseScores:
        """With Dice, for when both sides are empty."""
        return {"dice": 1.0, "hd95": None if self.penalty_mm is None else 0.0, **dict.fromkeys(self._nsd_metrics, 1.0)}

    @property
    def missed(self) -> CaseScores:
        """With Dice, for when one side has nothing that matches the other."""
        return {"dice": 0.0, "hd95": self.penalty_mm, **dict.fromkeys(self._nsd_metrics, 0.0)}

    def between(self, predicted: Mask | LesionUnion, true: Mask | LesionUnion) -> dict[str, float]:
        if not (isinstance(predicted, Mask) and isinstance(true, Mask)):
            return self._measure(predicted, true)
        # With one lesion on each side, the lesion-wise scores are the whole-volume ones.
        if (predicted, true) not in self._of_whole_masks:
            self._of_whole_masks[predicted, true] = self._measure(predicted, true)
        return self._of_whole_masks[predicted, true]

    def _measure(self, predicted: Mask | LesionUnion, true: Mask | LesionUnion) -> dict[str, float]:
        if self.protocol.hd95 == "pooled":
            scores = {"hd95": pooled_hd95(predicted.voxel_surface, true.voxel_surface)}
        else:
            scores = {"hd95": area_hd95(predicted.element_surface, true.element_surface)}
        if nsd := self.protocol.nsd:
            for metric, tolerance in nsd.tolerances.items():
                scores[metric] = voxel_surface_dice(predicted.voxel_surface, true.voxel_surface, tolerance, nsd.epsilon)
        return scores
