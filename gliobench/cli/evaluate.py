from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import gliobench
from gliobench.cli import options
from gliobench.cli.display import print_run


def evaluate(
    runs: list[Path],
    task: options.Task,
    /,
    *,
    data: options.Data = None,
    out: Path | None = None,
    name: str | None = None,
    fold: str | None = None,
    pred_labels: options.Labels = None,
    assume_aligned: bool = False,
    settings: Annotated[list[str] | None, Parameter(name="--set")] = None,
    model: options.ModelOfWeights = None,
    recipe: options.RecipeOfWeights = None,
    device: options.Device = "auto",
    partial: options.Partial = False,
    cache: options.Cache = None,
    jobs: options.Jobs = None,
) -> None:
    """Score runs, weights or another system's label maps on patients that they never saw, and give them a row.

    Args:
        runs: A run folder, several as an ensemble, a package, a file of weights, or a folder of label maps.
        name: What the row is called. Label maps need one.
        fold: Score this fold's test part, or for label maps `all`. It declares that a system from elsewhere trained
            on the other folds only. Without that, its row is not ranked.
        assume_aligned: Treat the label maps as aligned with the scans, even if their headers disagree.
        settings: KEY=VALUE: change a key under `infer.` or `post.`, for a row that is not ranked. For a file of
            weights, any key. Repeatable.
        out: The evaluation's folder. Default: a folder named after the evaluation, under `./runs`.
    """
    changes = options.parse_settings(settings)
    print_run(
        gliobench.evaluate(
            runs,
            task,
            data=data,
            out=out,
            name=name,
            fold=None if fold is None else options.parse_fold(fold),
            pred_labels=pred_labels,
            assume_aligned=assume_aligned,
            settings=changes,
            model=model,
            recipe=recipe,
            device=device,
            partial=partial,
            cache=cache,
            jobs=jobs,
        )
    )
