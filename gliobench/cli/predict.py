from pathlib import Path

import gliobench
from gliobench.cli import options


def predict(
    runs: list[Path],
    /,
    *,
    out: Path,
    data: options.Data = None,
    cache: options.Cache = None,
    device: options.Device = "auto",
) -> None:
    """Segment a folder of scans with a finished run.

    Args:
        runs: Run folders. Several are an ensemble.
        out: The folder for the label maps, which are named after their cases.
    """
    written = gliobench.predict(runs, out=out, data=data, cache=cache, device=device)
    print(f"Wrote {len(written):,} label map{'s' * (len(written) != 1)} to {out}.")
