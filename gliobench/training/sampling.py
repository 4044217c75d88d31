"""The CPU's part in making a training sample: every random choice, and reading only the voxels needed.

Sample n depends on the seed and on n alone, so threads, restarts and devices cannot change it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from gliobench.config.arrays import Array
from gliobench.config.labels import MODALITIES, LabelScheme
from gliobench.config.recipe import Normalisation, Recipe
from gliobench.data.boxes import Window
from gliobench.data.cache import CachedCase
from gliobench.runtime import distributed
from gliobench.runtime.device import Hardware
from gliobench.runtime.workers import default_jobs, map_ahead
from gliobench.training import appearance

MAX_LOADER_THREADS = 4


class _Stream(IntEnum):
    """Independent random streams, so that turning one choice on shifts no other. Stored runs rely on the numbers."""

    ORDER = 0
    SAMPLE = 1
    """The patch, and the augmentations from `warp` to `noise` and `drop_modality`."""
    ZOOM = 2
    NOISE_SIGMA = 3
    BLUR = 4
    CONTRAST = 5
    LOW_RESOLUTION = 6
    INVERTED_GAMMA = 7
    GAMMA = 8
    FACTORY = 9


@dataclass(frozen=True)
class Sample:
    """A window of one case, and what the device is to do with it."""

    scans: Tensor
    """(D, H, W, 4), raw."""
    tissues: Tensor
    """(D, H, W) of uint8."""
    scaling: Tensor
    """(4, 4): a `Scaling` for each modality."""
    normalisation: Normalisation
    warp: Tensor | None
    """(3, 3): maps patch coordinates to window coordinates, both from -1 to 1, in (x, y, z) order."""
    flipped_axes: tuple[int, ...]
    """The axes along which the window has already been flipped."""
    intensity: Tensor | None
    """(2, 4): each modality's factor, then its shift."""
    noise_sigma: float
    noise_seed: int
    changes: list[appearance.Change]
    """What is done after the noise, in order."""
    brain_only: bool
    dropped_modality: int | None
    factory_seed: int
    """For the augmentation of `augment.factory`."""


@dataclass(frozen=True)
class Sampler:
    cases: Sequence[CachedCase]
    scheme: LabelScheme
    recipe: Recipe
    seed: int
    hardware: Hardware

    def batches(self, steps: range) -> Iterator[list[Sample]]:
        """The batch of each of `steps`, prefetched by threads."""
        return map_ahead(self.batch, steps, min(MAX_LOADER_THREADS, max(1, default_jobs() // 2)))

    def batch(self, step: int) -> list[Sample]:
        """This rank's shard of the step's batch."""
        size = self.recipe.train.batch
        return [self.sample(index) for index in distributed.shard(range(step * size, (step + 1) * size))]

    def sample(self, index: int) -> Sample:
        epoch, position = divmod(index, len(self.cases))
        order = self._stream(_Stream.ORDER, epoch).permutation(len(self.cases))
        case = self.cases[order[position]]
        rng = self._stream(_Stream.SAMPLE, index)
        data, augment = self.recipe.data, self.recipe.augment

        tumour = case.tumour()
        window = self._choose_patch(rng, case, tumour)
        matrix = self._draw_warp(rng) if rng.random() < augment.warp.p else np.eye(3)
        if zooming := self._chance(_Stream.ZOOM, index, augment.zoom.p):
            matrix = matrix * zooming.uniform(*augment.zoom.field_of_view)
        warp = None
        if not np.array_equal(matrix, np.eye(3)):
            window, warp = _source_window(window, matrix)
        noise_share = self._stream(_Stream.NOISE_SIGMA, index).random() if augment.noise.vary else 1.0

        spread = rng.uniform(-1, 1, (2, len(MODALITIES)))
        intensity = np.array([1 + augment.intensity.scale * spread[0], augment.intensity.shift * spread[1]])
        dropped = int(rng.integers(len(MODALITIES)))
        # Flips cost nothing while the window is being read. The warp is flipped to match.
        flipped_axes = tuple(axis for axis in (-3, -2, -1) if rng.random() < augment.flip.p)
        signs = np.array([-1 if axis in flipped_axes else 1 for axis in (-1, -2, -3)])
        tissues = np.zeros(window.shape, np.uint8)
        into, out_of = window.overlap(case.summary.tumour)
        np.flip(tissues, flipped_axes)[into] = np.array(self.scheme.tissues, np.uint8)[tumour[out_of]]
        return Sample(
            scans=self._staged(case.scans(window, flipped_axes)),
            tissues=self._staged(tissues),
            scaling=self._staged(np.array(case.summary.scalings[data.normalise], np.float32)),
            normalisation=data.normalise,
            warp=None if warp is None else self._staged((signs[:, None] * warp * signs).astype(np.float32)),
            flipped_axes=flipped_axes,
            intensity=self._staged(intensity.astype(np.float32)) if rng.random() < augment.intensity.p else None,
            noise_sigma=noise_share * augment.noise.sigma if rng.random() < augment.noise.p else 0.0,
            dropped_modality=dropped if rng.random() < augment.drop_modality.p else None,
            noise_seed=int(rng.integers(2**63)),
            changes=self._draw_changes(index),
            brain_only=augment.brain_only,
            factory_seed=int(self._stream(_Stream.FACTORY, index).integers(2**63)) if augment.factory else 0,
        )

    def _stream(self, stream: _Stream, index: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, stream, index])

    def _chance(self, stream: _Stream, index: int, p: float) -> np.random.Generator | None:
        """With probability `p`, the stream to draw an augmentation's parameters from."""
        return rng if p and (rng := self._stream(stream, index)).random() < p else None

    def _draw_changes(self, index: int) -> list[appearance.Change]:
        augment, patch = self.recipe.augment, self.recipe.data.patch
        changes: list[appearance.Change] = []
        if rng := self._chance(_Stream.BLUR, index, augment.blur.p):
            for modality in _some_modalities(rng, augment.blur.modality_p):
                changes.append(appearance.blur(modality, rng.uniform(*augment.blur.sigma, 3).tolist(), patch))
        if rng := self._chance(_Stream.CONTRAST, index, augment.contrast.p):
            changes.append(appearance.contrast(_either_side_of_one(rng, *augment.contrast.factor)))
        if rng := self._chance(_Stream.LOW_RESOLUTION, index, augment.low_resolution.p):
            for modality in _some_modalities(rng, augment.low_resolution.modality_p):
                changes.append(appearance.low_resolution(modality, rng.uniform(*augment.low_resolution.scale), patch))
        if rng := self._chance(_Stream.INVERTED_GAMMA, index, augment.gamma.inverted_p):
            changes.append(appearance.gamma(_either_side_of_one(rng, *augment.gamma.exponent), inverted=True))
        if rng := self._chance(_Stream.GAMMA, index, augment.gamma.p):
            changes.append(appearance.gamma(_either_side_of_one(rng, *augment.gamma.exponent), inverted=False))
        return [change.pinned(self.hardware) for change in changes]

    def _choose_patch(self, rng: np.random.Generator, case: CachedCase, tumour: Array) -> Window:
        """A random patch inside `data.field`. Along an axis where the field is too short, the patch contains it."""
        data = self.recipe.data
        field = case.summary.field(data.field)
        extent = np.array(data.patch) * data.stride
        low, high = np.sort([field.start, field.stop - extent], axis=0)
        start = np.asarray(rng.integers(low, high, endpoint=True))
        if rng.random() < data.tumour_share and tumour.any():
            voxel = np.unravel_index(rng.choice(np.flatnonzero(self._choose_centres(rng, tumour))), tumour.shape)
            start = np.clip(np.add(case.summary.tumour.start, voxel) - extent // 2, low, high)
        return Window(tuple(start.tolist()), data.patch, data.stride)

    def _choose_centres(self, rng: np.random.Generator, tumour: Array) -> Array:
        """The voxels that an oversampled patch may be centred on."""
        if self.recipe.data.by_region:
            anatomy, tissues = self.scheme.anatomy, np.array(self.scheme.tissues)
            for region in rng.permutation(anatomy.regions):
                if (inside := np.isin(tissues, anatomy.tissues_of(region))[tumour]).any():
                    return inside
        return np.asarray(tumour != 0)

    def _draw_warp(self, rng: np.random.Generator) -> Array:
        warp = self.recipe.augment.warp
        angles = np.radians(rng.uniform(-warp.degrees, warp.degrees, 3)) * (rng.random(3) < warp.axis_p)
        rotation = reduce(np.matmul, (_rotation(axis, angle) for axis, angle in enumerate(angles)))
        return np.asarray(rotation / rng.uniform(1 - warp.zoom, 1 + warp.zoom))

    def _staged(self, array: Array) -> Tensor:
        return self.hardware.pin(torch.from_numpy(np.ascontiguousarray(array)))


def _some_modalities(rng: np.random.Generator, p: float) -> list[int]:
    return [modality for modality in range(len(MODALITIES)) if rng.random() < p]


def _either_side_of_one(rng: np.random.Generator, low: float, high: float) -> list[float]:
    """A value for each modality, as likely to be below 1 as above it, if the range has both sides."""
    sides = [(low, 1.0), (1.0, high)] if low < 1 < high else [(low, high)]
    return [rng.uniform(*sides[rng.integers(len(sides))]) for _ in MODALITIES]


def _rotation(axis: int, angle: float) -> Array:
    plane = [other for other in range(3) if other != axis]
    matrix = np.eye(3)
    matrix[np.ix_(plane, plane)] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    return matrix


def _source_window(patch: Window, matrix: Array) -> tuple[Window, Array]:
    """The larger window needed to warp `patch` about its centre, and the warp in that window's coordinates."""
    sides = np.array(patch.shape)
    margin = np.ceil((np.abs(matrix) @ sides - sides) / 2).astype(int) + 1
    shape = sides + 2 * margin
    window = Window(tuple((patch.start - margin * patch.stride).tolist()), tuple(shape.tolist()), patch.stride)
    return window, (matrix * sides / shape[:, None])[::-1, ::-1]
