from pathlib import Path

import gliobench
from gliobench.cli import options


def report(
    run: options.Finished,
    /,
    *,
    out: Path | None = None,
    export: Path | None = None,
    data: options.DataOfRun = None,
    cache: options.Cache = None,
    patient_data: bool = False,
) -> None:
    """Write one HTML file with a run's scores, their distributions, learning curves and overlays.

    Args:
        out: Default: `report.html` in the run's folder.
        export: A folder for the tables, as CSV and LaTeX.
        patient_data: Show a private task's case IDs and scans.
    """
    print(gliobench.report(run, out=out, export=export, data=data, cache=cache, patient_data=patient_data))
