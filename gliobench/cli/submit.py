from pathlib import Path

import gliobench
from gliobench.cli import options
from gliobench.cli.display import print_facts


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
            Where an edition has no official list, they also say which cases it has, and give each map its header.
        partial: Allow missing cases. Portals until 2024 leave them out of the mean, and later ones score them 0.
        assume_aligned: Treat the maps as aligned with the scans, even if their headers disagree.
    """
    from gliobench.portal.editions import NO_OPEN_QUEUE  # imported here so that --help need not load numpy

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
    portal, source = submission.portal, submission.source_scheme
    print(f"Wrote and checked {submission.path}.")
    print_facts(
        {
            "Cases": submission.coverage,
            "Labels": str(portal.scheme) + ("" if source == portal.scheme else f", converted from {source}"),
            "Protocol": portal.protocol.name,
            "Portal": portal.where,
            "Status": f"{NO_OPEN_QUEUE} Last known: {portal.status}.",
        }
    )
    print("Afterwards, `gliobench import RUN FILE` records the scores that the portal returns.")
