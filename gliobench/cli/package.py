from pathlib import Path

import gliobench
from gliobench.cli.display import print_facts


def package(
    runs: list[Path], /, *, out: Path, include: list[Path] | None = None, out_labels: str | None = None
) -> None:
    """Put weights, recipe and model code in one folder, without patient data, with a Dockerfile.

    Args:
        runs: Run folders, or the folder of `--fold all`. Together they predict as an ensemble.
        out: A new or empty folder. `predict`, `evaluate` and `submit` take it in place of the runs.
        include: Another file that the model reads. It must hold no patient data. Repeatable.
        out_labels: The label scheme that the container writes, such as `brats2024`. Default: that of the first run.
    """
    written = gliobench.package(runs, out=out, include=include or (), out_labels=out_labels)
    print_facts(
        {
            "Package": str(written.folder),
            "Networks": str(written.networks),
            "Your files": ", ".join(written.code) or "none",
            "Container": f"writes the labels {written.scheme}; --out-labels changes that. It has not been built.",
        }
    )
