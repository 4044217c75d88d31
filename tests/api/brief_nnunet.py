"""The real nnU-Net on the data set 1, with a narrow network and two steps for each of the folds given as arguments."""
# ruff: noqa: SIM112 - the variables are nnU-Net's

import json
import multiprocessing
import os
import sys
from pathlib import Path

import torch
from nnunetv2.experiment_planning import plan_and_preprocess_api as planning
from nnunetv2.experiment_planning.dataset_fingerprint.fingerprint_extractor import DatasetFingerprintExtractor
from nnunetv2.experiment_planning.verify_dataset_integrity import verify_dataset_integrity
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

# nnU-Net spawns a dozen pools, and each worker would spend seconds on importing torch.
forking = multiprocessing.get_context("fork")
multiprocessing.get_context = lambda method=None: forking

(raw,) = Path(os.environ["nnUNet_raw"]).iterdir()
verify_dataset_integrity(str(raw), num_processes=1)
extractor = DatasetFingerprintExtractor(1, num_processes=1)
extractor.num_foreground_voxels_for_intensitystats = 10_000  # by default, a hundred million
extractor.run()
planning.plan_experiments([1])
planning.preprocess([1], configurations=["3d_fullres"], num_processes=[1])

os.environ["nnUNet_n_proc_DA"] = "0"  # augment in this process, which planning does not allow
(folder,) = Path(os.environ["nnUNet_preprocessed"]).iterdir()
for fold in map(int, sys.argv[1:]):
    plans, dataset = (json.loads((folder / name).read_text()) for name in ("nnUNetPlans.json", "dataset.json"))
    network = plans["configurations"]["3d_fullres"]["architecture"]["arch_kwargs"]
    network["features_per_stage"] = [4] * network["n_stages"]
    trainer = nnUNetTrainer(plans | {"continue_training": False}, "3d_fullres", fold, dataset, torch.device("cpu"))
    trainer.num_epochs, trainer.num_iterations_per_epoch, trainer.num_val_iterations_per_epoch = 1, 2, 1
    trainer.run_training()
    trainer.inference_allowed_mirroring_axes = None
    trainer.perform_actual_validation()
