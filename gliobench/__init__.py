"""Glioma segmentation on BraTS, from the raw download to a number that can be trusted.

Each verb of the command line is a function here. They
 are imported on first use, so that scoring never pays for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from gliobench.contract import Contract
from gliobench.errors import InputError

if TYPE_CHECKING:
    from gliobench.catalogue import catalogue
    from gliobench.data.cohort import prepare
    from gliobench.evaluation import evaluate
    from gliobench.inference.folders import predict
    from gliobench.profiling import profile
    from gliobench.results.leaderboard import leaderboard
    from gliobench.runner import run
    from gliobench.scoring.folders import score

    list = catalogue

# `list` is left out so that a star import does not hide the builtin.
__all__ = ["Contract", "InputError", "evaluate", "leaderboard", "predict", "prepare", "profile", "run", "score"]

_VERBS = {
    "evaluate": ("evaluation", "evaluate"),
    "leaderboard": ("results.leaderboard", "leaderboard"),
    "list": ("catalogue", "catalogue"),
    "predict": ("inference.folders", "predict"),
    "prepare": ("data.cohort", "prepare"),
    "profile": ("profiling", "profile"),
    "run": ("runner", "run"),
    "score": ("scoring.folders", "score"),
}


def __getattr__(name: str) -> object:
    if name not in _VERBS:
        raise AttributeError(f"module 'gliobench' has no attribute {name!r}")
    module, function = _VERBS[name]
    return getattr(import_module(f"gliobench.{module}"), function)
