"""A package on disk: trained networks with their recipes and code, and nothing that names a patient."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path

from pydantic import Field

from gliobench.config.official_cases import has_known_patient, official_cases, patient_of
from gliobench.config.schema import Frozen
from gliobench.data.patients import SAME_SCANS
from gliobench.errors import InputError, bulleted
from gliobench.io.files import digest
from gliobench.results.checksums import altered_files, write_checksums
from gliobench.results.folder import RunFolder
from gliobench.results.record import Result, Stored

# The public cohorts that gliobench has no list of, by the form of their IDs.
_NUMBERED_IDS = ("BraTS-GLI-{}-000", "BraTS-SSA-{}-000", "BraTS-PED-{}-000", "UPENN-GBM-{}", "UCSF-PDGM-{}")


class SeenCase(Frozen):
    """What is kept of a case that a network trained or validated on."""

    scans: str
    """The SHA-256 of its voxels, which only someone who has the scans can match."""
    public_patient: str | None = None
    """A digest of the patient, in a public cohort only. Any other ID is left out: guessing would undo its digest."""


class PackagedRun(Frozen):
    result: Result
    """Without scores, and with placeholders for paths."""
    factory: str
    seen: list[SeenCase] = Field(min_length=1)


class PackageFile(Stored):
    runs: list[PackagedRun] = Field(min_length=1)
    files: dict[str, str] = Field(default_factory=dict)
    """For each option's value that names a file, where its copy is below `code`."""


class PackageFolder:
    def __init__(self, path: Path) -> None:
        self.path, self._folder = path, RunFolder(path)
        self.description = self._folder.package_file
        self.code = path / "code"

    def weights(self, index: int) -> Path:
        return self.path / "weights" / f"{index}.safetensors"

    def file(self, name: str) -> Path:
        path = (self.code / name).resolve()
        if not (path.is_relative_to(self.code.resolve()) and path.is_file()):
            raise InputError(f"{self.description} names {name}, which is not in the package. Get a new copy.")
        return path

    def seal(self, package: PackageFile) -> None:
        package.write(self.description)
        write_checksums(self._folder, self._files())

    def read(self) -> PackageFile:
        """The description, if everything that decides a prediction is still as it was sealed."""
        if problems := altered_files(self._folder, self._files()):
            raise InputError(
                f"The package {self.path} is not as `gliobench package` wrote it:{bulleted(problems)}"
                "Get a new copy, or package the runs again."
            )
        return PackageFile.read(self.description)

    def _files(self) -> list[Path]:
        """The Dockerfile and what goes with it are there to be adapted, so they have no checksum."""
        code = [path for path in self.code.rglob("*") if "__pycache__" not in path.relative_to(self.code).parts]
        files = [self.description, *self.weights(0).parent.glob("*"), *code]
        return [path for path in files if not path.name.startswith(".")]  # file managers leave hidden files


def anonymous(seen_cases: Mapping[str, Sequence[str]]) -> list[SeenCase]:
    """From cases with the keys of their patients. The order says nothing about the cases either."""
    seen = (
        SeenCase(
            scans=next(mark.removeprefix(SAME_SCANS) for mark in marks if mark.startswith(SAME_SCANS)),
            public_patient=digest(patient_of(case)) if has_known_patient(case) else None,
        )
        for case, marks in seen_cases.items()
    )
    return sorted(seen, key=lambda case: case.scans)


def recognisable(seen: Sequence[SeenCase]) -> dict[str, list[str]]:
    """The reverse of `anonymous`, as far as it goes: a public patient gets one of their IDs, any other case none."""
    wanted, names = {case.public_patient for case in seen if case.public_patient}, dict[str | None, str]()
    for name in _public_ids():
        if len(names) == len(wanted):
            break
        if (patient := digest(patient_of(name))) in wanted:
            names.setdefault(patient, name)
    cases = {name: [patient_of(name)] for name in names.values()}
    for case in seen:
        cases.setdefault(names.get(case.public_patient, "unnamed"), []).append(SAME_SCANS + case.scans)
    return cases


def _public_ids() -> Iterator[str]:
    yield from official_cases()
    for number, form in product(range(100_000), _NUMBERED_IDS):
        yield form.format(f"{number:05d}")
