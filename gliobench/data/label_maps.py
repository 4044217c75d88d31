"""Label maps: checking their values, and working out which label convention they use."""

from collections.abc import Iterable, Mapping

import numpy as np

from gliobench.config.arrays import Array
from gliobench.config.labels import CONVENTIONS, HIGHEST_LABEL, Convention
from gliobench.config.official_cases import convention_of
from gliobench.data.boxes import Box, bounding_box
from gliobench.errors import InputError, abridged
from gliobench.io.nifti import Geometry, Volume, encode_volume

_SIGNATURE = "gliobench labels="

_PREDICTIONS_ADVICE = "Say which they use with --pred-labels."


def whole_labels(voxels: Array, source: str) -> Array:
    """`voxels` as uint8. Raises an error unless every value is a label in some convention."""
    if not voxels.size:
        return voxels.astype(np.uint8)
    low, high = voxels.min(), voxels.max()
    if np.isnan(high):
        raise InputError(f"{source} holds NaN. Expected labels from 0 to {HIGHEST_LABEL}.")
    if low < 0 or high > HIGHEST_LABEL:
        raise InputError(f"{source} holds values from {low} to {high}. Expected labels from 0 to {HIGHEST_LABEL}.")
    labels = voxels.astype(np.uint8, copy=False)
    if voxels.dtype.kind == "f" and not np.array_equal(labels, voxels):
        raise InputError(f"{source} holds fractions, as probabilities do. Expected whole-number labels.")
    return labels


def tumour_of(voxels: Array, source: str) -> tuple[Box, Array]:
    """The box around a map's labels, and those labels as uint8."""
    box = bounding_box(voxels)
    return box, np.ascontiguousarray(whole_labels(voxels[box.slices], source))


def values_in(labels: Array) -> set[int]:
    return {value for value in range(1, HIGHEST_LABEL + 1) if (labels == value).any()}


def encode_label_map(tissues: Array, geometry: Geometry, convention: Convention) -> bytes:
    """`tissues`, on the grid of `geometry`, as a `.nii.gz` whose header names the convention."""
    values = tissues.astype(np.uint8)
    for tissue, value in enumerate(convention.values):
        if value != tissue:
            values[tissues == tissue] = value
    return encode_volume(values, geometry, _SIGNATURE + convention.name)


def signed_convention(volume: Volume) -> Convention | None:
    """The convention named in the header, if gliobench wrote this map."""
    before, _, name = volume.description.partition(_SIGNATURE)
    return None if before else CONVENTIONS.get(name)


def settle_truth(
    values: Mapping[str, set[int]], stated: Convention | None, fix: str, trust_names: bool = True
) -> Convention:
    """The convention of reference maps, given the values in each case. `fix` tells the user how to state it."""
    convention = stated or convention_from_values(values, "reference maps")
    if convention is None and trust_names:
        convention = shared(map(convention_of, values))
    if convention is None:
        raise _ambiguous_labels_error("reference maps", fix)
    check_values(values, convention, "reference maps", fix)
    return convention


def settle_predictions(
    values: Mapping[str, set[int]],
    signatures: Iterable[Convention | None],
    stated: Convention | None,
    otherwise: Convention | None = None,
) -> Convention:
    """The convention of predicted maps. Case names are no guide, since nnU-Net keeps them but swaps the labels."""
    convention = stated or shared(signatures) or convention_from_values(values, "predictions") or otherwise
    if convention is None:
        raise _ambiguous_labels_error("predictions", _PREDICTIONS_ADVICE)
    check_values(values, convention, "predictions", _PREDICTIONS_ADVICE)
    return convention


def shared(conventions: Iterable[Convention | None]) -> Convention | None:
    """The one convention that all of `conventions` agree on, or None."""
    distinct = set(conventions)
    return distinct.pop() if len(distinct) == 1 else None


def convention_from_values(values: Mapping[str, set[int]], what: str) -> Convention | None:
    """`brats` if any map holds a 4. No other value identifies a convention."""
    threes, fours = ([case for case in values if value in values[case]] for value in (3, 4))
    if threes and fours:
        raise InputError(
            f"The {what} mix two label conventions.\n  A 3 in: {abridged(threes)}\n  A 4 in: {abridged(fours)}\n"
            "Give enhancing tumour one value throughout."
        )
    return CONVENTIONS["brats"] if fours else None


def check_values(values: Mapping[str, set[int]], convention: Convention, what: str, fix: str) -> None:
    invalid_cases = [case for case in values if convention.lacks(values[case])]
    if invalid_cases:
        convention_from_values(values, what)
        seen = set().union(*values.values())
        fitting = [str(other) for other in CONVENTIONS.values() if not other.lacks(seen)]
        raise InputError(
            f"The {what} of {abridged(invalid_cases, most=3)} hold the label {min(convention.lacks(seen))}, "
            f"which {convention} lacks.\nThey fit {' or '.join(fitting)}. {fix}"
        )


def _ambiguous_labels_error(what: str, fix: str) -> InputError:
    choices = "".join(f"\n  {convention}" for convention in CONVENTIONS.values())
    return InputError(f"The {what} hold no label 4, so their values could mean different things. {fix}{choices}")
