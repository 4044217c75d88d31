"""From a prepared case to its tissues, by one network or an ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from gliobench.boxes import Array, Window
from gliobench.data.augmentation import normalise
from gliobench.data.cache import Prepared
from gliobench.data.labelmaps import write_label_map
from gliobench.hardware import Hardware
from gliobench.inference.postprocessing import postprocess
from gliobench.inference.tiling import mirrored, one_pass, tiled
from gliobench.labels import Convention
from gliobench.models.contract import Network
from gliobench.models.heads import HEADS
from gliobench.parallel import map_ahead
from gliobench.progress import track
from gliobench.recipe import Recipe


@dataclass(frozen=True)
class Predictor:
    """A network on its hardware, and the recipe that it was trained with."""

    network: Network
    recipe: Recipe
    hardware: Hardware

    def probabilities(self, case: Prepared) -> Tensor:
        """(1, C, D, H, W) over the brain's box, at the scan's resolution."""
        data, infer, brain = self.recipe.data, self.recipe.infer, case.summary.brain
        # With a stride, the last sample lies on or past the box's last voxel: nothing is extrapolated.
        samples = tuple(-(-(side - 1) // data.stride) + 1 for side in brain.shape)
        raw = torch.from_numpy(case.scans(Window(brain.start, samples, data.stride)))
        scaling = torch.tensor(case.summary.scalings[data.normalise], dtype=torch.float32)
        scans = normalise(self.hardware.send(raw), self.hardware.send(scaling))

        self.network.eval()
        torch.backends.cudnn.benchmark = infer.tiled  # one pass has a new shape for every case
        forward = mirrored(self._forward) if infer.flips else self._forward
        if infer.tiled:
            probabilities = tiled(forward, scans, data.patch, infer.overlap)
        else:
            probabilities = one_pass(forward, scans, self.network.contract.side_multiple)
        if data.stride > 1:
            size = [(count - 1) * data.stride + 1 for count in samples]
            probabilities = F.interpolate(probabilities, size, mode="trilinear", align_corners=True)
        depth, height, width = brain.shape
        return probabilities[..., :depth, :height, :width]

    def _forward(self, scans: Tensor) -> Tensor:
        with self.hardware.autocast():
            logits = self.network(scans.contiguous(memory_format=torch.channels_last_3d))
        return self.network.contract.head.probabilities(logits.contiguous().float())


@torch.no_grad()
def segment(members: Sequence[Predictor], case: Prepared) -> Array:
    """The tissues of `case`, on its own grid. The first member's recipe sets threshold and post-processing."""
    heads = [member.network.contract.head for member in members]
    agree = len(set(heads)) == 1
    votes = (
        member.probabilities(case) if agree else head.as_regions(member.probabilities(case))
        for member, head in zip(members, heads, strict=True)
    )
    mean = reduce(Tensor.add_, votes).div_(len(members))
    recipe, summary = members[0].recipe, case.summary
    inside = (heads[0] if agree else HEADS["regions"]).decide(mean, recipe.infer.threshold)[0].cpu().numpy()
    postprocess(inside, recipe.post)
    tissues = np.zeros(summary.shape, np.uint8)
    tissues[summary.brain.slices] = inside
    return summary.geometry.from_brats_axes(tissues)


def prediction_path(folder: Path, case: str) -> Path:
    return folder / f"{case}.nii.gz"


def write_predictions(
    members: Sequence[Predictor], cases: Sequence[Prepared], convention: Convention, folder: Path
) -> None:
    """Write a label map for each case, while the network is at work on the next."""

    def write(done: tuple[Prepared, Array]) -> None:
        case, tissues = done
        write_label_map(prediction_path(folder, case.case.id), tissues, case.summary.geometry, convention)

    segmented = ((case, segment(members, case)) for case in track(cases, "Predicting", len(cases)))
    for _ in map_ahead(write, segmented, jobs=1):
        pass
