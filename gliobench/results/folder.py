"""A run's folder: the names of its files, and the lock that lets only one process write there."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gliobench.config.labels import find_scheme
from gliobench.errors import InputError, bulleted
from gliobench.io.files import remove_abandoned_files, write_atomically
from gliobench.io.locks import locked
from gliobench.results.record import DataFile, Membership, PatientsFile, Plan, PortalScores, Result
from gliobench.scoring.table import Scores, by_case_csv, read_rows

RUNS = Path("runs")

_DIGEST_MEANINGS = {
    "model_digest": "the model's code has changed",
    "pretrained_digest": "it started from other weights",
    "evaluates": "it is not an evaluation of the same weights and settings, or of the same label maps",
    "given_name": "it has another --name",
    "data_digest": "the scans or their labels have changed",
    "split_digest": "the cases are split differently",
    "test_digest": "the test cases differ",
}


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.plan_file = path / "plan.json"
        self.split_file = path / "split.csv"
        self.patients_file = path / "patients.json"
        self.log_file = path / "log.jsonl"
        self.checkpoint = path / "checkpoint.pt"
        self.weights = path / "model.safetensors"
        self.training_copy = path / "training"  # only in a tuned run
        self.predictions = path / "predictions"
        self.cases_file = path / "cases.csv"
        self.data_file = path / "data.json"
        self.checksums_file = path / "checksums.sha256"
        self.tensorboard = path / "tensorboard"
        self.result_file = path / "result.json"  # written last: with it, the run is finished
        self.package_file = path / "gliobench-package.json"  # only in a package, which has none of the above

    @property
    def is_run(self) -> bool:
        """A package counts, since it stands in for runs wherever their weights are all that is needed."""
        return self.result_file.exists() or self.plan_file.exists() or self.is_package

    @property
    def is_package(self) -> bool:
        """Also one that has lost its description."""
        return self.package_file.exists() or (self.path / "weights" / "0.safetensors").exists()

    def result(self) -> Result:
        if self.result_file.exists():
            return Result.read(self.result_file)
        if self.plan_file.exists():
            raise InputError(f"The run in {self.path} has not finished. Run the same command again to resume it.")
        if self.is_package:
            raise InputError(f"{self.path} is a package, and holds no scores. `gliobench evaluate` makes some.")
        raise InputError(f"{self.path} is not a run folder: it has no result.json. Runs are under ./runs.")

    @property
    def has_training_copy(self) -> bool:
        """Whether this is a tuned run that keeps the weights and the records of the run that it was made from."""
        return self.training_copy.is_dir()

    @property
    def training(self) -> "RunFolder":
        """Where the records of the training are. A tuned run's own split holds only its test part."""
        return RunFolder(self.training_copy) if self.has_training_copy else self

    @property
    def records(self) -> list[Path]:
        """The files that say how the weights were trained, and on whom."""
        return [self.split_file, self.patients_file, self.result_file]

    def result_with_weights(self) -> Result:
        """The result, for work that needs the run's weights."""
        result = self.result()
        if not result.evaluates:
            return result
        if not result.tuned_on_val:
            raise InputError(f"{self.path} is an evaluation, and holds no weights. Give the run that it was made from.")
        if not (self.has_training_copy and all(path.exists() for path in self.training.records)):
            raise InputError(
                f"{self.path} has tuned settings, but lacks the weights or the record of their training.\n"
                "If `tune` wrote it, give the same `gliobench tune` command again, which adds them. "
                "If `evaluate` did, give the tuned run that it was made from."
            )
        return result.replace(network_probe=self.training.result().network_probe)

    def scores(self) -> Scores:
        result = self.result()
        penalised = {column: score.penalised for column, score in result.scores.items() if score.penalised}
        try:
            rows = read_rows(self.cases_file.read_text(encoding="utf-8"))
        except (ValueError, KeyError, TypeError):
            rows = {}
        if len(rows) != result.cases.test:
            raise InputError(f"{self.cases_file} is not the file that this run wrote. Restore it.")
        patients = {case: membership.patient for case, membership in self.memberships().items() if case in rows}
        return Scores(result.protocol, rows, penalised, str(find_scheme(result.labels)), patients)

    def official_file(self, edition: str) -> Path:
        return self.path / f"official-{edition}.json"

    def official(self) -> list[PortalScores]:
        return [PortalScores.read(path) for path in sorted(self.path.glob(self.official_file("*").name))]

    def write_cases(self, cases: dict[str, Membership], data: Path) -> None:
        write_atomically(
            self.split_file, by_case_csv(("part",), {case: [membership.part] for case, membership in cases.items()})
        )
        PatientsFile(cases=cases).write(self.patients_file)
        DataFile(path=str(data.absolute())).write(self.data_file)

    def data(self) -> Path | None:
        """The folder that the run read its scans from, if it still exists."""
        path = Path(DataFile.read(self.data_file).path) if self.data_file.exists() else None
        return path if path and path.exists() else None

    def memberships(self) -> dict[str, Membership]:
        return PatientsFile.read(self.patients_file).cases

    def all_memberships(self) -> dict[str, Membership]:
        """For a tuned run, also of the cases that its weights trained and validated on."""
        return self.memberships() | self.training.memberships()

    def stored_plan(self) -> Plan | None:
        return Plan.read(self.plan_file) if self.plan_file.exists() else None

    @contextmanager
    def claimed_for(self, plan: Plan, replaces: Callable[[Plan], bool] = lambda _: False) -> Iterator[None]:
        """Lock the folder for `plan`. It must be new or empty, or hold the same plan, or one that it `replaces`."""
        self.path.mkdir(parents=True, exist_ok=True)
        if not self.plan_file.exists():
            check_empty(self.path)
        with ExitStack() as lock:
            try:
                lock.enter_context(locked(self.path / ".lock", wait=False))
            except TimeoutError:
                raise InputError(f"Another process is using {self.path}. Wait for it, or give another --out.") from None
            if (stored := self.stored_plan()) and not replaces(stored):
                self._check_same(stored, plan)
            else:
                plan.write(self.plan_file)
            remove_abandoned_files(self.path)
            remove_abandoned_files(self.predictions)
            yield

    def _check_same(self, stored: Plan, plan: Plan) -> None:
        was, now = stored.identity(), plan.identity()
        if differences := [
            _DIGEST_MEANINGS.get(key, f"{key.removeprefix('recipe.')} was {was.get(key)}, and is now {now.get(key)}")
            for key in was | now
            if was.get(key) != now.get(key)
        ]:
            raise InputError(
                f"{self.path} holds a different run:{bulleted(differences)}Give another --out, or remove that folder."
            )


def prediction_path(folder: Path, case: str) -> Path:
    return folder / f"{case}.nii.gz"


def check_empty(folder: Path) -> None:
    if any(folder.glob("[!.]*")):
        raise InputError(f"{folder} holds other files. Give --out a new or empty folder.")
