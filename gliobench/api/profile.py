"""`gliobench profile`: a model's parameters, MACs, latency and memory."""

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
    """Profile `model` as `recipe` configures it. `counts_only` skips whatever requires running the network."""
    chosen_device = pick_device(device, cpu_will_do=counts_only)
    with process_state_restored(chosen_device):
        return profile_method(find_model(model).with_recipe(recipe, settings), chosen_device, counts_only)
