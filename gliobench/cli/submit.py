from pathlib import Path

import gliobench
from gliobench.cli import options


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
    """Make the zip for an edition's portal, from runs or from anybody's label maps.

    Args:
        sources: Run folders, which predict as an ensemble; or one folder or archive of label maps.
        out: The zip file to write.
        data: The validation scans. Runs need them. With label maps, each tumour is checked to lie in the brain.
        partial: Accept that cases are missing. The portal's mean is then over the others.
        assume_aligned: The maps' voxels are in the scans' order, whatever their headers say.
    """
    made = gliobench.submit(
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
    portal = made.portal
    print(f"Wrote and checked {made.path}: {len(made.cases)} of {len(portal.cases)} cases, as {portal.convention}.")
    print(f"Upload to  {portal.where}")
    print(f"Status     {portal.status}")
    print("Afterwards, `gliobench import RUN FILE` records the scores that it returns.")
