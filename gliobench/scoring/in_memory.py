"""Reading what a training loop holds, be it tensors, batches or region masks, as one label map for each case."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from gliobench.config.arrays import Array
from gliobench.config.labels import LabelScheme
from gliobench.errors import InputError

_NAME_THE_CHANNELS = "name the channels in their order, as in regions={}"


def as_array(given: Any) -> Array:
    torch = sys.modules.get("torch")  # whoever has a tensor has imported it
    if torch is None or not isinstance(given, torch.Tensor):
        return np.asarray(given)
    tensor = given.detach().cpu().to_dense()
    if tensor.is_floating_point() and tensor.element_size() < 4:  # NumPy has neither bfloat16 nor float8
        tensor = tensor.float()
    return np.asarray(tensor.numpy())


def paired_cases(prediction: Any, truth: Any, has_regions: bool) -> tuple[list[tuple[Array, Array]], bool]:
    """Each case's prediction and truth, (X, Y, Z) labels or (C, X, Y, Z) masks, and whether they came as a batch."""
    sides = [
        [as_array(case) for case in side] if _is_list_of_cases(side) else as_array(side) for side in (prediction, truth)
    ]
    arrays = [side for side in sides if isinstance(side, np.ndarray)]
    if any(array.ndim not in (3, 4, 5) for array in arrays):
        raise _shape_error(sides)
    ranks = {array.ndim for array in arrays}
    if has_regions and all(isinstance(side, list) and side[0].ndim == 3 for side in sides):
        raise InputError("A list is a batch of cases. Stack the masks of one case's regions into one array.")
    is_batch = len(arrays) < 2 or 5 in ranks or (ranks == {4} and not has_regions)
    if is_batch and ranks == {4} and all(len(side) > 1 and _is_binary(side) for side in arrays) and len(arrays) == 2:
        raise InputError(
            f"Shape {arrays[0].shape} with only 0 and 1 may be the region masks of one case, or a batch of label "
            f"maps.\nFor masks, {_NAME_THE_CHANNELS.format(('wt', 'tc', 'et'))}. For a batch, give lists of maps."
        )
    predicted, true = ([_without_lone_channel(case) for case in side] if is_batch else [side] for side in sides)
    if not len(true) == len(predicted) > 0:
        raise _shape_error(sides)
    pairs = [(np.asarray(first), np.asarray(second)) for first, second in zip(predicted, true, strict=True)]
    for pair in pairs:
        if pair[0].shape[-3:] != pair[1].shape[-3:] or any(case.ndim not in (3, 4) or not case.size for case in pair):
            raise _shape_error(sides)
    return pairs, is_batch


def _is_list_of_cases(given: Any) -> bool:
    return isinstance(given, list | tuple) and bool(given) and all(getattr(case, "ndim", 0) >= 3 for case in given)


def _without_lone_channel(case: Array) -> Array:
    return np.asarray(case[0]) if case.ndim == 4 and len(case) == 1 else case


def _is_binary(voxels: Array) -> bool:
    return voxels.dtype == bool or bool(((voxels == 0) | (voxels == 1)).all())


def _shape_error(sides: Sequence[Array | list[Array]]) -> InputError:
    shapes = [[case.shape for case in side] if isinstance(side, list) else side.shape for side in sides]
    return InputError(
        f"The prediction has shape {shapes[0]}, and the truth {shapes[1]}. Give label maps (X, Y, Z) or region masks "
        "(C, X, Y, Z) of the same volume, or batches of those with as many cases on each side."
    )


def label_maps_of(
    pair: tuple[Array, Array], schemes: tuple[LabelScheme, LabelScheme], regions: Sequence[str] | None
) -> list[Array]:
    """A prediction and its truth, with any region masks painted into a label map, as a network's regions are."""
    maps = []
    for voxels, scheme, is_truth in zip(pair, schemes, (False, True), strict=True):
        if voxels.ndim == 4:
            source = "The truth" if is_truth else "The prediction"
            masks = _masks_by_region(voxels, scheme, regions, source)
            voxels = np.zeros(voxels.shape[1:], np.uint8)
            for region, tissue in scheme.anatomy.painting:
                voxels[masks[region]] = scheme.values[tissue]
            # A network's regions need not nest. But unless the channels are named, only nesting proves their order.
            if is_truth or (regions is None and pair[1].ndim == 3):
                _check_nested(masks, voxels, scheme, source)
        maps.append(voxels)
    return maps


def _masks_by_region(
    voxels: Array, scheme: LabelScheme, regions: Sequence[str] | None, source: str
) -> dict[str, Array]:
    anatomy = scheme.anatomy
    names = anatomy.regions if regions is None else tuple(region.lower() for region in regions)
    needed = dict(anatomy.painting).keys()
    if len(set(names)) < len(names) or not needed <= set(names) <= set(anatomy.regions):
        raise InputError(
            f"regions={regions} must name each of {', '.join(needed)} once, and no region that the labels {scheme} "
            "lack.\nFor the regions of another track, give its protocol= or labels=."
        )
    if len(voxels) != len(names):
        raise InputError(
            f"{source} has shape {voxels.shape}, which is not one channel for each of {', '.join(names)}.\n"
            "For one-hot labels or a softmax, give the argmax over the channels."
        )
    if not _is_binary(voxels):
        raise InputError(
            f"{source} has channels, so it must hold masks of 0 and 1. Threshold probabilities or logits first."
        )
    return dict(zip(names, voxels.astype(bool, copy=False), strict=True))


def _check_nested(masks: dict[str, Array], painted: Array, scheme: LabelScheme, source: str) -> None:
    for region, mask in masks.items():
        if not np.array_equal(np.isin(scheme.tissues, scheme.anatomy.tissues_of(region))[painted], mask):
            raise InputError(
                f"{source} is not nested as the regions {', '.join(masks)} are. If these are region masks, "
                f"{_NAME_THE_CHANNELS.format(('tc', 'wt', 'et'))}, which is MONAI's order."
            )
