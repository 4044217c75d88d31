"""A picture of one patient's predicted mask, over the scans that show it best."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gliobench.config.arrays import Array
from gliobench.config.labels import KNOWN_REGIONS, MODALITIES, Anatomy
from gliobench.data.boxes import Window
from gliobench.data.cache import CachedCase
from gliobench.reporting.overlays import TISSUE_COLOURS, in_grey, painted

_TITLES = {"t1ce": "T1ce", "flair": "FLAIR", "t2": "T2", "t1": "T1"}  # the first two that a case has are shown
_PANEL, _MARGIN, _LINE = 380, 20, 28  # in pixels
_OPACITY = 0.45


class _View(NamedTuple):
    name: str
    axis: int
    sides: str
    """The anatomical directions of the picture's left and right."""
    with_mask: bool = True


_VIEWS = (
    _View("axial", 0, "RL", with_mask=False),
    _View("axial", 0, "RL"),
    _View("coronal", 1, "RL"),
    _View("sagittal", 2, "AP"),
)


def picture(case: CachedCase, tissues: Array, anatomy: Anatomy, volumes: Mapping[str, float]) -> Image.Image:
    """A row per scan, of the slices with the most tumour in each plane. `tissues` is on the working grid."""
    brain = case.summary.brain
    scans, tissues = case.scans(Window.spanning(brain, 1)), tissues[brain.slices]
    shown = [modality for modality in _TITLES if modality in case.case.scans][:2]
    row_height, zoom = _PANEL + _LINE, (_PANEL - 2 * _MARGIN) / max(brain.shape)
    canvas = Image.new("RGB", (len(_VIEWS) * _PANEL, len(shown) * row_height + 4 * _LINE))
    draw = ImageDraw.Draw(canvas)
    draw.font = ImageFont.load_default(17)
    draw.text((_MARGIN, _LINE / 2), f"{case.case.id}: predicted by gliobench. For research use only.")

    for row, modality in enumerate(shown):
        grey = in_grey(scans[..., MODALITIES.index(modality)])
        for column, view in enumerate(_VIEWS):
            index = _slice_with_most(tissues, view.axis)
            mask = _upright(tissues, view.axis, index)
            panel = painted(_upright(grey, view.axis, index), mask, _OPACITY if view.with_mask else 0)
            panel = panel.resize((round(panel.width * zoom), round(panel.height * zoom)), Image.Resampling.BILINEAR)
            left, top = column * _PANEL, 2 * _LINE + row * row_height
            middle = top + _LINE // 2 + _PANEL // 2
            canvas.paste(panel, (left + (_PANEL - panel.width) // 2, middle - panel.height // 2))
            draw.text((left + _PANEL / 2, top), f"{_TITLES[modality]}, {view.name}", anchor="ma")
            for letter, side in zip(view.sides, (-1, 1), strict=True):
                draw.text(
                    (left + (_PANEL + side * (panel.width + _MARGIN)) / 2, middle), letter, "darkgrey", anchor="mm"
                )

    left, top = _MARGIN, canvas.height - 2 * _LINE
    for tissue in anatomy.tissues[1:]:
        draw.rectangle((left, top + 3, left + 14, top + 17), TISSUE_COLOURS[tissue])
        draw.text((left + _MARGIN, top), tissue.word.capitalize())
        left += _PANEL // 3
    sizes = (f"{KNOWN_REGIONS[region].title} {ml:.1f} ml" for region, ml in volumes.items())
    draw.text((_MARGIN, top + _LINE), ",  ".join(sizes))
    return canvas


def _slice_with_most(tissues: Array, axis: int) -> int:
    areas = np.count_nonzero(np.moveaxis(tissues, axis, 0), axis=(1, 2))
    return int(areas.argmax()) if areas.any() else len(areas) // 2


def _upright(volume: Array, axis: int, index: int) -> Array:
    """As radiologists view it. The working grid's first axis runs upwards, and a picture's rows downwards."""
    plane: Array = volume.take(index, axis)
    return plane[::-1] if axis else plane
