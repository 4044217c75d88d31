"""Comparing pairs of files, in parallel."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from threadpoolctl import ThreadpoolController

from gliobench.boxes import Array
from gliobench.data.labelmaps import signed_convention
from gliobench.data.nifti import Volume, read_volume
from gliobench.errors import InputError
from gliobench.labels import Convention
from gliobench.parallel import map_ahead
from gliobench.progress import track
from gliobench.scoring.metrics import Comparison, LabelMap, compare
from gliobench.scoring.protocols import Protocol
from gliobench.scoring.table import Scores

Pair = tuple[Path, Path]
"""A prediction and its reference map."""


@dataclass(frozen=True)
class Compared:
    comparison: Comparison
    signatures: tuple[Convention | None, Convention | None]
    """The convention of each of the two files, if gliobench wrote it."""


def compare_pairs(
    pairs: Mapping[str, Pair],
    conventions: tuple[Convention, Convention],
    protocol: Protocol,
    jobs: int | None = None,
    assume_aligned: bool = False,
) -> dict[str, Compared]:
    def compare_pair(pair: Pair) -> Compared:
        prediction, truth = map(read_volume, pair)
        comparison = compare(
            LabelMap(_aligned(prediction, truth, assume_aligned), conventions[0], prediction.path),
            LabelMap(truth.voxels, conventions[1], truth.path),
            truth.geometry.spacing_mm,
            protocol,
        )
        return Compared(comparison, (signed_convention(prediction), signed_convention(truth)))

    # Each thread takes a case, so the KD-tree must not start a team of threads inside each.
    keep_to_one_core = partial(ThreadpoolController().select(user_api="openmp").limit, limits=1)
    compared = map_ahead(compare_pair, pairs.values(), jobs, on_start=keep_to_one_core)
    return dict(zip(pairs, track(compared, "Scoring", len(pairs)), strict=True))


def scores_of(compared: Mapping[str, Compared], protocol: Protocol) -> Scores:
    return Scores(protocol.name, {case: each.comparison.scores for case, each in compared.items()})


def _aligned(prediction: Volume, truth: Volume, assume_aligned: bool) -> Array:
    voxels = prediction.on_grid(truth.geometry)
    if voxels is not None:
        return voxels
    same_shape = prediction.geometry.shape == truth.geometry.shape
    if same_shape and assume_aligned:
        return prediction.voxels
    fix = "If only the header is wrong, add --assume-aligned." if same_shape else "Put it back on the scan's grid."
    raise InputError(
        f"{prediction.path} is not on the grid of {truth.path}.\n"
        f"  prediction: {prediction.geometry}\n  reference:  {truth.geometry}\n{fix}"
    )
