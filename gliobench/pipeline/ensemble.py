"""Trained networks, from run folders, packages or weights trained elsewhere, alone or together."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gliobench.config.arrays import Array
from gliobench.config.labels import MODALITIES, SCHEMES, LabelScheme, find_scheme
from gliobench.config.recipe import AFTER_TRAINING, Recipe
from gliobench.config.schema import flatten, nest
from gliobench.data.cache import CachedCase
from gliobench.data.cohort_checks import skull_problems
from gliobench.data.problems import refuse_cases
from gliobench.data.resampling import to_own_grid
from gliobench.errors import InputError
from gliobench.inference.segmenter import Predictor, segment
from gliobench.io.files import PathLike, digest, file_digest
from gliobench.models.building import build, check_contract
from gliobench.models.packaged import PackagedCode, PackagedFactory
from gliobench.models.probing import check_probe
from gliobench.models.registry import Method, Model, differences, find_model, stored_model
from gliobench.models.weights import load_weights
from gliobench.results.folder import RunFolder
from gliobench.results.package import PackageFolder, SeenCase, recognisable
from gliobench.results.record import Result
from gliobench.results.run import run_folders
from gliobench.runtime.device import Hardware, fastest_precision

# Only this many bytes of weights stay in memory. Further members are reloaded for each case, so any number fits.
RESIDENT_BYTES = 2 * 2**30

_ADVICE_ON_CHANGED_CODE = (
    "train again.\n"
    "To run the old weights in the new code, give their file in place of the run, with --model and --recipe"
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Member:
    method: Method
    weights: Path
    weights_digest: str
    scheme: LabelScheme
    """That of the task that it was trained on."""
    result: Result | None
    """None for weights trained elsewhere."""
    seen: list[SeenCase] | None = None
    """What a package has in place of a run's list of patients."""

    def hardware(self, device: torch.device) -> Hardware:
        # A network trained in 16 bits predicts in whichever 16-bit type this device supports, or else in float32.
        return Hardware(
            device, "float32" if self.method.recipe.train.precision == "float32" else fastest_precision(device)
        )

    def seen_cases(self) -> dict[str, list[str]]:
        """The cases that it trained or validated on, each with the keys that its patient is recognised by."""
        if self.seen is not None:
            return recognisable(self.seen)
        cases = RunFolder(self.weights.parent).all_memberships() if self.result else {}
        return {case: membership.marks for case, membership in cases.items() if membership.part != "test"}

    def all_cases(self) -> dict[str, list[str]]:
        """The same with its test cases, if its run folder is at hand."""
        if self.seen is not None or self.result is None:
            return self.seen_cases()
        cases = RunFolder(self.weights.parent).all_memberships()
        return {case: membership.marks for case, membership in cases.items()}

    def with_settings(self, settings: Mapping[str, Any]) -> "Member":
        method = self.method
        recipe = Recipe.parse(nest(flatten(method.recipe.model_dump()) | flatten(settings)), "recipe")
        changes = method.recipe_changes | differences(method.recipe, recipe)
        return replace(self, method=replace(method, recipe=recipe, recipe_changes=changes))

    def without(self, absent: Collection[str]) -> "Member":
        shown = self.method.recipe.infer.modalities
        if not (remaining := [modality for modality in shown if modality not in absent]):
            raise InputError(f"Without {' and '.join(shown)}, the network has no scan left to look at.")
        return self if len(remaining) == len(shown) else self.with_settings({"infer.modalities": remaining})

    def load(self, device: torch.device) -> Predictor:
        network, hardware = build(self.method.model, self.method.recipe, self.scheme.anatomy), self.hardware(device)
        load_weights(network, self.weights)
        return Predictor(hardware.place(network), self.method.recipe, hardware)


class Ensemble:
    """Iterating gives each member's predictor in turn."""

    def __init__(
        self,
        sources: PathLike | Sequence[PathLike],
        device: torch.device,
        settings: Mapping[str, Any] | None = None,
        model: str | None = None,
        recipe: PathLike | None = None,
        scheme: LabelScheme | None = None,
        absent: Collection[str] = (),
    ) -> None:
        """`sources` are run folders, packages, or files of weights for `model` under `recipe`, on a task with
        `scheme`. No member is shown the modalities in `absent`.
        """
        paths = run_folders(sources)
        if not paths:
            raise InputError("Name at least one run folder.")
        if (model or recipe) and not any(path.is_file() for path in paths):
            raise InputError("--model and --recipe describe a file of weights. A run folder already records both.")
        self.device = device
        members = []
        for path in paths:
            if path.is_file():
                members.append(_from_file(path, model, recipe, settings, scheme or SCHEMES["brats"]))
            else:
                members += _from_folder(path, settings or {})
        self.members = [member.without(absent) for member in members]
        if others := [member for member in self.members if member.scheme.anatomy != self.scheme.anatomy]:
            raise InputError(
                "The members of an ensemble must segment the same tissues, but one was trained on the labels "
                f"{self.scheme}, and another on {others[0].scheme}."
            )
        _warn_of_unused_tuning(self.members)
        self._resident: dict[int, Predictor] = {}
        # Every member is loaded now, so that mismatched weights or changed code fail before any scan is read.
        for member, predictor in zip(self.members, self, strict=True):
            if member.result:
                check_probe(member.result.network_probe, predictor.network, member.weights, _ADVICE_ON_CHANGED_CODE)

    def __iter__(self) -> Iterator[Predictor]:
        total_bytes = 0
        for index, member in enumerate(self.members):
            predictor = self._resident.get(index) or member.load(self.device)
            total_bytes += member.weights.stat().st_size
            if total_bytes <= RESIDENT_BYTES or not index:
                self._resident[index] = predictor
            yield predictor

    def label_map(self, case: CachedCase, scheme: LabelScheme) -> Array:
        """The voxels that a prediction's file would hold."""
        return np.asarray(np.array(scheme.values, np.uint8)[to_own_grid(segment(self, case), case.summary.geometry)])

    def check_skulls(self, cases: Sequence[CachedCase]) -> None:
        """A network that never saw a skull takes much of one for tumour. So may weights from elsewhere."""
        if any(member.result is None or member.result.task.skull_stripped for member in self.members):
            refuse_cases(
                skull_problems(cases, "use a network that was trained with skulls (`predict --with-skull` says so)")
            )

    @property
    def scheme(self) -> LabelScheme:
        """The first member's, in which predictions are written unless a task or portal needs another."""
        return self.members[0].scheme

    @property
    def modalities(self) -> list[str]:
        """Those that any member is shown."""
        shown = {modality for member in self.members for modality in member.method.recipe.infer.modalities}
        return [modality for modality in MODALITIES if modality in shown]

    @property
    def results(self) -> list[Result]:
        """The results of the members that come from run folders or packages."""
        return [member.result for member in self.members if member.result]

    @property
    def digest(self) -> str:
        """A digest of everything that determines the ensemble's predictions."""
        return digest(
            [
                (member.weights_digest, member.method.model.source_digest, member.method.recipe.model_dump())
                for member in self.members
            ]
        )


def _warn_of_unused_tuning(members: list[Member]) -> None:
    first = members[0].method.recipe
    tuned = [member.method.recipe for member in members if member.result and member.result.tuned_on_val]
    if any((recipe.infer.threshold, recipe.post) != (first.infer.threshold, first.post) for recipe in tuned):
        log.warning("An ensemble has its first member's threshold and post-processing, not those tuned for the others.")


def _from_folder(path: Path, settings: Mapping[str, Any]) -> list[Member]:
    members = _from_package(PackageFolder(path)) if RunFolder(path).is_package else [_from_run(path)]
    if retraining := [key for key in flatten(settings) if not key.startswith(AFTER_TRAINING)]:
        raise InputError(
            f"{retraining[0]} cannot change once a network is trained; only keys under infer. and post. can.\n"
            "Use `gliobench run` to change any other key."
        )
    return [member.with_settings(settings) for member in members]


def _from_run(path: Path) -> Member:
    folder = RunFolder(path)
    result = folder.result_with_weights()
    if not folder.weights.exists() or file_digest(folder.weights) != result.weights_digest:
        raise InputError(f"{folder.weights} is not the file that this run wrote. Restore it, or train again.")
    model = stored_model(result.model, result.recipe.model)
    # A run from before probes were stored has only a digest of the file's bytes to go by.
    if (
        result.model_digest
        and not result.network_probe
        and result.model_digest not in (model.source_digest, file_digest(model.factory.file))
    ):
        raise InputError(
            f"{model.factory.file} has changed since {path} was trained.\n"
            f"Restore it, or give {folder.weights} in place of the run, with --model and --recipe."
        )
    return _trained(model, folder.weights, result)


def _from_package(folder: PackageFolder) -> list[Member]:
    package, members = folder.read(), []
    code = PackagedCode(folder.code.absolute(), {text: folder.file(name) for text, name in package.files.items()})
    for index, run in enumerate(package.runs):
        module, _, attribute = run.factory.partition(":")
        if code.holds(module):
            model = Model(run.result.model, PackagedFactory(module, attribute, code=code))
        else:
            model = stored_model(run.result.model, run.result.recipe.model)
        members.append(_trained(model, folder.weights(index), run.result, run.seen))
    return members


def _trained(model: Model, weights: Path, result: Result, seen: list[SeenCase] | None = None) -> Member:
    # It is the trained network that is evaluated, so a harmless edit to the code makes no new evaluation.
    recipe, model = result.recipe, replace(model, source_digest=result.model_digest)
    method = Method(model, recipe, result.recipe_name, result.recipe_version, result.recipe_changes)
    return Member(method, weights, result.weights_digest, find_scheme(result.labels), result, seen)


def _from_file(
    path: Path, name: str | None, source: PathLike | None, settings: Mapping[str, Any] | None, scheme: LabelScheme
) -> Member:
    if name is None:
        raise InputError(f"{path} is a file, not a run folder. If it holds weights, name their model with --model.")
    method = find_model(name).with_recipe(source, settings)
    check_contract(method.model, method.recipe, scheme.anatomy, training=False)
    return Member(method, path, file_digest(path), scheme, None)
