"""Whether a run's steps go through `torch.compile`."""

import math
import os
import shutil
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import torch

from gliobench.config.recipe import Recipe
from gliobench.errors import InputError
from gliobench.models.factories import explain

# Compiling takes minutes. For scale, 20,000 patches of 128³ train for half an hour at 0.1 s a patch.
MIN_VOXELS_TO_COMPILE = 20_000 * 128**3


def is_worth_compiling(recipe: Recipe, training_cases: int, device: torch.device) -> bool:
    """Only for a long run on a GPU. On a CPU the compiled steps of both papers' networks are no faster."""
    voxels = recipe.train.total_steps(training_cases) * recipe.train.batch * math.prod(recipe.data.patch)
    return device.type == "cuda" and voxels >= MIN_VOXELS_TO_COMPILE and _has_triton(device)


def _has_triton(device: torch.device) -> bool:
    """Triton needs an Ampere GPU or newer, and a C compiler with Python's headers to build its launcher."""
    has_compiler = any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang")))
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    return (
        bool(find_spec("triton")) and has_compiler and has_headers and torch.cuda.get_device_capability(device)[0] >= 8
    )


@contextmanager
def compiler_advice() -> Iterator[None]:
    try:
        yield
    except torch._dynamo.exc.TorchDynamoException as error:
        raise InputError(f"torch.compile failed with {explain(error)}\nAdd --set train.compile=false.") from error
