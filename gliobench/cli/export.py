from pathlib import Path

import gliobench
from gliobench.cli import options
from gliobench.cli.display import print_facts


def export(
    task: options.Task,
    /,
    *,
    to: str,
    out: Path,
    data: options.Data = None,
    cache: options.Cache = None,
    jobs: options.Jobs = None,
    partial: options.Partial = False,
) -> None:
    """Write a task's data and folds for nnU-Net or MONAI.

    Args:
        to: `nnunet` or `monai`.
        out: A new or empty folder. For an nnU-Net that is set up already, `$nnUNet_raw/DatasetNNN_Name`.
    """
    exported = gliobench.export(task, to=to, out=out, data=data, cache=cache, jobs=jobs, partial=partial)
    facts = {
        "Data set": str(exported.folder),
        "Cases": f"{exported.cases:,}",
        "Folds": ", ".join(map(str, exported.folds)),
        "Scans": f"{exported.linked_scans:,} linked, {exported.converted_scans:,} written",
        "Labels": str(exported.scheme),
    }
    print_facts(facts)
    print(f"\n{exported.advice}\n\nNext:")
    for command in exported.commands:
        print(f"  {command}")
