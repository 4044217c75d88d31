from pathlib import Path

import gliobench
from gliobench.cli import options
from gliobench.cli.display import print_run, print_table
from gliobench.errors import counted


def tune(
    run: options.Finished,
    /,
    *,
    out: Path | None = None,
    data: options.DataOfRun = None,
    device: options.Device = "auto",
    cache: options.Cache = None,
    jobs: options.Jobs = None,
) -> None:
    """Choose a run's threshold and post-processing on its val part, then score the test part once.

    Args:
        out: The tuned run's folder. Default: a folder named after it, under `./runs`.
    """
    from gliobench.config.schema import setting_text
    from gliobench.scoring.table import column_title, decimals

    tuned = gliobench.tune(run, out=out, data=data, device=device, cache=cache, jobs=jobs)
    for fold, choice in tuned.choices.items():
        settings = " ".join(f"--set {setting_text(*setting)}" for setting in choice.settings.items())
        print(
            f"\nFold {fold}, on {counted(choice.cases, 'val case')}: {settings or 'nothing beats its own settings'}\n"
        )
        rows = [
            [
                column_title(column),
                *(f"{means[column]:.{decimals(column)}f}" for means in (choice.before, choice.after)),
            ]
            for column in choice.before
        ]
        print_table(["On val", "Before", "After"], rows, numeric=True)
    print("\nOn the test part:")
    print_run(tuned)
