"""From a prepared case to its tissues, by one network or an ensemble."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gliobench import team
from gliobench.boxes import Array, Box, Window
from gliobench.data.augmentation import normalise
from gliobench.data.cache import Prepared
from gliobench.data.labelmaps import encode_label_map
from gliobench.data.resampling import to_own_grid
from gliobench.files import write_whole
from gliobench.hardware import Hardware, memory_advice
from gliobench.inference.postprocessing import postprocess
from gliobench.inference.tiling import covering
from gliobench.labels import Convention
from gliobench.models.building import contract_of, head_of
from gliobench.models.heads import HEADS, Head
from gliobench.parallel import map_ahead
from gliobench.progress import track
from gliobench.recipe import Recipe


@dataclass(frozen=True)
class Predictor:
    """A network on its hardware, and the recipe to run it by."""

    network: nn.Module
    recipe: Recipe
    hardware: Hardware

    def probabilities(self, case: Prepared) -> Tensor:
        """(1, C, D, H, W) over the brain's box, on the working grid. There is no tumour outside it."""
        data, infer, summary = self.recipe.data, self.recipe.infer, case.summary
        window = Window.spanning(summary.field(infer.field), data.stride)
        raw = torch.from_numpy(case.scans(window))
        scaling = torch.tensor(summary.scalings[data.normalise], dtype=torch.float32)
        scans = normalise(self.hardware.send(raw), self.hardware.send(scaling))

        self.network.eval()
        torch.backends.cudnn.benchmark = infer.tiled  # one pass has a new shape for every case
        with memory_advice("Set infer.tiled=true, with a smaller data.patch if need be."):
            probabilities = covering(self.forward, contract_of(self.network), data.patch, infer)(scans)
        if data.stride > 1:
            size = [(count - 1) * data.stride + 1 for count in window.shape]
            probabilities = F.interpolate(probabilities, size, mode="trilinear", align_corners=True)
        depth, height, width = Box(*np.subtract(summary.brain, window.start).tolist()).slices
        return probabilities[..., depth, height, width]

    def forward(self, scans: Tensor) -> Tensor:
        with self.hardware.autocast():
            logits = self.network(scans.contiguous(memory_format=torch.channels_last_3d))
        return head_of(self.network).probabilities(logits.contiguous().float())


@torch.no_grad()
def segment(members: Iterable[Predictor], case: Prepared) -> Array:
    """The tissues of `case`, on the working grid. The first member's recipe sets threshold and post-processing."""
    sums: dict[Head, Tensor] = {}
    recipes = []
    for member in members:
        head, vote = head_of(member.network), member.probabilities(case)
        sums[head] = sums[head].add_(vote) if head in sums else vote
        recipes.append(member.recipe)
    if len(sums) > 1:  # the two kinds of head meet in the nested regions
        sums = {HEADS["regions"]: reduce(torch.add, (head.as_regions(total) for head, total in sums.items()))}
    ((head, total),) = sums.items()
    inside = head.decide(total.div_(len(recipes)), recipes[0].infer.threshold)[0].cpu().numpy()
    postprocess(inside, recipes[0].post)
    tissues = np.zeros(case.summary.shape, np.uint8)
    tissues[case.summary.brain.slices] = inside
    return tissues


def write_predictions(
    members: Iterable[Predictor], wanted: Sequence[tuple[Prepared, Path]], convention: Convention
) -> None:
    """Write each case's label map to its path, while the network is at work on the next. A team shares the cases."""
    rounds = [wanted[start : start + team.size()] for start in range(0, len(wanted), team.size())]

    def write(done: tuple[Sequence[tuple[Prepared, Path]], list[tuple[Prepared, Array]]]) -> None:
        paths, own = [path for _, path in done[0]], [_encoded(*each, convention) for each in done[1]]
        contents = [content for part in team.gather(own) for content in part]
        team.by_lead(lambda: list(map(write_whole, paths, contents)))

    segmented = (
        (cases, [(case, segment(members, case)) for case, _ in team.share(cases)])
        for cases in track(rounds, "Predicting", len(rounds))
    )
    for _ in map_ahead(write, segmented, jobs=1):
        pass


def _encoded(case: Prepared, tissues: Array, convention: Convention) -> bytes:
    geometry = case.summary.geometry
    return encode_label_map(to_own_grid(tissues, geometry), geometry, convention)
