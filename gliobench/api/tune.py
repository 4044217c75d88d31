"""`gliobench tune`: choose a run's threshold and post-processing without the test part."""

from gliobench.io.files import PathLike
from gliobench.pipeline.planned_run import RunOptions
from gliobench.pipeline.tuning import TunedRun, tune_run
from gliobench.results.folder import RunFolder
from gliobench.results.run import Run
from gliobench.runtime.device import pick_device
from gliobench.runtime.process_state import process_state_restored


def tune(
    run: PathLike,
    *,
    out: PathLike | None = None,
    data: PathLike | None = None,
    device: str = "auto",
    cache: PathLike | None = None,
    jobs: int | None = None,
) -> TunedRun:
    """Choose `infer.threshold` and the `post.` keys on the val part, then score the test part once with them.

    The result is a new run, whose `choices` hold each fold's settings and its val scores before and after.
    It holds the weights too, so `predict`, `evaluate`, `submit` and `package` take it, and use its settings.

    Args:
        run: A run's folder, or a cross-validation's. It is not modified.
        out: The tuned run's folder. Default: one under `./runs`.
        data: The folder of scans. Default: the folder that the run used.
    """
    finished = Run.read(run)
    chosen_device = pick_device(device, cpu_will_do=finished.result.task.phantoms)
    place = data or RunFolder(finished.runs[0].folder).data()
    options = RunOptions(chosen_device, place, out, cache, jobs, partial=bool(finished.result.cases.missing))
    with process_state_restored(chosen_device):
        return tune_run(finished, options)
