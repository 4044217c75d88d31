"""Checking a finished run: its files against each other, then against the scans."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch

from gliobench.config.labels import find_scheme
from gliobench.config.schema import flatten
from gliobench.data.cohort import Cohort, inspect_cohort
from gliobench.errors import InputError, abridged, counted
from gliobench.io.files import PathLike, digest, file_digest
from gliobench.io.nifti import read_volume
from gliobench.pipeline.ensemble import Ensemble
from gliobench.pipeline.stages import score_predictions
from gliobench.results.checksums import altered_files
from gliobench.results.environment import describe_environment
from gliobench.results.folder import RunFolder, prediction_path
from gliobench.results.origins import origins_of
from gliobench.results.record import JUDGED, Plan, Result
from gliobench.results.run import Run, is_cross_validation, run_folders
from gliobench.runtime.progress import track
from gliobench.scoring.table import Scores, by_case_csv

# Other hardware or software rounds differently, which changes a few voxels at a tumour's edge.
MAX_CHANGED_FRACTION = 0.02
MIN_TOLERATED_VOXELS = 20

_SCORE_TOLERANCE = 1e-9
_CHECKS_NEEDING_DATA = ("Data", "Scoring again", "Predicting again")


class Check(NamedTuple):
    run: Path
    name: str
    outcome: Literal["passed", "skipped", "failed"]
    detail: str


@dataclass(frozen=True)
class Verification:
    checks: list[Check]

    @property
    def ok(self) -> bool:
        """Nothing failed, though something may have been skipped."""
        return all(check.outcome != "failed" for check in self.checks)


def verify_run(
    path: Path, data: PathLike | None, cache: PathLike | None, device: torch.device, jobs: int | None
) -> Verification:
    verifiers = [_Verifier(folder, folder.result()) for folder in map(RunFolder, run_folders(path))]
    checks: list[Check] = []
    for verifier in verifiers:
        checks += [*verifier.files(), *verifier.against_data(data, cache, device, jobs)]
    if is_cross_validation(path) and Verification(checks).ok:
        pooled = RunFolder(path).cases_file
        same = pooled.exists() and pooled.read_bytes() in _as_ever_written(Run.read(path).scores)
        detail = f"{pooled.name} {'holds' if same else 'does not hold'} the rows of the folds"
        checks.append(Check(path, "Pooling", "passed" if same else "failed", detail))
    return Verification(checks)


def _as_ever_written(scores: Scores) -> list[bytes]:
    """Today's file, and that from before there were columns for the patient and the protocol."""
    older = by_case_csv(scores.columns, {case: [*map(row.get, scores.columns)] for case, row in scores.cases.items()})
    return [scores.to_csv().encode(), older.encode()]


@dataclass(frozen=True)
class _Verifier:
    folder: RunFolder
    result: Result

    @property
    def _has_weights(self) -> bool:
        return not self.result.evaluates or self.folder.has_training_copy

    def files(self) -> Iterator[Check]:
        if self.result.checksummed or self.folder.checksums_file.exists():
            yield self._check("Checksums", altered_files(self.folder), "no file was edited, added or removed")
        else:
            yield self._skip("Checksums", "the run is older than the list of checksums")
        try:
            problems = [*self._record_problems(), *self._summary_problems()]
        except (InputError, OSError) as error:
            problems = [str(error)]
        yield self._check("Result", problems, "it agrees with the plan, the split, the weights and cases.csv")

    def against_data(
        self, data: PathLike | None, cache: PathLike | None, device: torch.device, jobs: int | None
    ) -> Iterator[Check]:
        result, place = self.result, data or self.folder.data()
        if not (place or result.task.phantoms):
            yield from (
                self._skip(name, "the scans are not where the run had them: give --data")
                for name in _CHECKS_NEEDING_DATA
            )
            return
        # The digests decide whether these are the run's cases, whatever today's checks would say of them for a new run.
        task = result.task.replace(labels=result.task.labels or result.labels)
        cohort, _ = inspect_cohort(task, place, cache, jobs, partial=True)
        tested = [case for case, membership in self.folder.memberships().items() if membership.part == "test"]
        is_same_test = cohort.cases.keys() >= set(tested) and cohort.labels_digest(tested) == result.test_digest
        problems = []
        if cohort.digest != result.data_digest:
            problems.append(f"the scans or labels in {cohort.data_path} are not the run's")
        yield self._check(
            "Data", problems, f"{counted(len(cohort.cases), 'case')} in {cohort.data_path}, voxel for voxel"
        )
        if not is_same_test:
            yield from (self._skip(name, "the test cases are not the run's") for name in _CHECKS_NEEDING_DATA[1:])
            return
        paths = {case: prediction_path(self.folder.predictions, case) for case in tested}
        try:
            yield self._score_again(paths, cohort, jobs)
        except InputError as error:
            yield self._check("Scoring again", [str(error)], "")
        try:
            yield self._predict_again(paths, cohort, device)
        except InputError as error:
            yield self._check("Predicting again", [str(error)], "")

    def _record_problems(self) -> Iterator[str]:
        folder, result = self.folder, self.result
        plan, compared = Plan.read(folder.plan_file), set(Plan.model_fields)
        if plan.provenance is None:  # an older release began it
            compared.remove("provenance")
        if result.recipe.train.compile is False:  # compiling may have been planned, and have failed
            plan = plan.uncompiled()
        # Training that stops early lowers a run's standing, and nothing raises it.
        if result.ranked <= plan.ranked and result.comparable <= plan.comparable:
            compared -= set(JUDGED)
        planned, claimed = (flatten(stored.model_dump(include=compared)) for stored in (plan, result))
        for key in (key for key in planned | claimed if planned.get(key) != claimed.get(key)):
            yield f"{key} is {claimed.get(key)} in result.json, and {planned.get(key)} in plan.json"
        parts = {case: membership.part for case, membership in folder.memberships().items()}
        if digest(parts) != result.split_digest:
            yield "patients.json is not the recorded split"
        expected_split = by_case_csv(("part",), {case: [part] for case, part in parts.items()})
        if folder.split_file.read_bytes() != expected_split.encode():
            yield "split.csv is not the recorded split"
        if self._has_weights and file_digest(folder.weights) != result.weights_digest:
            yield "model.safetensors is not the recorded weights"
        if folder.has_training_copy:
            trained_on = {case: membership.part for case, membership in folder.training.memberships().items()}
            if [digest(trained_on)] != [origin and origin.split_digest for origin in origins_of(result)]:
                yield "training/patients.json is not the split that the weights were trained on"

    def _summary_problems(self) -> Iterator[str]:
        summary = self.folder.scores().summary
        for column, claimed in self.result.scores.items():
            found = summary[column].mean if column in summary else None
            if not _is_same(claimed.mean, found):
                yield f"the mean {column} is {claimed.mean} in result.json, and {found} in cases.csv"

    def _score_again(self, paths: dict[str, Path], cohort: Cohort, jobs: int | None) -> Check:
        stored, again = self.folder.scores().cases, score_predictions(self.result, paths, cohort, jobs).cases
        problems = [
            f"{column} of {case} is {claimed} in cases.csv, and {value} from its prediction"
            for case, row in again.items()
            for column, value in row.items()
            if not _is_same(claimed := stored.get(case, {}).get(column), value)
        ]
        return self._check("Scoring again", problems, f"every score of {counted(len(again), 'case')} is the same")

    def _predict_again(self, paths: dict[str, Path], cohort: Cohort, device: torch.device) -> Check:
        if self.result.from_maps:
            return self._skip("Predicting again", "another system made these label maps")
        if not self._has_weights:
            return self._skip(
                "Predicting again", "an evaluation holds no weights: verify the run that it was made from"
            )
        ensemble = Ensemble(self.folder.path, device)
        hardware = ensemble.members[0].hardware(ensemble.device)
        current = describe_environment(hardware.describe()), hardware.precision
        recorded = self.result.environment, self.result.recipe.train.precision
        is_exact = ensemble.device.type == "cpu" and current == recorded
        scheme = find_scheme(self.result.labels)
        problems, changed = [], 0
        for case, path in track(paths.items(), "Predicting", len(paths)):
            stored, again = read_volume(path).voxels, ensemble.label_map(cohort.cases[case], scheme)
            differing = int(np.count_nonzero(again != stored)) if again.shape == stored.shape else again.size
            changed += differing
            if differing > (
                0 if is_exact else max(MIN_TOLERATED_VOXELS, MAX_CHANGED_FRACTION * np.count_nonzero(again))
            ):
                problems.append(f"the weights predict {case} differently in {counted(differing, 'voxel')}")
        agreement = "voxel for voxel"
        if changed:
            agreement = f"except for {counted(changed, 'voxel')}, few enough to be rounding differences"
        return self._check("Predicting again", problems, f"the weights give the same label maps, {agreement}")

    def _check(self, name: str, problems: list[str], detail_if_passed: str) -> Check:
        return Check(
            self.folder.path, name, "failed" if problems else "passed", abridged(problems, "; ", 5) or detail_if_passed
        )

    def _skip(self, name: str, reason: str) -> Check:
        return Check(self.folder.path, name, "skipped", reason)


def _is_same(first: float | None, second: float | None) -> bool:
    return first is second if first is None or second is None else math.isclose(first, second, abs_tol=_SCORE_TOLERANCE)
