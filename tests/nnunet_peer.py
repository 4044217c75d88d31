"""nnU-Net from PyPI, set up as its planner sets it up for BraTS: the reference in tests, and a peer in benchmarks."""

import json
from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support import MODALITIES

needs_nnunet = pytest.mark.skipif(not find_spec("nnunetv2"), reason='nnU-Net is not installed: pip install ".[peers]"')

DATASET, CONFIGURATION = "Dataset001_BraTS", "3d_fullres"
DATASET_JSON = {
    "channel_names": dict(zip("0123", MODALITIES, strict=True)),
    "labels": {"background": 0, "wt": [1, 2, 4], "tc": [1, 4], "et": 4},
    "regions_class_order": [2, 1, 4],
    "file_ending": ".nii.gz",
}
LABEL_OF_TISSUE = np.array([0, 1, 2, 4], np.int16)


def plans(model="nnunet", width=32, levels=6, patch=(128, 128, 128)):
    shape = {
        "n_stages": levels,
        "features_per_stage": [width * factor for factor in (1, 2, 4, 8, 10, 10)[:levels]],
        "conv_op": "torch.nn.modules.conv.Conv3d",
        "kernel_sizes": [[3, 3, 3]] * levels,
        "strides": [[1, 1, 1]] + [[2, 2, 2]] * (levels - 1),
        "conv_bias": True,
        "norm_op": "torch.nn.modules.instancenorm.InstanceNorm3d",
        "norm_op_kwargs": {"eps": 1e-5, "affine": True},
        "dropout_op": None,
        "dropout_op_kwargs": None,
        "nonlin": "torch.nn.LeakyReLU",
        "nonlin_kwargs": {"inplace": True},
    }
    kind, encoder, decoder_depth = {
        "nnunet": ("PlainConvUNet", {"n_conv_per_stage": [2] * levels}, 2),
        "nnunet-resenc": ("ResidualEncoderUNet", {"n_blocks_per_stage": [1, 3, 4, 6, 6, 6][:levels]}, 1),
    }[model]
    resampling = {"order_z": 0, "force_separate_z": None}
    configuration = {
        "architecture": {
            "network_class_name": f"dynamic_network_architectures.architectures.unet.{kind}",
            "arch_kwargs": shape | encoder | {"n_conv_per_stage_decoder": [decoder_depth] * (levels - 1)},
            "_kw_requires_import": ["conv_op", "norm_op", "dropout_op", "nonlin"],
        },
        "data_identifier": CONFIGURATION,
        "preprocessor_name": "DefaultPreprocessor",
        "batch_size": 2,
        "batch_dice": False,
        "spacing": [1, 1, 1],
        "patch_size": list(patch),
        "normalization_schemes": ["ZScoreNormalization"] * 4,
        "use_mask_for_norm": [True] * 4,
        **{f"resampling_fn_{what}": "resample_data_or_seg_to_shape" for what in ("data", "seg", "probabilities")},
        "resampling_fn_data_kwargs": {"is_seg": False, "order": 3, **resampling},
        "resampling_fn_seg_kwargs": {"is_seg": True, "order": 1, **resampling},
        "resampling_fn_probabilities_kwargs": {"is_seg": False, "order": 1, **resampling},
    }
    return {
        "dataset_name": DATASET,
        "plans_name": "nnUNetPlans",
        "transpose_forward": [0, 1, 2],
        "transpose_backward": [0, 1, 2],
        "image_reader_writer": "SimpleITKIO",
        "foreground_intensity_properties_per_channel": {channel: {} for channel in "0123"},
        "configurations": {CONFIGURATION: configuration},
    }


def environment(folder):
    """Its folders. Without worker processes for augmenting, all its work is done where it can be timed."""
    folders = {f"nnUNet_{name}": str(Path(folder, name).resolve()) for name in ("raw", "preprocessed", "results")}
    return folders | {"nnUNet_n_proc_DA": "0"}


def trainer(plans, monkeypatch, folder="nnunet"):
    from nnunetv2.training.dataloading.nnunet_dataset import nnUNetDatasetBlosc2
    from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

    for name, value in environment(folder).items():
        monkeypatch.setenv(name, value)
    unstarted = deepcopy(plans) | {"continue_training": False}
    made = nnUNetTrainer(unstarted, CONFIGURATION, "all", DATASET_JSON, torch.device("cpu"))
    Path(made.preprocessed_dataset_folder).mkdir(parents=True, exist_ok=True)
    with monkeypatch.context() as patch:  # it would look for a cached case to tell the format by
        patch.setattr(f"{nnUNetTrainer.__module__}.infer_dataset_class", lambda _: nnUNetDatasetBlosc2)
        made.initialize()
    return made


def paired_parameters(ours, theirs):
    """Both networks make their parameters in the same order."""
    pairs = list(zip(ours.parameters(), theirs.parameters(), strict=True))
    assert all(own.shape == other.shape for own, other in pairs)
    return pairs


@torch.no_grad()
def give_weights(ours, theirs):
    for own, other in paired_parameters(ours, theirs):
        other.copy_(own)


def export(network, trainer):
    """Leave `network`'s weights where `nnUNetv2_predict` looks for those of a finished run."""
    give_weights(network, trainer.network)
    trainer.configure_rotation_dummyDA_mirroring_and_inital_patch_size()  # which allows flips at test time
    trainer.save_checkpoint(str(Path(trainer.output_folder, "checkpoint_final.pth")))
    for name, content in {"plans": trainer.plans_manager.plans, "dataset": DATASET_JSON}.items():
        Path(trainer.output_folder_base, f"{name}.json").write_text(json.dumps(content))


def link_scans(case, folder):
    """Give the scans in the folder `case` the names that nnU-Net needs."""
    folder.mkdir(exist_ok=True)
    for channel, modality in enumerate(MODALITIES):
        (folder / f"{case.name}_{channel:04}.nii.gz").symlink_to((case / f"{case.name}_{modality}.nii.gz").resolve())
