"""Seeded phantoms, written as BraTS folders: a folded brain with ventricles, and nested, irregular tumours."""

import tempfile
from pathlib import Path

import numpy as np

from gliobench.config.arrays import Array
from gliobench.config.labels import ADULT, MODALITIES, SCHEMES, Anatomy, LabelScheme, Tissue
from gliobench.io.nifti import Geometry, write_volume
from gliobench.runtime.progress import track
from gliobench.runtime.workers import map_ahead

# Increase this whenever the phantoms change: it is part of the name of the folder that they are cached in.
PHANTOM_VERSION = 1
SHAPE = (44, 56, 48)  # (z, y, x); no two sides alike, so that swapped axes fail loudly
DEFAULT_CASES = 30

# Brightness in T1, T1ce, T2 and FLAIR, white matter being 1. No modality tells all tissues apart.
_WHITE, _GREY, _FLUID = (1.0, 1.0, 1.0, 1.0), (0.78, 0.82, 1.35, 1.2), (0.3, 0.3, 2.6, 0.35)
_TUMOUR = {
    Tissue.OEDEMA: (0.8, 0.82, 1.8, 1.8),
    Tissue.NECROSIS: (0.55, 0.55, 2.3, 1.4),
    Tissue.ENHANCING: (0.75, 1.75, 1.6, 1.6),
    Tissue.CAVITY: (0.2, 0.2, 3.2, 0.8),
    Tissue.CYST: (0.3, 0.35, 3.0, 2.2),
}
_NOISE = 0.07


def phantom_ids(count: int | None) -> list[str]:
    return [f"Toy_{index:03d}" for index in range(count or DEFAULT_CASES)]


def phantom(index: int, anatomy: Anatomy = ADULT) -> tuple[Array, Array]:
    """Scans (4, z, y, x) of int16, and their tissues.

    Cases 3, 10, 17... have no enhancing tumour, like most low-grade gliomas; 1, 6, 11... have two lesions.
    If `anatomy` has a cavity or a cyst, all cases but 5, 11, 17... have one.
    """
    rng = np.random.default_rng([PHANTOM_VERSION, index])
    middle = (np.array(SHAPE) - 1) / 2
    radii = np.array(SHAPE) * rng.uniform(0.39, 0.43, 3)
    depth = _ellipsoid_distance(middle, radii) + 0.02 * _smooth_noise(rng, 9)
    brain = depth < 1

    contrast = np.full((*SHAPE, len(MODALITIES)), _WHITE)
    contrast[depth + 0.08 * _smooth_noise(rng, 3.5) > 0.8] = _GREY
    for side in (-1, 1):
        contrast[_ellipsoid_distance(middle + np.array([1, 0, 3.5 * side]), (3, 8, 2)) < 1] = _FLUID

    tissues = np.zeros(SHAPE, np.uint8)
    direction = rng.normal(size=3)
    direction /= np.linalg.norm(direction)
    lesions = [(0.5, 7.5), (-0.6, 5.5)] if index % 5 == 1 else [(rng.uniform(0.2, 0.5), rng.uniform(8, 11))]
    for offset, radius in lesions:
        distance = _ellipsoid_distance(middle + offset * radii * direction, radius * rng.uniform(0.85, 1.15, 3))
        whole = brain & (distance + 0.13 * _smooth_noise(rng, 5) < 1)
        core = whole & (distance + 0.08 * _smooth_noise(rng, 4) < 0.68)
        tissues[whole] = Tissue.OEDEMA
        tissues[core] = Tissue.NECROSIS
        if index % 7 != 3:
            tissues[core & (distance + 0.07 * _smooth_noise(rng, 3) > 0.4)] = Tissue.ENHANCING
        if anatomy != ADULT and index % 6 != 5 and offset > 0:
            centre = middle + offset * radii * direction - 0.55 * radius * direction  # at the edge of the core
            tissues[whole & (_ellipsoid_distance(centre, (0.45 * radius,) * 3) < 1)] = anatomy.tissues[-1]
    for tissue in (tissue for tissue in _TUMOUR if tissue in anatomy.tissues):
        contrast[tissues == tissue] = _TUMOUR[tissue] * rng.uniform(0.93, 1.07, len(MODALITIES))

    scans = [_simulate_scanner(rng, contrast[..., channel]) * brain for channel in range(len(MODALITIES))]
    return np.stack(scans), tissues


def _ellipsoid_distance(centre: Array, radii: Array | tuple[float, ...]) -> Array:
    """Each voxel's distance from `centre`, scaled to be 1 on the surface of the ellipsoid."""
    axes = np.indices(SHAPE, sparse=True)
    return np.asarray(
        np.sqrt(sum(((axis - middle) / radius) ** 2 for axis, middle, radius in zip(axes, centre, radii, strict=True)))
    )


def _smooth_noise(rng: np.random.Generator, scale: float, waves: int = 8) -> Array:
    """Smooth noise of unit variance, with features about `scale` voxels wide."""
    axes = np.indices(SHAPE, np.float64, sparse=True)
    noise = np.zeros(SHAPE)
    for wave, phase in zip(rng.normal(0, 1.5 / scale, (waves, 3)), rng.uniform(0, 2 * np.pi, waves), strict=True):
        z, y, x = (np.exp(1j * frequency * axis) for frequency, axis in zip(wave, axes, strict=True))
        noise += (np.exp(1j * phase) * z * y * x).real
    return np.asarray(noise * np.sqrt(2 / waves))


def _simulate_scanner(rng: np.random.Generator, image: Array) -> Array:
    """As a scanner would show `image`: blurred, unevenly lit, noisy, and on an arbitrary scale."""
    for axis in range(3):
        image = 0.8 * image + 0.1 * (np.roll(image, 1, axis) + np.roll(image, -1, axis))
    image = image * (1 + 0.05 * _smooth_noise(rng, 25, waves=3)) + rng.normal(0, _NOISE, SHAPE)
    return np.asarray(np.maximum(image * rng.uniform(200, 900), 1), np.int16)


def phantom_geometry() -> Geometry:
    """BraTS's axes and origin, on the phantoms' smaller grid."""
    affine = np.diag([-1.0, -1.0, 1.0, 1.0])
    affine[1, 3] = SHAPE[1] - 1
    return Geometry.at(SHAPE[::-1], affine)


def write_phantoms(folder: Path, ids: list[str], scheme: LabelScheme = SCHEMES["brats"]) -> None:
    """Fill `folder`, which must be empty or absent, atomically: no reader ever sees a half-written cohort."""
    geometry = phantom_geometry()
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
        draft = Path(scratch, "phantoms")

        def write(index: int) -> None:
            scans, tissues = phantom(index, scheme.anatomy)
            labels = np.array(scheme.values, np.uint8)[tissues]
            for kind, voxels in (*zip(MODALITIES, scans, strict=True), ("seg", labels)):
                write_volume(draft / ids[index] / f"{ids[index]}_{kind}.nii.gz", voxels, geometry)

        for _ in track(map_ahead(write, range(len(ids))), "Generating", len(ids)):
            pass
        try:
            draft.replace(folder)
        except OSError:
            if not (folder / ids[-1]).exists():  # if it exists, another run wrote the same files first
                raise
