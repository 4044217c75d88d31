"""What the voxels of a case show: its background, a file in the wrong role, a skull.

Each check looks at a few thousand voxels, so that together they add little to the time that reading takes.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np

from gliobench.config.arrays import Array
from gliobench.data.boxes import Crop, Window

_SAMPLED_VOXELS = 30_000
_MOST_LABEL_VALUES, _HIGHEST_LABEL_LIKE = 5, 10
_SAME_SCAN_CORRELATION = 0.9999  # different modalities of 27 real cases reach 0.87
_LEAST_OVERLAP = 0.75

# The inside of the largest skulls holds about 2,100 ml, and an adult's head in BraTS's field of view over 3,000.
_LARGEST_BRAIN_ML = 2400
_LINES_ACROSS = 6
_SCALP_AND_BONE_MM = 20
_BONE_MM = 2
# Relative to the scan's median. Bone is dark in every modality, whereas fluid is bright in T2.
_DARK, _TISSUE, _FAT = 0.35, 0.6, 1.3


def background_of(scan: Array) -> float:
    """The value outside the head: the one that most corners of the volume have exactly, or 0 if there is none."""
    values, counts = np.unique(scan[np.ix_(*[[0, -1]] * 3)], return_counts=True)
    return float(values[counts.argmax()]) if counts.max() > 4 else 0.0


def sample_of(scan: Array) -> Array:
    """Voxels on a regular grid, the same for all scans of one shape."""
    step = max(1, round((scan.size / _SAMPLED_VOXELS) ** (1 / 3)))
    return scan[::step, ::step, ::step].astype(np.float32).ravel()


def is_label_map(scan: Array, sample: Array) -> bool:
    """A scan has hundreds of values. A label map has a few small ones, and a mask just one."""
    values = np.unique(sample[sample != 0] if sample.any() else scan[scan != 0])
    return len(values) == 1 or (len(values) <= _MOST_LABEL_VALUES and values.max() <= _HIGHEST_LABEL_LIKE)


def same_scans(samples: Mapping[str, Array]) -> Iterator[tuple[str, str]]:
    """The pairs of modalities that are one scan, even if it was rescaled or saved in another data type."""
    for first, second in combinations(samples, 2):
        inside = (samples[first] != 0) & (samples[second] != 0)
        pair = np.stack((samples[first][inside], samples[second][inside]), dtype=float)
        if inside.any() and np.ptp(pair, axis=1).all() and np.corrcoef(pair)[0, 1] > _SAME_SCAN_CORRELATION:
            yield first, second


def misaligned_scans(samples: Mapping[str, Array]) -> Iterator[tuple[str, str]]:
    """The pairs of modalities whose brains lie in different places. One may well cover less of it than the other."""
    for first, second in combinations(samples, 2):
        brains = samples[first] != 0, samples[second] != 0
        if np.count_nonzero(brains[0] & brains[1]) < _LEAST_OVERLAP * min(map(np.count_nonzero, brains)):
            yield first, second


def share_outside(tumour: Crop, scans: Sequence[Crop]) -> float:
    """The share of the labelled voxels that lie where every scan is 0."""
    some = Window.spanning(tumour.box, 3)
    in_brain = np.logical_or.reduce([scan.within(some) != 0 for scan in scans])[tumour.within(some) != 0]
    return 1 - float(in_brain.mean()) if in_brain.size else 0.0


def sign_of_skull(scans: Sequence[Array], voxels: int, shape: tuple[int, ...]) -> str | None:
    """Why these scans seem not to be skull-stripped, if they do.

    They are cropped to their `voxels` non-zero voxels, from a working grid of `shape`, where a voxel is 1 mm wide.
    """
    if voxels / 1000 > _LARGEST_BRAIN_ML:
        return f"they are non-zero in {voxels / 1000:,.0f} ml, which is more than any brain"
    lines = [np.stack([_lines(scan, axis) for scan in scans]) for axis in range(3)]
    values = np.concatenate([by_modality.reshape(len(scans), -1) for by_modality in lines], axis=1)
    # In a scan that was z-scored within the brain, a low value does not mean dark. An absent one shows nothing.
    usable = [index for index, scan in enumerate(values) if scan.any() and np.mean(scan < 0) < 0.05]
    if not usable:
        return None
    medians = np.array([np.median(scan[scan > scan.mean() / 2]) for scan in values[usable]])
    profiles = [by_modality[usable] / medians[:, None, None] for by_modality in lines]
    profiles += [profile[..., ::-1] for profile in profiles]  # inwards from each of the six sides
    if voxels > 0.99 * math.prod(shape) and np.median([profile[..., 0].max(0) for profile in profiles]) < _DARK:
        return "the air around the head is dark, but not 0"
    has_t1 = usable[0] == 0
    if np.mean(np.concatenate([_crosses_scalp(profile, has_t1) for profile in profiles])) > 0.5:
        return "their outermost layer looks like scalp"
    return None


def _lines(volume: Array, axis: int) -> Array:
    """(lines, length): the voxels along `axis`, on a grid of lines through the middle half of `volume`."""
    along_last = np.moveaxis(volume, axis, -1)
    rows, columns = (np.linspace(side // 4, 3 * side // 4, _LINES_ACROSS).astype(int) for side in along_last.shape[:2])
    return np.asarray(along_last[np.ix_(rows, columns)], np.float32).reshape(_LINES_ACROSS**2, -1)


def _crosses_scalp(profiles: Array, has_t1: bool) -> Array:
    """For each line of (modalities, lines, length), whether its first tissue is fat, or has bone and more behind it."""
    brightest = profiles.max(0)
    depths = (brightest > _TISSUE).argmax(1)[:, None] + np.arange(_SCALP_AND_BONE_MM)
    depths = depths.clip(max=brightest.shape[1] - 1)
    outer = np.take_along_axis(brightest, depths, 1)
    is_bone = np.lib.stride_tricks.sliding_window_view(outer < _DARK, _BONE_MM, axis=1).all(-1)
    behind_bone = np.logical_or.accumulate(is_bone, axis=1)
    has_bone = (behind_bone & (outer[:, _BONE_MM - 1 :] > _TISSUE)).any(1)
    has_fat = has_t1 & (np.take_along_axis(profiles[0], depths[:, :3], 1).mean(1) > _FAT)
    return np.asarray(has_bone | has_fat)
