"""Rules applied to a predicted map of tissues."""

import cc3d
import numpy as np

from gliobench.config.arrays import Array
from gliobench.config.labels import KNOWN_REGIONS, Tissue
from gliobench.config.recipe import Post
from gliobench.data.boxes import bounding_box

# What each region's small lesions become, in the order that the rules apply. One of the three nested regions joins the
# next one out, which stays as it was. None means the tissue that it touches most.
_SMALL_LESIONS_BECOME = {
    "et": Tissue.NECROSIS,
    "tc": Tissue.OEDEMA,
    "wt": Tissue.BACKGROUND,
    **dict.fromkeys(("cc", "netc", "snfh", "ed", "rc")),
}


def postprocess(tissues: Array, settings: Post) -> None:
    """Apply the recipe's rules to `tissues`, on the working grid of 1 mm, in place."""
    box = bounding_box(tissues)
    if box.empty:
        return
    tumour = tissues[box.slices]
    if settings.min_lesion_share:
        voxels, lesions, sizes = _lesions(tumour != 0)
        is_small = (sizes < settings.min_lesion_share * sizes.max())[lesions]
        tumour[np.unravel_index(voxels[is_small], tumour.shape)] = Tissue.BACKGROUND
    for region, tissue in _SMALL_LESIONS_BECOME.items():
        if least := getattr(settings.min_lesion_mm3, region):
            _relabel_small_lesions(tumour, KNOWN_REGIONS[region].tissues, least, tissue)
    enhancing = tumour == Tissue.ENHANCING
    if np.count_nonzero(enhancing) < settings.min_enhancing:
        tumour[enhancing] = Tissue.NECROSIS


def _lesions(mask: Array) -> tuple[Array, Array, Array]:
    """The flat indices of the mask's voxels, the 26-connected component of each, and each component's size."""
    voxels = np.flatnonzero(mask)
    # cc3d's faster path for booleans runs out of labels in some boxes that are one voxel thin.
    lesions = cc3d.connected_components(mask.view(np.uint8), connectivity=26).ravel()[voxels]
    return voxels, lesions, np.bincount(lesions)


def _relabel_small_lesions(tumour: Array, inside: tuple[Tissue, ...], least: int, tissue: Tissue | None) -> None:
    voxels, lesions, sizes = _lesions(np.logical_or.reduce([tumour == member.value for member in inside]))
    is_small = sizes[lesions] < least
    places = np.unravel_index(voxels[is_small], tumour.shape)
    tumour[places] = _surrounding_tissue(tumour, places, lesions[is_small], inside) if tissue is None else tissue


def _surrounding_tissue(tumour: Array, places: tuple[Array, ...], lesions: Array, inside: tuple[Tissue, ...]) -> Array:
    """For each voxel, the other tissue that its lesion shares most faces with, or background if it touches none."""
    faces = np.zeros((lesions.max(initial=0) + 1, len(Tissue)), np.int64)
    for axis, side in enumerate(tumour.shape):
        for step in (-1, 1):
            beside = [*places[:axis], (places[axis] + step).clip(0, side - 1), *places[axis + 1 :]]
            np.add.at(faces, (lesions, tumour[*beside]), 1)
    faces[:, [Tissue.BACKGROUND, *inside]] = 0
    return np.asarray(faces.argmax(1)[lesions])
