"""`gliobench package`: trained networks in one folder that works on any machine, without patient data."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from gliobench.config.labels import LabelScheme, find_scheme
from gliobench.errors import InputError
from gliobench.io.files import PathLike, listed_paths
from gliobench.pipeline.ensemble import Ensemble
from gliobench.pipeline.packaging import CPU, write_package
from gliobench.portal.container import write_container
from gliobench.results.folder import RunFolder, check_empty
from gliobench.results.package import PackageFolder
from gliobench.results.run import run_folders
from gliobench.runtime.process_state import process_state_restored


@dataclass(frozen=True)
class Package:
    folder: Path
    networks: int
    code: list[str]
    """The user's own files that it holds."""
    scheme: LabelScheme
    """The labels that its container writes."""

    def __fspath__(self) -> str:
        return str(self.folder)


def package(
    runs: PathLike | Sequence[PathLike],
    *,
    out: PathLike,
    include: PathLike | Sequence[PathLike] = (),
    out_labels: str | None = None,
) -> Package:
    """Write the weights, recipes and model code of `runs` into `out`, which `predict`, `evaluate` and `submit` accept.

    Args:
        runs: Run folders or cross-validations. Together they predict as an ensemble.
        out: A new or empty folder.
        include: Other files that the model reads. They must hold no patient data.
        out_labels: The label scheme that the container writes. Default: that of the first run.
    """
    out, included, stated = Path(out), listed_paths(include), find_scheme(out_labels) if out_labels else None
    for path in run_folders(runs):
        if path.is_file() or RunFolder(path).is_package:
            raise InputError(f"{path} is not a run folder. Only a run says which patients its weights have seen.")
    if absent := [path for path in included if not path.is_file() or path.name.startswith(".")]:
        raise InputError(f"--include takes files that are not hidden, and {absent[0]} is not one.")
    check_empty(out)
    with process_state_restored(CPU):
        ensemble = Ensemble(runs, CPU)
        scheme = stated or ensemble.scheme
        out.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".draft-", dir=out) as draft:  # so that a refused package leaves no file
            source = write_package(ensemble, PackageFolder(Path(draft)), included)
            write_container(Path(draft), scheme, source.libraries)
            for path in list(Path(draft).iterdir()):
                path.rename(out / path.name)
    return Package(out, len(ensemble.members), sorted(map(str, source.files)), scheme)
