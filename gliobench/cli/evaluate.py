from pathlib import Path

import gliobench
from gliobench.cli import options
from gliobench.cli.display import print_run


def evaluate(
    runs: options.Sources,
    task: options.Task,
    /,
    *,
    data: options.Data = None,
    out: Path | None = None,
    settings: options.Settings = None,
    model: options.ModelOfWeights = None,
    recipe: options.RecipeOfWeights = None,
    device: options.Device = "auto",
    partial: options.Partial = False,
    cache: options.Cache = None,
    jobs: options.Jobs = None,
) -> None:
    """Score runs, a package or weights on the patients that they never saw. `infer.*` and `post.*` may be changed.

    Args:
        out: The evaluation's folder. Default: a folder named after the evaluation, under `./runs`.
    """
    changes = options.parse_settings(settings)
    print_run(
        gliobench.evaluate(
            runs,
            task,
            data=data,
            out=out,
            settings=changes,
            model=model,
            recipe=recipe,
            device=device,
            partial=partial,
            cache=cache,
            jobs=jobs,
        )
    )
