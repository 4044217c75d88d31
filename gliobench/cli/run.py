import json
from pathlib import Path
from typing import TYPE_CHECKING

import gliobench
from gliobench.cli import options
from gliobench.cli.display import print_facts, print_run
from gliobench.errors import abridged, counted
from gliobench.runtime.progress import format_duration
from gliobench.runtime.torchrun import torchrun_process

if TYPE_CHECKING:
    from gliobench.pipeline.dry_run import DryRun


def run(
    model: options.Model,
    task: options.Task,
    /,
    *,
    data: options.Data = None,
    out: Path | None = None,
    name: str | None = None,
    recipe: options.Recipe = None,
    fold: str | None = None,
    seed: int = 0,
    device: options.Device = "auto",
    settings: options.Settings = None,
    partial: options.Partial = False,
    cache: options.Cache = None,
    jobs: options.Jobs = None,
    tensorboard: bool = False,
    dry_run: bool = False,
) -> None:
    """Train a model on a task, score it, and give it a leaderboard row.

    Running the same command again resumes an interrupted run, or shows the result of a finished one.

    Args:
        out: The run's folder. Default: one named after the run, under `./runs`.
        name: What its leaderboard row is called. Default: its model.
        fold: Which fifth of the patients to test on, from 0 to 4, or `all` for cross-validation. Default: 0.
        seed: Determines the initial weights and the training samples, but not the split.
        tensorboard: Also write TensorBoard logs, to `tensorboard` in the run's folder.
        dry_run: Show the recipe and the split, and estimate the time, memory and disk space needed. Train nothing.
    """
    from gliobench.pipeline.dry_run import DryRun

    outcome = gliobench.run(
        model,
        task,
        data=data,
        out=out,
        name=name,
        recipe=recipe,
        fold=None if fold is None else options.parse_fold(fold),
        seed=seed,
        device=device,
        settings=options.parse_settings(settings),
        partial=partial,
        cache=cache,
        jobs=jobs,
        tensorboard=tensorboard,
        dry_run=dry_run,
    )
    if torchrun_process().rank:
        return
    if isinstance(outcome, DryRun):
        _print_dry_run(outcome)
    else:
        print_run(outcome)


def _print_dry_run(dry_run: "DryRun") -> None:
    from gliobench.config.schema import flatten
    from gliobench.data.manifests import PARTS

    plan = dry_run.plan
    print(f"# Recipe {plan.recipe_name} for {plan.title}, resolved")
    for key, value in flatten(plan.recipe.model_dump(mode="json", exclude_none=True)).items():
        print(f"{key} = {json.dumps(value)}")
    print()
    parts = {part: dry_run.split.cases(part) for part in PARTS}
    facts = {
        "Task": f"{plan.task.name}, fold {plan.fold}, seed {plan.seed}, protocol {plan.protocol}",
        **{part.title(): f"{counted(len(cases), 'case')}  {abridged(cases, most=3)}" for part, cases in parts.items()},
        "Division": plan.verdict.division,
        "Status": plan.status,
        "Run folder": str(dry_run.folder),
        "Hardware": dry_run.hardware,
        "Disk": f"{dry_run.cache_bytes / 1e9:,.2f} GB of cache, "
        f"and up to {dry_run.run_bytes / 1e9:,.2f} GB for the run",
        "Memory": f"{dry_run.peak_memory_bytes / 2**30:.1f} GiB at the peak",
        "Time": f"about {format_duration(dry_run.seconds)}: {counted(dry_run.steps, 'step')} of "
        f"{dry_run.seconds_per_step:.2f} s, and {dry_run.seconds_per_case:.1f} s to predict a case",
    }
    if dry_run.folds > 1:
        facts["Folds"] = f"{dry_run.folds}, each like this one"
    print_facts(facts)
