import shlex
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import gliobench
from gliobench.cli import options
from gliobench.cli.display import print_text_table
from gliobench.errors import InputError, bulleted, counted


def sweep(
    file: str,
    /,
    *,
    data: options.Data = None,
    run: Path | None = None,
    models: Annotated[list[str] | None, Parameter(name="--model")] = None,
    tasks: Annotated[list[str] | None, Parameter(name="--task")] = None,
    recipes: Annotated[list[str] | None, Parameter(name="--recipe")] = None,
    folds: Annotated[list[str] | None, Parameter(name="--fold")] = None,
    seeds: Annotated[list[int] | None, Parameter(name="--seed")] = None,
    settings: options.Settings = None,
    device: options.Device = "auto",
    workers: int | None = None,
    cluster: Literal["slurm", "local"] | None = None,
    slurm: list[str] | None = None,
    export: options.Export = None,
    partial: options.Partial = False,
    cache: options.Cache = None,
    dry_run: bool = False,
) -> None:
    """Run models x tasks x recipes x options x folds x seeds, skipping what is finished, and print the table.

    Args:
        file: A TOML file, or a name from `gliobench list sweeps`.
        run: Train nothing, and evaluate this finished run with each of the file's options.
        models: Replaces the file's models. Repeatable.
        tasks: Replaces the file's tasks. Repeatable.
        recipes: Replaces the file's recipes. Repeatable.
        folds: Replaces the file's folds: from 0 to 4, or `all`. Repeatable.
        seeds: Replaces the file's seeds. Repeatable.
        workers: How many runs to train in parallel on this machine. Default: one per GPU, or one without a GPU.
        cluster: Submit the runs to `slurm`, or to submitit's `local` executor, which imitates Slurm on this machine.
        slurm: KEY=VALUE for submitit, as in `partition=gpu`. Repeatable.
        dry_run: Show the commands that are still to run, and the table so far.
    """
    from gliobench.reporting.text_tables import export_suffix
    from gliobench.sweeping.paper_tables import export_sweep, shown_tables

    if export:
        export_suffix(export)
    result = gliobench.sweep(
        file,
        data=data,
        run=run,
        models=models or (),
        tasks=tasks or (),
        recipes=recipes or (),
        folds=[options.parse_fold(fold) for fold in folds or ()],
        seeds=seeds or (),
        settings=options.parse_settings(settings),
        device=device,
        workers=workers,
        cluster=cluster,
        slurm=options.parse_settings(slurm),
        partial=partial,
        cache=cache,
        dry_run=dry_run,
    )
    if dry_run:
        for job in result.jobs:
            print("\n".join(shlex.join(["gliobench", *arguments]) for arguments in job.commands.values()))
    for caption, table in shown_tables(result.tables):
        print(f"\n{caption}\n")
        if table:
            print_text_table(table)
    if export:
        export_sweep(result.tables, export)
    if result.left_out:
        absent = [f"{task}: {reason}" for task, reason in result.left_out.items()]
        print(f"\nLeft out, for lack of data:{bulleted(absent)}Add such a folder, and the same command runs it.")
    if result.failures:
        reasons = [
            f"{failure.job}: {failure.reason}" + (f"\nSee {failure.log}" if failure.log else "")
            for failure in result.failures
        ]
        raise InputError(f"{counted(len(reasons), 'failure')}:{bulleted(reasons, 50)}Run the same command to retry.")
