"""MONAI and nnU-Net, each set up for BraTS as its own tutorials and planner do, with their fast settings."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from monai import transforms as T
from monai.data import CacheDataset, set_track_meta

from tests import nnunet_peer
from tests.support import MODALITIES

BOTH = ["image", "label"]


def files_of(folder):
    return [
        {
            "case": case.name,
            "image": [str(case / f"{case.name}_{kind}.nii.gz") for kind in MODALITIES],
            "label": str(case / f"{case.name}_seg.nii.gz"),
        }
        for case in sorted(folder.iterdir())
    ]


@contextmanager
def without_metadata():
    set_track_meta(False)
    try:
        yield
    finally:
        set_track_meta(True)


def monai_loading(keys=BOTH, crop=True):
    """The transforms that MONAI caches. Cropping comes first, so the background is not normalised."""
    return [
        T.LoadImaged(keys, ensure_channel_first=True),
        *([T.CropForegroundd(keys, "image", allow_smaller=True)] if crop else []),
        T.NormalizeIntensityd("image", nonzero=True, channel_wise=True),
    ]


def monai_patches(folder, patch, degrees=0, device=None):
    """Patches from a cache in memory, or on `device`, without the metadata that slows its transforms."""
    cached = [
        *monai_loading(),
        T.SpatialPadd(BOTH, patch),
        T.EnsureTyped(BOTH, dtype=[torch.float32, torch.uint8], device=device, track_meta=False),
    ]
    rotation = T.RandAffined(
        BOTH,
        patch,
        1,
        [np.radians(degrees)] * 3,
        mode=["bilinear", "nearest"],
        padding_mode="zeros",
        cache_grid=True,
        device=device,
    )
    drawn = [
        T.RandSpatialCropd(BOTH, patch),
        *([rotation] if degrees else []),
        *(T.RandFlipd(BOTH, 0.5, axis) for axis in range(3)),
        T.RandScaleIntensityd("image", 0.1, prob=1),
        T.RandShiftIntensityd("image", 0.1, prob=1),
        T.SelectItemsd(BOTH),
    ]
    pipeline = T.Compose(cached + drawn).set_random_state(0)
    return CacheDataset(files_of(folder), pipeline, copy_cache=False, progress=False)


def nnunet_preparing(folder, out):
    """A function that does what `nnUNetv2_preprocess` does for each case, under the plans that it makes for BraTS."""
    pytest.importorskip("nnunetv2")
    from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor

    plans = _nnunet_plans()

    def prepare():
        out.mkdir(exist_ok=True)
        for case in files_of(folder):
            DefaultPreprocessor(verbose=False).run_case_save(
                str(out / case["case"]),
                case["image"],
                case["label"],
                plans,
                plans.get_configuration(nnunet_peer.CONFIGURATION),
                nnunet_peer.DATASET_JSON,
            )

    return prepare


def nnunet_patches(out, patch, degrees=0):
    """Its loader, with only those of its augmentations that the others do, and no margin for rotating."""
    from batchgeneratorsv2.transforms.intensity.brightness import MultiplicativeBrightnessTransform
    from batchgeneratorsv2.transforms.spatial.mirroring import MirrorTransform
    from batchgeneratorsv2.transforms.spatial.spatial import SpatialTransform
    from batchgeneratorsv2.transforms.utils.compose import ComposeTransforms
    from nnunetv2.training.dataloading.data_loader import nnUNetDataLoader
    from nnunetv2.training.dataloading.nnunet_dataset import nnUNetDatasetBlosc2

    angle = float(np.radians(degrees))
    rotation = SpatialTransform(patch, 0, False, p_rotation=1, rotation=(-angle, angle), bg_style_seg_sampling=False)
    steps = [
        *([rotation] if degrees else []),
        MirrorTransform((0, 1, 2)),
        MultiplicativeBrightnessTransform((0.9, 1.1), False, 1),
    ]
    labels = _nnunet_plans().get_label_manager(nnunet_peer.DATASET_JSON)
    return nnUNetDataLoader(nnUNetDatasetBlosc2(str(out)), 1, patch, patch, labels, transforms=ComposeTransforms(steps))


def _nnunet_plans():
    from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

    return PlansManager(nnunet_peer.plans())
