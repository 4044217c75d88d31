"""Reading and writing label maps, and what one map shows about the meaning of its values."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import deflate
import numpy as np

from gliobench.config.arrays import Array
from gliobench.config.labels import HIGHEST_LABEL, LabelScheme, find_scheme, scheme_of
from gliobench.data.boxes import Crop
from gliobench.errors import InputError
from gliobench.io.nifti import Geometry, Volume, encode_volume

_SIGNATURE = "gliobench labels="
_ROUNDING = 0.01  # saved as scaled integers, the label 1 comes back as 1.00002, or from 8 bits as 1.004
_LINES_PER_SIDE = 16
_LEAST_FACES = 20


class Signature(NamedTuple):
    """What the header of a map that gliobench wrote says."""

    scheme: LabelScheme
    is_intact: bool | None
    """Whether the voxels are still those that were written. None for an older file, which has no checksum."""


@dataclass(frozen=True)
class LabelEvidence:
    values: set[int]
    """Those other than 0."""
    signature: Signature | None = None
    exposure: Mapping[int, float] = field(default_factory=dict)
    """See `exposure_of`."""


def whole_labels(voxels: Array, source: str) -> Array:
    """`voxels` as uint8. Raises an error unless every value can be a label."""
    if not voxels.size:
        return voxels.astype(np.uint8)
    low, high = voxels.min(), voxels.max()
    if np.isnan(high):
        raise InputError(f"{source} holds NaN. Expected labels from 0 to {HIGHEST_LABEL}.")
    if low < -_ROUNDING or high > HIGHEST_LABEL + _ROUNDING:
        raise InputError(f"{source} holds values from {low} to {high}. Expected labels from 0 to {HIGHEST_LABEL}.")
    if voxels.dtype.kind != "f":
        return voxels.astype(np.uint8, copy=False)
    labels = (voxels + np.float32(0.5)).astype(np.uint8)
    if not np.array_equal(labels, voxels) and np.abs(voxels - labels).max() > _ROUNDING:
        raise InputError(f"{source} holds fractions, as probabilities do. Expected whole-number labels.")
    return labels


def tumour_of(voxels: Array, source: str) -> Crop:
    """The box around a map's labels, and those labels as uint8."""
    box, values = Crop.of(voxels)
    labels = whole_labels(values, source)
    if voxels.dtype.kind == "f":  # a background of almost 0 has only now become 0
        inner, labels = Crop.of(labels)
        box = inner.moved_by(box.start)
    return Crop(box, labels)


def tissues_of(voxels: Array, scheme: LabelScheme, source: str) -> Array:
    """A label map in `scheme` as tissues. Only its tumour is looked up, which is ten times as fast."""
    box, labels = tumour_of(voxels, source)
    tissues = np.zeros(voxels.shape, np.uint8)
    tissues[box.slices] = np.array(scheme.tissues, np.uint8)[labels]
    return tissues


def values_in(labels: Array) -> set[int]:
    highest = int(labels.max(initial=0))
    return {value for value in range(1, highest + 1) if (labels == value).any()}


def exposure_of(labels: Array) -> dict[int, float]:
    """For each value, the share of its border that faces the background, estimated along some lines through `labels`.

    It tells what lies around what: oedema is mostly above 0.5, and the tissues of the core near 0.
    """
    step = max(1, min(labels.shape) // _LINES_PER_SIDE)
    inner, outer = [], []
    for axis in range(3):
        sample = np.moveaxis(labels, axis, -1)[::step, ::step]
        lines = np.zeros((*sample.shape[:2], sample.shape[2] + 1), np.uint8)  # a 0 between each line and the next
        lines[..., 1:] = sample
        flat = np.append(lines, np.uint8(0))
        borders = np.flatnonzero(flat[1:] != flat[:-1])
        inner += [flat[borders], flat[borders + 1]]
        outer += [flat[borders + 1], flat[borders]]
    values, neighbours = np.concatenate(inner), np.concatenate(outer)
    faces, exposed = np.bincount(values), np.bincount(values, neighbours == 0)
    return {
        value: float(exposed[value] / faces[value]) for value in range(1, len(faces)) if faces[value] >= _LEAST_FACES
    }


def encode_label_map(tissues: Array, geometry: Geometry, scheme: LabelScheme) -> bytes:
    """`tissues`, on the grid of `geometry`, as a `.nii.gz` whose header names the scheme and holds a checksum."""
    values = tissues.astype(np.uint8, order="C")
    for tissue in range(1, int(values.max(initial=0)) + 1):
        if scheme.values[tissue] != tissue:
            values[tissues == tissue] = scheme.values[tissue]
    # One value for each tissue is all that was written, and always fits the header's 80 characters.
    written = scheme_of([(scheme.values[tissue], tissue) for tissue in scheme.anatomy.tissues], scheme.name)
    return encode_volume(values, geometry, _SIGNATURE + written.name, _checksum(values))


def signature_of(volume: Volume) -> Signature | None:
    """Editors and scripts keep a header when they change the voxels, so only the checksum shows that it still holds."""
    if volume.description.startswith(_SIGNATURE):
        with suppress(InputError):
            scheme = find_scheme(volume.description.removeprefix(_SIGNATURE))
            return Signature(scheme, volume.aux_file == _checksum(volume.voxels) if volume.aux_file else None)
    return None


def _checksum(voxels: Array) -> str:
    return f"crc32 {deflate.crc32(np.ascontiguousarray(voxels).data):08x}"
