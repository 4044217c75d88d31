"""Checking that a stored run was made by today's code of its model."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import torch

from gliobench.data.cohort import Cohort
from gliobench.data.splits import Split
from gliobench.io.files import file_digest
from gliobench.models.probing import check_probe
from gliobench.models.registry import Model
from gliobench.models.weights import load_weights
from gliobench.pipeline.experiment import Experiment
from gliobench.pipeline.planning import plan_training
from gliobench.pipeline.resuming import has_finished
from gliobench.results.folder import RunFolder
from gliobench.results.record import Plan
from gliobench.runtime import distributed


@distributed.rank_zero_only
def stored_digest(model: Model, plans: Iterable[Plan], folder_of: Callable[[Plan], RunFolder]) -> str | None:
    """The digest that the runs of `plans` know `model` by.

    Earlier releases digested the bytes of the model's one file. A run that they began keeps that digest, which is
    part of its folder's name, and so do the other folds of its cross-validation.
    """
    if model.source_digest is None:
        return None
    old_digest = file_digest(model.factory.file)
    stored = (folder_of(plan.replace(model_digest=old_digest)).stored_plan() for plan in plans)
    return old_digest if any(plan and plan.model_digest == old_digest for plan in stored) else model.source_digest


def as_stored(
    experiment: Experiment, cohort: Cohort, splits: list[Split], folder_of: Callable[[Plan], RunFolder]
) -> Experiment:
    """`experiment`, with its model's `stored_digest`."""
    method, plans = experiment.method, (plan_training(experiment, cohort, split) for split in splits)
    digest = stored_digest(method.model, plans, folder_of)
    if digest == method.model.source_digest:
        return experiment
    return replace(experiment, method=replace(method, model=replace(method.model, source_digest=digest)))


@distributed.rank_zero_only
def check_finished(folder: RunFolder, plan: Plan, experiment: Experiment, device: torch.device) -> None:
    """Refuse to reuse a finished run if today's code computes something else from its weights."""
    if not (has_finished(folder, plan) and folder.weights.exists()):  # weights may be removed to save space
        return
    result = folder.result()
    if result.network_probe:
        network = experiment.network(result.recipe)
        load_weights(network, folder.weights)
        advice = "give another --out, or remove that folder, to train the new network"
        check_probe(result.network_probe, network.to(device), folder.weights, advice)
