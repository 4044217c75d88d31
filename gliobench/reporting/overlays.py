"""Pictures of one slice of a case: its scan, its reference map and its prediction."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor

from gliobench.config.arrays import Array
from gliobench.config.labels import MODALITIES, LabelScheme, Tissue
from gliobench.data.boxes import Window
from gliobench.data.cache import CachedCase
from gliobench.data.resampling import nearest
from gliobench.io.nifti import read_volume

TISSUE_COLOURS = {
    Tissue.OEDEMA: "#56b4e9",
    Tissue.NECROSIS: "#d55e00",
    Tissue.ENHANCING: "#f0e442",
    Tissue.CAVITY: "#009e73",
    Tissue.CYST: "#cc79a7",
}

_OPACITY = 0.6
_PIXELS = 480


def overlays(
    case: CachedCase, prediction: Path, schemes: tuple[LabelScheme, LabelScheme], with_scan: bool
) -> dict[str, bytes]:
    """PNG images, by title, of the axial slice with the most tumour in either map.

    `schemes` holds the label scheme of the prediction, then that of the reference map.
    """
    summary, volume = case.summary, read_volume(prediction)
    predicted = nearest(volume.geometry.to_brats_axes(volume.voxels), summary.shape)
    true = np.zeros(summary.shape, np.uint8)
    true[summary.tumour.slices] = case.tumour()
    depth = int(np.count_nonzero(true | predicted, axis=(1, 2)).argmax())

    brain = summary.brain
    plane = Window((depth, *brain.start[1:]), (1, *brain.shape[1:]))
    flair = case.scans(plane)[0, ..., MODALITIES.index("flair")].astype(float)
    grey = (flair / np.percentile(flair, 99.5).clip(1e-6)).clip(0, 1) * 255 if with_scan else np.zeros_like(flair)
    predicted, true = (
        np.array(scheme.tissues)[labels[depth][brain.slices[1:]]]
        for labels, scheme in zip((predicted, true), schemes, strict=True)
    )
    panels = {"FLAIR": np.zeros_like(true)} if with_scan else {}
    return {
        title: _png(grey, tissues) for title, tissues in (panels | {"Truth": true, "Prediction": predicted}).items()
    }


def painted(grey: Array, tissues: Array, opacity: float = _OPACITY) -> Image.Image:
    """A slice of values from 0 to 255, with each tissue's colour over it."""
    pixels = np.repeat(grey[..., None], 3, axis=-1)
    for tissue, colour in TISSUE_COLOURS.items():
        pixels[tissues == tissue] += opacity * (ImageColor.getrgb(colour) - pixels[tissues == tissue])
    return Image.fromarray(pixels.round().astype(np.uint8))


def _png(grey: Array, tissues: Array) -> bytes:
    image, content = painted(grey, tissues), io.BytesIO()
    zoom = max(1, _PIXELS // max(image.size))
    image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST).save(content, "png")
    return content.getvalue()
