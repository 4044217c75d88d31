from pathlib import Path

import gliobench
from gliobench.cli import options
from gliobench.errors import counted


def submit(
    sources: list[Path],
    task: options.Edition,
    /,
    *,
    out: Path,
    data: Path | None = None,
    pred_labels: options.Labels = None,
    partial: bool = False,
    assume_aligned: bool = False,
    cache: options.Cache = None,
    device: options.Device = "auto",
) -> None:
    """Make the zip for an edition's portal, from runs or from label maps made by any tool.

    Args:
        sources: Run folders, which predict as an ensemble; or one folder or archive of label maps.
        out: The zip file to write.
        data: The validation scans. Runs need them. With label maps, each tumour is checked to lie in the brain.
        partial: Allow missing cases. The portal then averages over the remaining ones.
        assume_aligned: Treat the maps as aligned with the scans, even if their headers disagree.
    """
    submission = gliobench.submit(
        sources,
        task,
        out=out,
        data=data,
        pred_labels=pred_labels,
        partial=partial,
        assume_aligned=assume_aligned,
        cache=cache,
        device=device,
    )
    portal = submission.portal
    cases = f"{len(submission.cases)} of {counted(len(portal.cases), 'case')}"
    print(f"Wrote and checked {submission.path}: {cases}, as {portal.scheme}.")
    print(f"Upload to  {portal.where}")
    print(f"Status     {portal.status}")
    print("Afterwards, `gliobench import RUN FILE` records the scores that the portal returns.")
