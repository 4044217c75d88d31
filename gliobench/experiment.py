"""A model, a task, a recipe and a seed that are known to go together."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import torch
from torch import nn

from gliobench.data.cohort import Cohort
from gliobench.data.splits import Split, every_split, split_cases
from gliobench.errors import InputError
from gliobench.files import PathLike
from gliobench.models import pretrained
from gliobench.models.building import build, check_contract
from gliobench.planning import plan_training, starting_from
from gliobench.registry import Model, NamedRecipe, find_model
from gliobench.results.record import Plan
from gliobench.scoring.protocols import find_protocol
from gliobench.task import FOLDS, Task, find_task

MAX_SEED = 2**32 - 1

Fold = int | Literal["all"] | None


def check_fold(fold: Fold) -> None:
    if fold not in (None, "all", *range(FOLDS)):
        raise InputError(f"--fold must be from 0 to {FOLDS - 1}, or all, not {fold}.")


@dataclass(frozen=True)
class Experiment:
    model: Model
    task: Task
    recipe: NamedRecipe
    seed: int
    start: Path | None = None
    """Pretrained weights."""
    adapts_start: bool = False
    """Whether they are of another kind of network."""

    @classmethod
    def of(
        cls, model: str, task: PathLike, recipe: PathLike | None, settings: Mapping[str, Any] | None, seed: int
    ) -> Self:
        chosen_model, chosen_task = find_model(model), find_task(task)
        named = chosen_model.recipe(recipe, settings, default=chosen_task.recipe)
        find_protocol(chosen_task.protocol)
        if not 0 <= seed <= MAX_SEED:
            raise InputError(f"--seed must be from 0 to {MAX_SEED}, not {seed}.")
        check_contract(chosen_model, named.recipe)
        if not (source := named.recipe.train.pretrained):
            return cls(chosen_model, chosen_task, named, seed)
        start = pretrained.fetch(source)
        if pretrained.is_local(source):  # records hold no paths
            named = chosen_model.recipe(
                recipe, {**(settings or {}), "train.pretrained": start.name}, chosen_task.recipe
            )
        experiment = cls(chosen_model, chosen_task, named, seed, start)
        return replace(experiment, adapts_start=pretrained.adapts(experiment.network()))

    def network(self) -> nn.Module:
        """As it is before its first step."""
        torch.manual_seed(self.seed)
        network = build(self.model, self.recipe.recipe)
        if self.start:
            pretrained.start_from(network, self.start)
        return network

    def plans(self, cohort: Cohort, fold: Fold) -> list[tuple[Plan, Split]]:
        if fold == "all":
            splits = every_split(self.task, cohort.patients, cohort.manifest)
        else:
            splits = [split_cases(self.task, cohort.patients, fold, cohort.manifest)]
        plans = (plan_training(self.model, self.task, self.recipe, cohort, split, self.seed) for split in splits)
        return [
            (starting_from(plan, self.start, self.adapts_start) if self.start else plan, split)
            for plan, split in zip(plans, splits, strict=True)
        ]
