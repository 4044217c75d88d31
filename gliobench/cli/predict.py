from pathlib import Path

import gliobench
from gliobench.cli import options
from gliobench.errors import counted


def predict(
    runs: options.Sources,
    /,
    *,
    out: Path,
    data: options.Data = None,
    settings: options.Settings = None,
    model: options.ModelOfWeights = None,
    recipe: options.RecipeOfWeights = None,
    labels: str | None = None,
    cache: options.Cache = None,
    device: options.Device = "auto",
) -> None:
    """Segment a folder of scans with trained weights.

    Args:
        out: The folder for the label maps, which are named after their cases.
        labels: For a file of weights: the label scheme of the task that they were trained on. Default: `brats`.
    """
    changes = options.parse_settings(settings)
    written = gliobench.predict(
        runs,
        out=out,
        data=data,
        settings=changes,
        model=model,
        recipe=recipe,
        labels=labels,
        cache=cache,
        device=device,
    )
    print(f"Wrote {counted(len(written), 'label map')} to {out}.")
