"""A task's cases as a torch dataset."""

from collections.abc import Mapping
from typing import Any

import torch

from gliobench.config.labels import LabelScheme, find_scheme
from gliobench.config.task import find_task
from gliobench.data.cache import cache_folder
from gliobench.data.cohort import load_cohort
from gliobench.data.manifests import PARTS, Part
from gliobench.data.splits import split_cases, with_val_part
from gliobench.errors import InputError, unknown
from gliobench.io.files import PathLike
from gliobench.models.registry import find_model, shared_recipe
from gliobench.runtime.process_state import process_state_restored
from gliobench.training.datasets import CaseDataset, Patches, WholeCases


def dataset(
    task: PathLike,
    *,
    part: Part = "train",
    fold: int | None = None,
    data: PathLike | None = None,
    model: str | None = None,
    recipe: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    labels: str | None = None,
    seed: int = 0,
    partial: bool = False,
    cache: PathLike | None = None,
    jobs: int | None = None,
) -> CaseDataset:
    """One part of a fold. Items are `(scans, labels)`: augmented patches of one size for `train`, else whole cases.

    Args:
        part: `train`, `val` or `test`, exactly as `run` splits them.
        recipe, settings: They set the normalisation, patch and augmentation. Default: the task's recipe, or `common`.
        model: Take this model's recipes, which may include `paper`.
        labels: `regions` for float masks (C, D, H, W), or a label scheme. Default: class indices from 0, in the order
            background, necrosis, oedema, enhancing, and then any cavity or cyst.
        seed: For the patches and their augmentation.
    """
    if part not in PARTS:
        raise InputError(unknown("part", part, PARTS))
    if seed < 0:
        raise InputError(f"The seed must be 0 or more, not {seed}.")
    chosen_task, stated = find_task(task), find_scheme(labels) if labels and labels != "regions" else None
    with process_state_restored(torch.device("cpu")):
        if model:
            chosen_recipe = find_model(model).with_recipe(recipe, settings, chosen_task.recipe).recipe
        else:
            chosen_recipe = shared_recipe(recipe, settings, chosen_task.recipe)
        # An absolute path, since the dataset outlives this call, and the caller may change folder.
        cohort = load_cohort(chosen_task, data, cache_folder(cache).absolute(), jobs, partial)
        split = split_cases(chosen_task, cohort.patients, fold, cohort.manifest)
        split = with_val_part(split, cohort.patients, chosen_recipe.train.val_share)
        if not (cases := [cohort.cases[case] for case in split.cases(part)]):
            raise InputError(
                f"This split of {chosen_task.name} has no {part} part. The setting train.val_share makes one."
            )
        class_indices = LabelScheme.of(dict(enumerate(cohort.scheme.anatomy.tissues)))
        arguments = cases, cohort.scheme, chosen_recipe, stated or class_indices, labels == "regions"
        return Patches(*arguments, seed=seed) if part == "train" else WholeCases(*arguments)
