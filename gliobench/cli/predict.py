from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import gliobench
from gliobench.cli import options
from gliobench.errors import counted


def predict(
    runs: options.Sources,
    /,
    *,
    out: Path,
    data: options.Data = None,
    t1: Annotated[Path | None, Parameter(name="--t1")] = None,
    t1ce: Annotated[Path | None, Parameter(name="--t1ce")] = None,
    t2: Annotated[Path | None, Parameter(name="--t2")] = None,
    flair: Path | None = None,
    name: str | None = None,
    without: list[str] | None = None,
    probabilities: bool = False,
    pictures: bool = False,
    maps_only: bool = False,
    with_skull: bool = False,
    out_labels: str | None = None,
    settings: options.Settings = None,
    model: options.ModelOfWeights = None,
    recipe: options.RecipeOfWeights = None,
    labels: str | None = None,
    cache: options.Cache = None,
    device: options.Device = "auto",
) -> None:
    """Segment a folder of scans, or one patient, with runs, a package or other trained weights.

    Args:
        out: The folder for the label maps, which are named after their cases, and for `volumes.csv`.
        t1: One patient's T1 scan, in place of --data. The patient also gets a picture.
        t1ce: That patient's T1 scan with contrast.
        t2: That patient's T2 scan.
        flair: That patient's FLAIR scan.
        name: That patient's name. Default: what the files' names have in common.
        without: The modalities that are absent, as in `t1,t2`. The networks see 0 in their place.
        probabilities: Also write each region's probability map.
        pictures: Also write a picture of every case in --data.
        with_skull: The network was trained on scans with their skull, though no run folder says so.
        maps_only: Write nothing but the label maps.
        out_labels: The label scheme to write, such as `brats2023`. Default: that of the first run.
        labels: For a file of weights: the label scheme of the task that they were trained on. Default: `brats`.
    """
    written = gliobench.predict(
        runs,
        out=out,
        data=data,
        t1=t1,
        t1ce=t1ce,
        t2=t2,
        flair=flair,
        name=name,
        without=without or (),
        probabilities=probabilities,
        pictures=pictures,
        maps_only=maps_only,
        with_skull=with_skull,
        out_labels=out_labels,
        settings=options.parse_settings(settings),
        model=model,
        recipe=recipe,
        labels=labels,
        cache=cache,
        device=device,
    )
    if maps_only:
        print(f"Wrote {counted(len(written), 'label map')} to {out}.")
    elif any((t1, t1ce, t2, flair)):
        ((case, path),) = written.items()
        print(f"Wrote {path}, with {case}.png and volumes.csv beside it.")
    else:
        print(f"Wrote {counted(len(written), 'label map')} to {out}, with their volumes in volumes.csv.")
