"""What a run is asked to do: a method, a task and a seed, checked to work together before any data is read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from gliobench.config.labels import Anatomy
from gliobench.config.recipe import Recipe
from gliobench.config.task import Task, find_task
from gliobench.data.cohort import Cohort
from gliobench.errors import InputError
from gliobench.io.files import PathLike, file_digest
from gliobench.models import pretrained
from gliobench.models.building import build, check_contract, on_meta_device
from gliobench.models.registry import MODELS, Method, find_model
from gliobench.pipeline.starting_weights import loads_weights
from gliobench.results.record import checked_name
from gliobench.runtime.process_state import seed_torch
from gliobench.training.trial import try_extensions

MAX_SEED = 2**32 - 1


@dataclass(frozen=True)
class Experiment:
    method: Method
    task: Task
    seed: int
    anatomy: Anatomy
    pretrained_weights: Path | None = None
    name: str | None = None

    @classmethod
    def of(
        cls, model: str, task: PathLike, recipe: PathLike | None, settings: Mapping[str, Any] | None, seed: int
    ) -> Self:
        chosen_model, chosen_task = find_model(model), find_task(task)
        method = chosen_model.with_recipe(recipe, settings, default=chosen_task.recipe)
        if not 0 <= seed <= MAX_SEED:
            raise InputError(f"--seed must be from 0 to {MAX_SEED}, not {seed}.")
        _check(method, chosen_task.anatomy)
        source = method.recipe.train.pretrained
        if not source:
            return cls(method, chosen_task, seed, chosen_task.anatomy)
        weights = pretrained.fetch(source)
        if pretrained.is_local(source):  # a record holds the file's name and digest, never its path
            without_path = {**(settings or {}), "train.pretrained": weights.name}
            method = chosen_model.with_recipe(recipe, without_path, chosen_task.recipe)
        experiment = cls(method, chosen_task, seed, chosen_task.anatomy, weights)
        experiment.network()  # fails now if the weights do not fit
        return experiment

    def named(self, name: str | None) -> Self:
        return replace(self, name=checked_name(name))

    def fitted_to(self, cohort: Cohort) -> Self:
        """A task that does not state its labels learns only from its data whether there is a cavity or a cyst."""
        anatomy = (self.task.scheme or cohort.scheme).anatomy
        if anatomy != self.anatomy:
            _check(self.method, anatomy)
        return replace(self, anatomy=anatomy)

    def check_extensions(self, stored: Recipe) -> None:
        """A run folder may come from a stranger, so resuming it calls no factory that the command does not name."""
        for name, section in stored.extensions.items():
            asked = getattr(self.method.recipe, name)
            if (section.factory, section.options, section.digest) != (asked.factory, asked.options, asked.digest):
                raise InputError(
                    f"The stored run asks to call {section.factory} with {section.options} as its {name}.factory, "
                    "which this command does not.\nGive another --out, or remove that folder."
                )

    def network(self, recipe: Recipe | None = None) -> nn.Module:
        """The network as it is before its first step. `recipe` is that of a stored run, which may be older."""
        network = self._untrained(recipe)
        if self.pretrained_weights:
            pretrained.start_from(network, self.pretrained_weights)
        return network

    @cached_property
    def pretrained_digest(self) -> str | None:
        return file_digest(self.pretrained_weights) if self.pretrained_weights else None

    @cached_property
    def loads_weights(self) -> bool:
        """Whether a user's model brings trained weights of its own. No shipped one does."""
        return self.method.model.name not in MODELS and loads_weights(self._untrained)

    @cached_property
    def has_batch_norm(self) -> bool:
        def search(network: nn.Module, _: torch.device) -> bool:
            return any(isinstance(module, nn.modules.batchnorm._BatchNorm) for module in network.modules())

        return on_meta_device(self.method.model, self.method.recipe, self.anatomy, search)

    def _untrained(self, recipe: Recipe | None = None) -> nn.Module:
        seed_torch(self.seed, torch.device("cpu"))
        return build(self.method.model, recipe or self.method.recipe, self.anatomy)


def _check(method: Method, anatomy: Anatomy) -> None:
    check_contract(method.model, method.recipe, anatomy)
    try_extensions(method.model, method.recipe, anatomy)
