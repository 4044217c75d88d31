import json
from pathlib import Path
from typing import TYPE_CHECKING

import gliobench
from gliobench.cli import options
from gliobench.cli.display import print_facts, print_run
from gliobench.errors import abridged
from gliobench.runtime.progress import clock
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

    The same command again resumes, or shows the finished result.

    Args:
        out: The run's folder. Default: one named after the run, under `./runs`.
        fold: Which fifth of the patients to test on, from 0 to 4, or `all` to run and pool them. Default: 0.
        seed: Decides the initial weights and the samples, but not the split.
        tensorboard: Also log to `tensorboard` in the run's folder.
        dry_run: Show the recipe, the split, and measured needs of time, memory and disk; train nothing.
    """
    from gliobench.pipeline.dry_run import DryRun

    outcome = gliobench.run(
        model,
        task,
        data=data,
        out=out,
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
        _print_forecast(outcome)
    else:
        print_run(outcome)


def _print_forecast(forecast: "DryRun") -> None:
    from gliobench.config.schema import flatten
    from gliobench.data.manifests import PARTS

    plan = forecast.plan
    print(f"# Recipe {plan.recipe_name} for {plan.title}, resolved")
    for key, value in flatten(plan.recipe.model_dump(mode="json", exclude_none=True)).items():
        print(f"{key} = {json.dumps(value)}")
    print()
    parts = {part: forecast.split.cases(part) for part in PARTS}
    print_facts(
        {
            "Task": f"{plan.task.name}, fold {plan.fold}, seed {plan.seed}, protocol {plan.protocol}",
            **{part.title(): f"{len(cases):,} cases  {abridged(cases, most=3)}" for part, cases in parts.items()},
            "Status": plan.status,
            "Run folder": str(forecast.folder),
            "Hardware": forecast.hardware,
            "Disk": f"{forecast.cache_bytes / 1e9:,.2f} GB of cache, "
            f"and up to {forecast.run_bytes / 1e9:,.2f} GB for the run",
            "Memory": f"{forecast.peak_memory_bytes / 2**30:.1f} GiB at the peak",
            "Time": f"about {clock(forecast.seconds)}: {forecast.steps:,} steps of {forecast.seconds_per_step:.2f} s, "
            f"and {forecast.seconds_per_case:.1f} s to predict a case",
            **({"Folds": f"{forecast.folds}, each like this one"} if forecast.folds > 1 else {}),
        }
    )
