"""Rules applied to a predicted map of tissues."""

import numpy as np
from scipy import ndimage

from gliobench.boxes import Array, bounding_box
from gliobench.labels import Tissue
from gliobench.recipe import Post


def postprocess(tissues: Array, settings: Post) -> None:
    """Apply the recipe's rules to `tissues`, in place."""
    box = bounding_box(tissues)
    if box.empty:
        return
    tumour = tissues[box.slices]
    if settings.min_lesion_share:
        lesions, _ = ndimage.label(tumour, np.ones((3, 3, 3)))
        sizes = np.bincount(lesions.ravel())
        tumour[(sizes < settings.min_lesion_share * sizes[1:].max())[lesions]] = Tissue.BACKGROUND
    enhancing = tumour == Tissue.ENHANCING
    if np.count_nonzero(enhancing) < settings.min_enhancing:
        tumour[enhancing] = Tissue.NECROSIS
