"""Label maps in colour, over a slice of a scan."""

import numpy as np
from PIL import Image, ImageColor

from gliobench.config.arrays import Array
from gliobench.config.labels import Tissue

TISSUE_COLOURS = {
    Tissue.OEDEMA: "#56b4e9",
    Tissue.NECROSIS: "#d55e00",
    Tissue.ENHANCING: "#f0e442",
    Tissue.CAVITY: "#009e73",
    Tissue.CYST: "#cc79a7",
}
TISSUE_COLOUR_NAMES = dict(zip(TISSUE_COLOURS, ("blue", "orange", "yellow", "green", "pink"), strict=True))

_OPACITY = 0.6


def in_grey(scan: Array) -> Array:
    """From 0 to 255 over the brain's own range, whatever the units."""
    inside = scan != 0
    low, high = np.percentile(scan[inside], [0.5, 99.8]) if inside.any() else (0, 0)
    return np.asarray(((scan - low) / ((high - low) or 1)).clip(0, 1) * inside * 255)


def painted(grey: Array, tissues: Array, opacity: float = _OPACITY) -> Image.Image:
    """A slice of values from 0 to 255, with each tissue's colour over it."""
    pixels = np.repeat(grey[..., None], 3, axis=-1)
    for tissue, colour in TISSUE_COLOURS.items():
        pixels[tissues == tissue] += opacity * (ImageColor.getrgb(colour) - pixels[tissues == tissue])
    return Image.fromarray(pixels.round().astype(np.uint8))
