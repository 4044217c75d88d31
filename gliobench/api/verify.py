"""`gliobench verify`: check that a finished run is unchanged and that its scores can be reproduced."""

from pathlib import Path

from gliobench.io.files import PathLike
from gliobench.pipeline.verification import Verification, verify_run
from gliobench.runtime.device import pick_device
from gliobench.runtime.process_state import process_state_restored


def verify(
    run: PathLike,
    *,
    data: PathLike | None = None,
    cache: PathLike | None = None,
    device: str = "auto",
    jobs: int | None = None,
) -> Verification:
    """Check a run's hashes and, with its data, score its predictions again and predict again from its weights.

    Args:
        run: A run's folder, or a cross-validation's.
        data: The folder of scans. Default: the folder that the run used.
    """
    chosen_device = pick_device(device, cpu_will_do=True)
    with process_state_restored(chosen_device):
        return verify_run(Path(run), data, cache, chosen_device, jobs)
