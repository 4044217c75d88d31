"""`gliobench report`: one HTML file that shows a run."""

from pathlib import Path

from gliobench.errors import InputError
from gliobench.io.files import PathLike
from gliobench.reporting.report import write_report
from gliobench.results.run import Run


def report(
    run: PathLike,
    *,
    out: PathLike | None = None,
    export: PathLike | None = None,
    data: PathLike | None = None,
    cache: PathLike | None = None,
    patient_data: bool = False,
) -> Path:
    """Write the report of a run or a cross-validation, and return its path.

    Args:
        out: Default: `report.html` in the run's folder.
        export: A folder for the tables, as CSV and LaTeX.
        data: The scans, for the overlays. Default: the folder that the run used.
        patient_data: Show a private task's case IDs and scans.
    """
    finished, path = Run.read(run), Path(out) if out else Path(run, "report.html")
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out is {path}. It must name an .html file.")
    write_report(finished, path, export, data, cache, patient_data)
    return path
