"""Copying trained networks and their code into a package, and proving that the copy predicts the same."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

import torch

from gliobench.config.texts import map_texts, texts_in
from gliobench.errors import InputError, bulleted
from gliobench.io.files import file_digest
from gliobench.models.factories import explain
from gliobench.models.probing import CHANGED_CODE, take_probe
from gliobench.models.source import ModelSource, find_source, import_root
from gliobench.pipeline.ensemble import Ensemble, Member
from gliobench.results.folder import RunFolder
from gliobench.results.package import PackagedRun, PackageFile, PackageFolder, anonymous
from gliobench.results.redaction import placeholder, without_paths

CPU = torch.device("cpu")

# A shorter ID, like "7" or "case", would be found in any program.
_SHORTEST_TELLING_ID = 5
_QUOTED_PATH = re.compile(r"""["'](/[^"'\n]{2,200})["']""")
_TRIAL = "import sys; from gliobench.pipeline.packaging import try_package; try_package(sys.argv[1])"


def write_package(ensemble: Ensemble, folder: PackageFolder, included: Sequence[Path]) -> ModelSource:
    """Write the weights, recipes and code of `ensemble`. Returns all that was copied below `code`."""
    members, source = ensemble.members, ModelSource()
    factories = dict.fromkeys(member.method.model.factory for member in members)
    for factory in factories:
        found = find_source(factory.module, factory.file)
        source.files |= found.files
        source.libraries |= found.libraries
    roots = [import_root(factory.module, factory.file) for factory in factories if source.files]
    _refuse_what_stays_here(source, members, included)

    options = {text for member in members for text in texts_in(member.method.recipe.model)}
    files: dict[str, str] = {}
    for path in included:
        copied = (name for name, file in source.files.items() if file.samefile(path))
        name = next(copied, None) or _name_of(path, roots)
        source.files[name] = path
        files |= {placeholder(text): str(name) for text in options if _names_file(text, path)}
    _copy_code(source, folder.code)

    runs = []
    for index, member in enumerate(members):
        assert member.result is not None
        folder.weights(index).parent.mkdir(exist_ok=True)
        shutil.copyfile(member.weights, folder.weights(index))
        probe = member.result.network_probe or take_probe(member.load(CPU).network, member.method.recipe.data.patch)
        # A small test part's means are a patient's scores.
        result = without_paths(member.result).replace(scores={}, network_probe=probe)
        runs.append(
            PackagedRun(result=result, factory=str(member.method.model.factory), seen=anonymous(member.seen_cases()))
        )
    folder.seal(PackageFile(runs=runs, files=files))
    if any(member.result and member.result.model_digest for member in members):
        _check_self_contained(folder, roots)
    return source


def _name_of(path: Path, roots: list[Path]) -> PurePosixPath:
    """A file beside the model's code keeps its place there, where the code may look for it."""
    inside = [path.absolute().relative_to(root) for root in roots if path.absolute().is_relative_to(root)]
    if inside and ".." not in inside[0].parts:
        return PurePosixPath(inside[0].as_posix())
    return PurePosixPath("included", file_digest(path)[:8] + "".join(path.suffixes))


def _names_file(text: str, path: Path) -> bool:
    return os.path.realpath(os.path.expanduser(text)) == os.path.realpath(path)  # noqa: PTH111, as `text` may be any


def _copy_code(source: ModelSource, folder: Path) -> None:
    for name, path in source.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / name)
        # Python prefers any regular package of the same name to a folder without this file.
        for package in name.parents[:-1] if name.suffix == ".py" else []:
            (folder / package / "__init__.py").touch()


def _refuse_what_stays_here(source: ModelSource, members: list[Member], included: Sequence[Path]) -> None:
    """Code is copied as it is, so it must name neither the patients nor a file that only this machine has.

    A match can be harmless, and an edited model is no longer the run's, so `--include` vouches for a file of code.
    """
    runs = [RunFolder(member.weights.parent) for member in members]
    names = {name for run in runs for case, known in run.all_memberships().items() for name in (case, known.patient)}
    secrets = {name for name in names if len(name) >= _SHORTEST_TELLING_ID}
    secrets |= {str(data) for run in runs if (data := run.data())}
    secret = re.compile(rf"(?<![a-z0-9])({'|'.join(map(re.escape, secrets))})(?![a-z0-9])", re.IGNORECASE)
    options = map_texts(placeholder, [member.method.recipe.model for member in members])
    texts = {f"the model's option '{text}'": text for text in texts_in(options)}
    for path in sorted({path.resolve() for path in source.files.values()} ^ {path.resolve() for path in included}):
        content = path.read_bytes()
        lines = [] if b"\0" in content else content.decode(errors="replace").splitlines()
        texts |= {f"{path}, line {number},": line for number, line in enumerate(lines, 1)}
    problems = []
    for place, text in texts.items():
        if secrets and (found := secret.search(text)):
            problems.append(f"{place} names {found[0]}")
        problems += [f"{place} names the file {path}" for path in _QUOTED_PATH.findall(text) if _is_users_file(path)]
    if problems:
        raise InputError(
            f"A package holds no case IDs, and cannot rely on this machine's paths, but:{bulleted(problems)}"
            "Take these out. If a file of the model's code is fit to share as it is, say so with --include FILE."
        )


def _is_users_file(path: str) -> bool:
    return not path.startswith(("/proc/", "/sys/", "/etc/")) and os.path.isfile(path)  # noqa: PTH113, never raises


def _check_self_contained(folder: PackageFolder, roots: list[Path]) -> None:
    """Load the package in a new process and an empty folder, where the author's files cannot be found."""
    entries = [Path(entry).absolute() for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(str(entry) for entry in entries if entry not in roots)}
    with TemporaryDirectory() as empty:
        command = [sys.executable, "-P", "-c", _TRIAL, str(folder.path.absolute())]
        trial = subprocess.run(command, cwd=empty, env=environment, capture_output=True, text=True, check=False)
    if trial.returncode:
        problem = "\n".join(trial.stderr.strip().splitlines()[-2:])
        raise InputError(
            f"The package would not work away from this machine's files:{bulleted([problem])}"
            "Give each file that the model reads, or imports under a computed name, with --include FILE."
        )


def try_package(package: str) -> None:
    """Loading is the whole trial, since it compares each network's output on a fixed input with the stored one."""
    try:
        Ensemble(package, CPU)
    except Exception as error:
        sys.exit(str(error).partition(CHANGED_CODE)[0] if isinstance(error, InputError) else explain(error))
