"""What `submit` was given, and the folder that its portal's scores belong in."""

from collections.abc import Sequence
from pathlib import Path

from gliobench.data.discovery import label_maps_in
from gliobench.errors import InputError
from gliobench.io.files import PathLike, digest, file_digest, listed_paths
from gliobench.results.folder import RUNS, RunFolder
from gliobench.results.package import PackageFolder
from gliobench.results.record import Result, Submitted
from gliobench.results.redaction import without_paths
from gliobench.results.run import is_cross_validation, run_folders


def submitted(sources: PathLike | Sequence[PathLike], name: str | None) -> tuple[RunFolder, Submitted | None]:
    """A single run keeps its own scores, and needs no description. Anything else is a system of its own."""
    given, folders = listed_paths(sources), [RunFolder(path) for path in run_folders(sources)]
    if not folders:
        raise InputError("Name what was submitted: at least one run folder.")
    if len(folders) == 1 and not folders[0].is_package:
        if folders[0].path.exists() and not folders[0].is_run:
            return _in_own_folder(_of_maps(folders[0].path, name))
        folders[0].result()
        if name:
            raise InputError(
                f"{folders[0].path} has its row already. --name is for an ensemble, a package or label maps."
            )
        return folders[0], None
    members = [without_paths(result) for folder in folders for result in _results(folder)]
    title = "+".join(dict.fromkeys(member.title for member in members))
    title += f" (ensemble of {len(members)})" if len(members) > 1 else " (package)"
    system = Submitted(title=name or title, digest=digest(sorted(map(_member_digest, members))), members=members)
    return (
        (RunFolder(given[0]), system) if len(given) == 1 and is_cross_validation(given[0]) else _in_own_folder(system)
    )


def _results(folder: RunFolder) -> list[Result]:
    return [run.result for run in PackageFolder(folder.path).read().runs] if folder.is_package else [folder.result()]


def _member_digest(member: Result) -> str:
    return digest([member.weights_digest, member.recipe_changes])


def _of_maps(path: Path, name: str | None) -> Submitted:
    with label_maps_in(path) as maps:
        contents = digest({case: file_digest(file) for case, file in maps.values()})
    return Submitted(
        title=f"{name}, label maps" if name else f"label maps [{contents[:6]}]", digest=contents, members=[]
    )


def _in_own_folder(system: Submitted) -> tuple[RunFolder, Submitted]:
    return RunFolder(RUNS / f"submitted-{system.digest[:12]}"), system
