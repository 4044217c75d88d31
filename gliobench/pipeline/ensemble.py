"""Trained networks, from run folders or from weights trained elsewhere, alone or together."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from gliobench.config.labels import SCHEMES, LabelScheme, find_scheme
from gliobench.config.recipe import AFTER_TRAINING, Recipe
from gliobench.config.schema import flatten, nest
from gliobench.errors import InputError
from gliobench.inference.segmenter import Predictor
from gliobench.io.files import PathLike, digest, file_digest
from gliobench.models.building import build, check_contract
from gliobench.models.registry import Method, differences, find_model, stored_model
from gliobench.models.weights import load_weights
from gliobench.results.folder import RunFolder
from gliobench.results.record import Result
from gliobench.results.run import run_folders
from gliobench.runtime.device import Hardware, fastest_precision

# Only this many bytes of weights stay in memory. Further members are reloaded for each case, so any number fits.
RESIDENT_BYTES = 2 * 2**30


@dataclass(frozen=True)
class Member:
    method: Method
    weights: Path
    weights_digest: str
    scheme: LabelScheme
    """That of the task that it was trained on."""
    result: Result | None
    """None for weights trained elsewhere."""

    def hardware(self, device: torch.device) -> Hardware:
        # A network trained in 16 bits predicts in whichever 16-bit type this device supports, or else in float32.
        return Hardware(
            device, "float32" if self.method.recipe.train.precision == "float32" else fastest_precision(device)
        )

    def seen_cases(self) -> dict[str, list[str]]:
        """The cases that it trained or validated on, each with the keys that its patient is recognised by."""
        cases = RunFolder(self.weights.parent).memberships() if self.result else {}
        return {case: membership.marks for case, membership in cases.items() if membership.part != "test"}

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
    ) -> None:
        """`sources` are run folders, or files of weights for `model` under `recipe`, on a task with `scheme`."""
        paths = run_folders(sources)
        if not paths:
            raise InputError("Name at least one run folder.")
        if (model or recipe) and not any(path.is_file() for path in paths):
            raise InputError("--model and --recipe describe a file of weights. A run folder already records both.")
        self.device = device
        self.members = [
            _from_file(path, model, recipe, settings, scheme or SCHEMES["brats"])
            if path.is_file()
            else _from_run(path, settings or {})
            for path in paths
        ]
        if others := [member for member in self.members if member.scheme.anatomy != self.scheme.anatomy]:
            raise InputError(
                "The members of an ensemble must segment the same tissues, but one was trained on the labels "
                f"{self.scheme}, and another on {others[0].scheme}."
            )
        self._resident: dict[int, Predictor] = {}
        for _ in self:  # load every member now, so that mismatched weights fail before any scan is read
            pass

    def __iter__(self) -> Iterator[Predictor]:
        total_bytes = 0
        for index, member in enumerate(self.members):
            predictor = self._resident.get(index) or member.load(self.device)
            total_bytes += member.weights.stat().st_size
            if total_bytes <= RESIDENT_BYTES or not index:
                self._resident[index] = predictor
            yield predictor

    @property
    def scheme(self) -> LabelScheme:
        """The first member's, in which predictions are written unless a task or portal needs another."""
        return self.members[0].scheme

    @property
    def results(self) -> list[Result]:
        """The results of the members that come from run folders."""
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


def _from_run(path: Path, settings: Mapping[str, Any]) -> Member:
    folder = RunFolder(path)
    result = folder.result()
    if result.evaluates:
        raise InputError(f"{path} is an evaluation, and holds no weights. Give the run that it was made from.")
    if retraining := [key for key in flatten(settings) if not key.startswith(AFTER_TRAINING)]:
        raise InputError(
            f"{retraining[0]} cannot change once a network is trained; only keys under infer. and post. can.\n"
            "Use `gliobench run` to change any other key."
        )
    if not folder.weights.exists() or file_digest(folder.weights) != result.weights_digest:
        raise InputError(f"{folder.weights} is not the file that this run wrote. Restore it, or train again.")
    model = stored_model(result.model, result.recipe.model)
    if model.source_digest != result.model_digest:
        raise InputError(
            f"{model.factory.file} has changed since {path} was trained.\n"
            f"Restore it, or give {folder.weights} in place of the run, with --model and --recipe."
        )
    recipe = Recipe.parse(nest(flatten(result.recipe.model_dump()) | flatten(settings)), "recipe")
    changes = result.recipe_changes | differences(result.recipe, recipe)
    method = Method(model, recipe, result.recipe_name, result.recipe_version, changes, result.recipe)
    return Member(method, folder.weights, result.weights_digest, find_scheme(result.labels), result)


def _from_file(
    path: Path, name: str | None, source: PathLike | None, settings: Mapping[str, Any] | None, scheme: LabelScheme
) -> Member:
    if name is None:
        raise InputError(f"{path} is a file, not a run folder. If it holds weights, name their model with --model.")
    method = find_model(name).with_recipe(source, settings)
    check_contract(method.model, method.recipe, scheme.anatomy, training=False)
    return Member(method, path, file_digest(path), scheme, None)
