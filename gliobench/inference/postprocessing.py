"""Rules applied to a predicted map of tissues."""

import cc3d
import numpy as np

from gliobench.config.arrays import Array
from gliobench.config.labels import Tissue
from gliobench.config.recipe import Post
from gliobench.data.boxes import bounding_box


def postprocess(tissues: Array, settings: Post) -> None:
    """Apply the recipe's rules to `tissues`, in place."""
    box = bounding_box(tissues)
    if box.empty:
        return
    tumour = tissues[box.slices]
    if settings.min_lesion_share:
        lesions = cc3d.connected_components(tumour != 0, connectivity=26)
        sizes = np.bincount(lesions.ravel())
        tumour[(sizes < settings.min_lesion_share * sizes[1:].max())[lesions]] = Tissue.BACKGROUND
    enhancing = tumour == Tissue.ENHANCING
    if np.count_nonzero(enhancing) < settings.min_enhancing:
        tumour[enhancing] = Tissue.NECROSIS
