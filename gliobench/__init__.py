"""Glioma segmentation on BraTS, from the raw download to a number that can be trusted.

Each verb of the command line is a function here, `import` being `import_scores`. They are imported on first
use, so that scoring never pays for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from gliobench.contract import Contract
from gliobench.errors import InputError

if TYPE_CHECKING:
    from gliobench.analysis.comparison import compare
    from gliobench.catalogue import catalogue
    from gliobench.checking import check
    from gliobench.data.cohort import prepare
    from gliobench.evaluation import evaluate
    from gliobench.inference.folders import predict
    from gliobench.pages.leaderboard import leaderboard
    from gliobench.pages.report import report
    from gliobench.portal.importing import import_scores
    from gliobench.portal.submission import submit
    from gliobench.profiling import profile
    from gliobench.runner import run
    from gliobench.scoring.arrays import score_arrays
    from gliobench.scoring.folders import score
    from gliobench.sweeping.sweep import sweep
    from gliobench.verification import verify

    list = catalogue

# `list` is left out so that a star import does not hide the builtin.
__all__ = [
    "Contract",
    "InputError",
    "check",
    "compare",
    "evaluate",
    "import_scores",
    "leaderboard",
    "predict",
    "prepare",
    "profile",
    "report",
    "run",
    "score",
    "score_arrays",
    "submit",
    "sweep",
    "verify",
]

_MODULES = {
    "list": "catalogue",
    "check": "checking",
    "compare": "analysis.comparison",
    "evaluate": "evaluation",
    "import_scores": "portal.importing",
    "leaderboard": "pages.leaderboard",
    "predict": "inference.folders",
    "prepare": "data.cohort",
    "profile": "profiling",
    "report": "pages.report",
    "run": "runner",
    "score": "scoring.folders",
    "score_arrays": "scoring.arrays",
    "submit": "portal.submission",
    "sweep": "sweeping.sweep",
    "verify": "verification",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'gliobench' has no attribute {name!r}")
    return getattr(import_module(f"gliobench.{_MODULES[name]}"), "catalogue" if name == "list" else name)
