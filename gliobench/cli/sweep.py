import shlex
from typing import Annotated, Literal

from cyclopts import Parameter

import gliobench
from gliobench.cli import options
from gliobench.cli.display import print_sheet
from gliobench.errors import InputError, bulleted, counted


def sweep(
    file: str,
    /,
    *,
    data: options.Data = None,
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
        tasks: In place of the file's. Repeatable, like the next three.
        recipes: In place of the file's.
        folds: From 0 to 4, or `all`.
        seeds: In place of the file's.
        workers: Runs at once on this machine. Default: one for each GPU, or one.
        cluster: Submit the runs to `slurm`, or to submitit's `local` stand-in for it.
        slurm: KEY=VALUE for submitit, as in `partition=gpu`. Repeatable.
        dry_run: Show the commands that are still to run, and the table so far.
    """
    from gliobench.reporting.text_tables import export_sheets, export_suffix

    if export:
        export_suffix(export)
    done = gliobench.sweep(
        file,
        data=data,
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
    for job in done.jobs if dry_run else ():
        print("\n".join(shlex.join(["gliobench", *arguments]) for arguments in job.commands.values()))
    for title, sheet in done.tables.items():
        print(f"\n{title}\n")
        print_sheet(sheet)
    if any("Published as" in sheet.header for sheet in done.tables.values()):
        print("\nPublished figures are the authors', on other cases than the measured ones.")
    if export:
        export_sheets(done.tables, export)
    if done.failures:
        reasons = [f"{each.job}: {each.reason}" + f"\nSee {each.log}" * bool(each.log) for each in done.failures]
        raise InputError(f"{counted(len(reasons), 'failure')}:{bulleted(reasons, 50)}The same command tries again.")
