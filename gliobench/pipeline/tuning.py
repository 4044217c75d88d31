"""Tuning a finished run on its val part, and then scoring its test part once."""

import logging
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path

from gliobench.config.labels import find_scheme
from gliobench.config.protocols import find_protocol
from gliobench.config.task import as_shipped
from gliobench.data.cohort import Cohort
from gliobench.errors import InputError, counted
from gliobench.inference.tuning import Choice, choose_settings
from gliobench.io.files import atomic_write
from gliobench.pipeline.ensemble import Ensemble
from gliobench.pipeline.flow import run_evaluation
from gliobench.pipeline.planned_run import RunOptions
from gliobench.pipeline.stages import Stages
from gliobench.results.checksums import add_checksum
from gliobench.results.folder import RUNS, RunFolder, check_empty
from gliobench.results.run import Run, finish_cross_validation, is_cross_validation, run_folders, start_cross_validation
from gliobench.scoring.metrics import Rules

log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class TunedRun(Run):
    choices: dict[int, Choice] = field(default_factory=dict, compare=False)
    """By fold."""


def tune_run(run: Run, options: RunOptions) -> TunedRun:
    """Each fold is tuned on its own val part, since one fold's val patients are another's test patients."""
    val_cases = [_val_cases(fold) for fold in run.runs]
    out = Path(options.out) if options.out else None
    if out:
        _check_out(out, run)
    task = as_shipped(run.result.task)
    cohort = Stages(options).prepare(task)
    if cohort.digest != run.result.data_digest:
        raise InputError(f"The scans or labels in {cohort.data_path} are not the run's. Give its own with --data.")
    if out and run.folds:
        start_cross_validation(out, [out / f"fold{fold.result.fold}" for fold in run.folds])

    choices, tuned = {}, []
    for fold, cases in zip(run.runs, val_cases, strict=True):
        choice = choices[fold.result.fold] = _choose(fold, cases, cohort, options)
        fold_options = replace(options, out=out / f"fold{fold.result.fold}") if out and run.folds else options
        ensemble = Ensemble(fold, options.device, choice.settings)
        tuned.append(run_evaluation(ensemble, task, fold_options, name=fold.result.given_name, tuned_on_val=True))
        _copy_training(RunFolder(fold.folder), RunFolder(tuned[-1].folder))

    whole = tuned[0]
    if run.folds:
        folder = out or RUNS / whole.result.name_for("all")
        start_cross_validation(folder, [fold.folder for fold in tuned])
        whole = finish_cross_validation(folder, tuned)
    return TunedRun(whole.folder, whole.result, whole.scores, whole.folds, choices)


def _copy_training(run: RunFolder, tuned: RunFolder) -> None:
    """With the weights and the list of who they met, a tuned run can be used without the run that it was made from."""
    copies = RunFolder(tuned.training_copy).records
    for original, copy in zip([run.weights, *run.records], [tuned.weights, *copies], strict=True):
        with atomic_write(copy) as draft:
            shutil.copyfile(original, draft)
        add_checksum(tuned, copy)


def _val_cases(run: Run) -> list[str]:
    folder = RunFolder(run.folder)
    if run.result.evaluates:
        raise InputError(f"{run.folder} is an evaluation, or is tuned already. Give the run that it was made from.")
    if not run.result.cases.val:
        raise InputError(
            f"{run.folder} has no val part, and the test part never chooses a setting.\n"
            "Train with --set train.val_share=0.1, which holds a tenth of the training patients out."
        )
    return [case for case, membership in folder.memberships().items() if membership.part == "val"]


def _check_out(out: Path, run: Run) -> None:
    """Before the search, which may take long."""
    plans = [plan for folder in run_folders(out) if (plan := RunFolder(folder).stored_plan())]
    if not plans and not is_cross_validation(out):
        check_empty(out)
    elif is_cross_validation(out) != bool(run.folds) or not all(plan.tuned_on_val for plan in plans):
        raise InputError(f"{out} holds a different run. Give --out a new or empty folder.")


def _choose(run: Run, cases: list[str], cohort: Cohort, options: RunOptions) -> Choice:
    (predictor,) = Ensemble(run, options.device)
    protocol = find_protocol(run.result.protocol)
    log.info(f"Tuning fold {run.result.fold} on {counted(len(cases), 'val case')}")
    rules = Rules(protocol, protocol.regions(find_scheme(run.result.labels)))
    return choose_settings(predictor, [cohort.cases[case] for case in cases], cohort.scheme, rules, options.jobs)
