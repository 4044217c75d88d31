"""Glioma segmentation on BraTS, from the raw download to a number that can be trusted.

Each command is also a function here, with `import_scores` for `import`. `create_model`, `dataset` and
`score_arrays` serve a training loop of one's own. The functions are imported on first use, so that scoring never
waits for torch to load.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from gliobench.config.contract import Contract
from gliobench.config.labels import Anatomy
from gliobench.errors import InputError

if TYPE_CHECKING:
    from gliobench.api.check import check
    from gliobench.api.compare import compare
    from gliobench.api.create_model import create_model
    from gliobench.api.dataset import dataset
    from gliobench.api.evaluate import evaluate
    from gliobench.api.export import export
    from gliobench.api.import_scores import import_scores
    from gliobench.api.leaderboard import leaderboard
    from gliobench.api.listing import listing
    from gliobench.api.load import load
    from gliobench.api.package import package
    from gliobench.api.predict import predict
    from gliobench.api.prepare import prepare
    from gliobench.api.profile import profile
    from gliobench.api.report import report
    from gliobench.api.run import run
    from gliobench.api.score import score
    from gliobench.api.score_arrays import score_arrays
    from gliobench.api.submit import submit
    from gliobench.api.sweep import sweep
    from gliobench.api.tune import tune
    from gliobench.api.tune_allocator import tune_allocator
    from gliobench.api.verify import verify

    list = listing

# `list` is left out so that a star import does not hide the builtin.
__all__ = [
    "Anatomy",
    "Contract",
    "InputError",
    "check",
    "compare",
    "create_model",
    "dataset",
    "evaluate",
    "export",
    "import_scores",
    "leaderboard",
    "load",
    "package",
    "predict",
    "prepare",
    "profile",
    "report",
    "run",
    "score",
    "score_arrays",
    "submit",
    "sweep",
    "tune",
    "tune_allocator",
    "verify",
]


def __getattr__(name: str) -> object:
    if name not in (*__all__, "list"):
        raise AttributeError(f"module 'gliobench' has no attribute {name!r}")
    function = "listing" if name == "list" else name
    return getattr(import_module(f"gliobench.api.{function}"), function)
