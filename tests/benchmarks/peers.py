"""MONAI and nnU-Net, each set up for BraTS as its own tutorials and planner do, with their fast settings."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from monai import transforms as T
from monai.data import CacheDataset, set_track_meta

from tests.support import MODALITIES

BOTH = ["image", "label"]
NNUNET_LABELS = {"labels": {"background": 0, "necrosis": 1, "oedema": 2, "unused": 3, "enhancing": 4}}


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
                plans.get_configuration("3d"),
                NNUNET_LABELS,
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
    labels = _nnunet_plans().get_label_manager(NNUNET_LABELS)
    return nnUNetDataLoader(nnUNetDatasetBlosc2(str(out)), 1, patch, patch, labels, transforms=ComposeTransforms(steps))


def _nnunet_plans():
    from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

    configuration = {
        "architecture": {},
        "spacing": [1, 1, 1],
        "patch_size": [128] * 3,
        "normalization_schemes": ["ZScoreNormalization"] * 4,
        "use_mask_for_norm": [True] * 4,
        **dict.fromkeys(("resampling_fn_data", "resampling_fn_seg"), "resample_data_or_seg_to_shape"),
        "resampling_fn_data_kwargs": {"is_seg": False, "order": 3, "order_z": 0, "force_separate_z": None},
        "resampling_fn_seg_kwargs": {"is_seg": True, "order": 1, "order_z": 0, "force_separate_z": None},
    }
    return PlansManager(
        {
            "transpose_forward": [0, 1, 2],
            "image_reader_writer": "SimpleITKIO",
            "foreground_intensity_properties_per_channel": {str(channel): {} for channel in range(4)},
            "configurations": {"3d": configuration},
        }
    )
