"""Reading a finished run back."""

from gliobench.io.files import PathLike
from gliobench.results.run import Run


def load(folder: PathLike) -> Run:
    """The run, cross-validation or evaluation in `folder`, as `run` or `evaluate` returned it."""
    return Run.read(folder)
