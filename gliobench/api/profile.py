"""`gliobench profile`: what a model costs."""

from collections.abc import Mapping
from typing import Any

from gliobench.inference.profiling import Profile, profile_method
from gliobench.io.files import PathLike
from gliobench.models.registry import find_model
from gliobench.runtime.device import pick_device
from gliobench.runtime.process_state import process_state_restored


def profile(
    model: str,
    *,
    recipe: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    counts_only: bool = False,
) -> Profile:
    """The cost of `model` as `recipe` sizes and runs it. `counts_only` leaves out what takes running it."""
    chosen_device = pick_device(device)
    with process_state_restored(chosen_device):
        return profile_method(find_model(model).with_recipe(recipe, settings), chosen_device, counts_only)
