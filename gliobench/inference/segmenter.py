"""Segmenting a prepared case with one network or an ensemble."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gliobench.config.arrays import Array
from gliobench.config.labels import MODALITIES, LabelScheme
from gliobench.config.recipe import Post, Recipe
from gliobench.data.boxes import Box, Window
from gliobench.data.cache import CachedCase
from gliobench.data.label_maps import encode_label_map
from gliobench.data.resampling import to_own_grid
from gliobench.inference.normalisation import normalise
from gliobench.inference.postprocessing import postprocess
from gliobench.inference.sliding_window import volume_inference
from gliobench.io.files import write_atomically
from gliobench.models.building import contract_of, head_of
from gliobench.models.heads import Head, RegionHead
from gliobench.runtime import distributed
from gliobench.runtime.allocator import with_memory_reused
from gliobench.runtime.device import Hardware, memory_advice
from gliobench.runtime.progress import track
from gliobench.runtime.workers import map_ahead


class Scans:
    """A case's voxels, read once for all the networks that see them through the same window."""

    def __init__(self, case: CachedCase) -> None:
        self.case, self.read = case, cache(case.scans)


@dataclass(frozen=True)
class Predictor:
    """A network on its hardware, and the recipe to run it by."""

    network: nn.Module
    recipe: Recipe
    hardware: Hardware

    def raw(self, source: Scans) -> tuple[Window, Tensor]:
        """The window that the network sees, and its voxels before normalisation."""
        window = Window.spanning(source.case.summary.field(self.recipe.infer.field), self.recipe.data.stride)
        return window, torch.from_numpy(source.read(window))

    def probabilities(self, source: Scans) -> Tensor:
        """(1, C, D, H, W) over the brain's box, on the working grid. There is no tumour outside it."""
        data, infer, summary = self.recipe.data, self.recipe.infer, source.case.summary
        window, raw = self.raw(source)
        scaling = torch.tensor(summary.scalings[data.normalise], dtype=torch.float32)
        scans = normalise(self.hardware.send(raw), self.hardware.send(scaling), kind=data.normalise)
        for channel, modality in enumerate(MODALITIES):
            if modality not in infer.modalities:
                scans[:, channel] = 0
        self.network.eval()
        torch.backends.cudnn.benchmark = infer.tiled  # without a sliding window, each case has a new shape
        with memory_advice("Set infer.tiled=true to use a sliding window, with a smaller data.patch if need be."):
            probabilities = volume_inference(self.forward, contract_of(self.network), data.patch, infer)(scans)
        if data.stride > 1:
            size = [(count - 1) * data.stride + 1 for count in window.shape]
            probabilities = F.interpolate(probabilities, size, mode="trilinear", align_corners=True)
        depth, height, width = Box(*np.subtract(summary.brain, window.start).tolist()).slices
        return probabilities[..., depth, height, width]

    def forward(self, scans: Tensor) -> Tensor:
        with self.hardware.autocast():
            logits = self.network(scans.contiguous(memory_format=torch.channels_last_3d))
        return head_of(self.network).probabilities(logits.contiguous().float())


def segment(members: Iterable[Predictor], case: CachedCase) -> Array:
    """The tissues of `case`, on the working grid. The first member's recipe sets threshold and post-processing."""
    return _predict(members, Scans(case)).tissues()


def write_predictions(
    members: Iterable[Predictor], targets: Sequence[tuple[CachedCase, Path]], scheme: LabelScheme
) -> None:
    """Write each case's label map to its path. Under torchrun, the cases are divided among the ranks.

    While the network runs on one case, one thread reads the next, and another post-processes and writes the previous.
    """
    world_size = distributed.world_size()
    rounds = [targets[start : start + world_size] for start in range(0, len(targets), world_size)]
    shards = [[case for case, _ in distributed.shard(cases)] for cases in rounds]

    def write(done: tuple[Sequence[tuple[CachedCase, Path]], list[Prediction]]) -> None:
        cases, predictions = done
        paths = [path for _, path in cases]
        encoded = [prediction.encoded(scheme) for prediction in predictions]
        contents = [content for shard in distributed.all_gather(encoded) for content in shard]
        distributed.on_rank_zero(lambda: list(map(write_atomically, paths, contents)))

    for _ in map_ahead(write, zip(rounds, _predict_rounds(members, shards), strict=True), jobs=1):
        pass


def predictions(
    members: Iterable[Predictor], cases: Sequence[CachedCase], with_probabilities: bool = False
) -> Iterator["Prediction"]:
    """The prediction for each case in turn. A thread reads the next case meanwhile."""
    return (prediction for (prediction,) in _predict_rounds(members, [[case] for case in cases], with_probabilities))


def _predict_rounds(
    members: Iterable[Predictor], rounds: list[list[CachedCase]], with_probabilities: bool = False
) -> Iterator[list["Prediction"]]:
    first = next(iter(members))

    def read(cases: list[CachedCase]) -> list[Scans]:
        sources = [Scans(case) for case in cases]
        for scans in sources:
            first.raw(scans)  # reads the voxels now, and keeps them in `scans`
        return sources

    prefetched = zip(with_memory_reused(rounds), map_ahead(read, rounds, jobs=1), strict=True)
    for _, sources in track(prefetched, "Predicting", len(rounds)):
        yield [_predict(members, scans, with_probabilities) for scans in sources]


class Prediction(NamedTuple):
    case: CachedCase
    brain_tissues: Array
    """The tissues in the brain's box, before post-processing."""
    post: Post
    brain_probabilities: dict[str, Array]
    """Each region's probabilities in the brain's box, if they were asked for."""

    def tissues(self) -> Array:
        """On the working grid."""
        tissues = self._in_volume(self.brain_tissues)
        postprocess(tissues, self.post)
        return tissues

    def probabilities(self, region: str) -> Array:
        """On the scan's own grid. Of the post-processing, only `post.brain_only` applies."""
        geometry = self.case.summary.geometry
        own_shape = [geometry.shape[::-1][axis] for axis in geometry.brats_order]
        working = torch.from_numpy(self._in_volume(self.brain_probabilities[region]))
        resampled = F.interpolate(working[None, None], own_shape, mode="trilinear")[0, 0].clamp_(0, 1)
        return geometry.from_brats_axes(resampled.numpy())

    def _in_volume(self, in_box: Array) -> Array:
        volume = np.zeros(self.case.summary.shape, in_box.dtype)
        volume[self.case.summary.brain.slices] = in_box * self.case.brain_mask() if self.post.brain_only else in_box
        return volume

    def encoded(self, scheme: LabelScheme) -> bytes:
        geometry = self.case.summary.geometry
        return encode_label_map(to_own_grid(self.tissues(), geometry), geometry, scheme)


@torch.no_grad()
def _predict(members: Iterable[Predictor], scans: Scans, with_probabilities: bool = False) -> Prediction:
    sums: dict[Head, Tensor] = {}
    recipes = []
    for member in members:
        head, probabilities = head_of(member.network), member.probabilities(scans)
        sums[head] = sums[head].add_(probabilities) if head in sums else probabilities
        recipes.append(member.recipe)
    if len(sums) > 1:  # members with different heads are averaged as regions
        regions = RegionHead(head.anatomy)
        sums = {regions: reduce(torch.add, (head.as_regions(total) for head, total in sums.items()))}
    ((head, total),) = sums.items()
    brain_tissues = head.decide(total.div_(len(recipes)), recipes[0].infer.threshold)[0].cpu().numpy()
    by_region = {}
    if with_probabilities:
        by_region = dict(zip(head.anatomy.regions, head.as_regions(total)[0].cpu().numpy(), strict=True))
    return Prediction(scans.case, brain_tissues, recipes[0].post, by_region)
