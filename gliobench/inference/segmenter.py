"""From a prepared case to its tissues, by one network or an ensemble."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gliobench.config.arrays import Array
from gliobench.config.labels import Convention
from gliobench.config.recipe import Post, Recipe
from gliobench.data.boxes import Box, Window
from gliobench.data.cache import Prepared
from gliobench.data.label_maps import encode_label_map
from gliobench.data.resampling import to_own_grid
from gliobench.inference.normalisation import normalise
from gliobench.inference.postprocessing import postprocess
from gliobench.inference.sliding_window import covering
from gliobench.io.files import write_atomically
from gliobench.models.building import contract_of, head_of
from gliobench.models.heads import HEADS, Head
from gliobench.runtime import distributed
from gliobench.runtime.allocator import with_memory_reused
from gliobench.runtime.device import Hardware, memory_advice
from gliobench.runtime.progress import track
from gliobench.runtime.workers import map_ahead


class Scans:
    """A case's voxels, read once for all the networks that see them through the same window."""

    def __init__(self, case: Prepared) -> None:
        self.case, self.through = case, cache(case.scans)


@dataclass(frozen=True)
class Predictor:
    """A network on its hardware, and the recipe to run it by."""

    network: nn.Module
    recipe: Recipe
    hardware: Hardware

    def raw(self, source: Scans) -> tuple[Window, Tensor]:
        """What the network looks at, as the cache holds it."""
        window = Window.spanning(source.case.summary.field(self.recipe.infer.field), self.recipe.data.stride)
        return window, torch.from_numpy(source.through(window))

    def probabilities(self, source: Scans) -> Tensor:
        """(1, C, D, H, W) over the brain's box, on the working grid. There is no tumour outside it."""
        data, infer, summary = self.recipe.data, self.recipe.infer, source.case.summary
        window, raw = self.raw(source)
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


def segment(members: Iterable[Predictor], case: Prepared) -> Array:
    """The tissues of `case`, on the working grid. The first member's recipe sets threshold and post-processing."""
    return _decide(members, Scans(case)).tissues()


def write_predictions(
    members: Iterable[Predictor], wanted: Sequence[tuple[Prepared, Path]], convention: Convention
) -> None:
    """Write each case's label map to its path. A team shares the cases.

    While the network is at work on one case, a thread reads the next and another finishes and writes the last.
    """
    rounds = [
        wanted[start : start + distributed.world_size()] for start in range(0, len(wanted), distributed.world_size())
    ]
    first = next(iter(members))

    def read(cases: Sequence[tuple[Prepared, Path]]) -> list[Scans]:
        own = [Scans(case) for case, _ in distributed.shard(cases)]
        for scans in own:
            first.raw(scans)
        return own

    def write(done: tuple[Sequence[tuple[Prepared, Path]], list[_Decided]]) -> None:
        paths, own = [path for _, path in done[0]], [each.encoded(convention) for each in done[1]]
        contents = [content for part in distributed.all_gather(own) for content in part]
        distributed.on_rank_zero(lambda: list(map(write_atomically, paths, contents)))

    ahead = track(
        zip(with_memory_reused(rounds), map_ahead(read, rounds, jobs=1), strict=True), "Predicting", len(rounds)
    )
    for _ in map_ahead(write, ((cases, [_decide(members, each) for each in own]) for cases, own in ahead), jobs=1):
        pass


class _Decided(NamedTuple):
    case: Prepared
    inside: Array
    """The tissues in the brain's box, before post-processing."""
    post: Post

    def tissues(self) -> Array:
        tissues = np.zeros(self.case.summary.shape, np.uint8)
        tissues[self.case.summary.brain.slices] = self.inside
        postprocess(tissues, self.post)
        return tissues

    def encoded(self, convention: Convention) -> bytes:
        geometry = self.case.summary.geometry
        return encode_label_map(to_own_grid(self.tissues(), geometry), geometry, convention)


@torch.no_grad()
def _decide(members: Iterable[Predictor], scans: Scans) -> _Decided:
    sums: dict[Head, Tensor] = {}
    recipes = []
    for member in members:
        head, vote = head_of(member.network), member.probabilities(scans)
        sums[head] = sums[head].add_(vote) if head in sums else vote
        recipes.append(member.recipe)
    if len(sums) > 1:  # the two kinds of head meet in the nested regions
        sums = {HEADS["regions"]: reduce(torch.add, (head.as_regions(total) for head, total in sums.items()))}
    ((head, total),) = sums.items()
    inside = head.decide(total.div_(len(recipes)), recipes[0].infer.threshold)[0].cpu().numpy()
    return _Decided(scans.case, inside, recipes[0].post)
