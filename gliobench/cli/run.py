from pathlib import Path

import gliobench
from gliobench.cli import options
from gliobench.cli.display import print_run


def run(
    model: options.Model,
    task: options.Task,
    /,
    *,
    data: options.Data = None,
    out: Path | None = None,
    recipe: options.Recipe = None,
    fold: int | None = None,
    seed: int = 0,
    device: options.Device = "auto",
    settings: options.Settings = None,
    partial: options.Partial = False,
    cache: options.Cache = None,
    jobs: options.Jobs = None,
) -> None:
    """Train a model on a task, score it, and give it a leaderboard row.

    The same command again resumes, or shows the finished result.

    Args:
        out: The run's folder. Default: one named after the run, under `./runs`.
        fold: Which fifth of the patients to test on, from 0 to 4. Default: 0.
        seed: Decides the initial weights and the samples, but not the split.
    """
    finished = gliobench.run(
        model,
        task,
        data=data,
        out=out,
        recipe=recipe,
        fold=fold,
        seed=seed,
        device=device,
        settings=options.parse_settings(settings),
        partial=partial,
        cache=cache,
        jobs=jobs,
    )
    print_run(finished)
