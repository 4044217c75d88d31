"""Running jobs on this machine, one at a time on each device."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import cycle, islice
from queue import SimpleQueue

from gliobench.runtime.device import pick_device, usable_gpus
from gliobench.runtime.progress import format_duration
from gliobench.runtime.signals import deferred_signals
from gliobench.runtime.workers import default_jobs
from gliobench.sweeping.jobs import Failure, Job, Launcher

_POLL_SECONDS = 0.2

log = logging.getLogger(__name__)


def worker_devices(device: str, workers: int | None, cpu_will_do: bool = False) -> list[str]:
    """The device of each worker. By default there is one for each GPU."""
    chosen = pick_device(device, cpu_will_do)
    is_any_gpu = chosen.type == "cuda" and ":" not in device
    devices = [f"cuda:{index}" for index in usable_gpus()] if is_any_gpu else [str(chosen)]
    return list(islice(cycle(devices), workers or len(devices)))


def run_locally(jobs: list[Job], devices: list[str]) -> list[Failure]:
    free_devices = SimpleQueue[str]()
    for device in devices:
        free_devices.put(device)
    launcher = Launcher(threads=max(1, default_jobs() // len(devices)) if len(devices) > 1 else 0)

    def work(number: int, job: Job) -> Failure | None:
        device, started = free_devices.get(), time.monotonic()
        log.info(f"{number}/{len(jobs)} {job.name} starts on {device}. Its log is {job.log}")
        try:
            failure = launcher.run(job, device)
        finally:
            free_devices.put(device)
        duration = format_duration(time.monotonic() - started)
        log.info(f"{number}/{len(jobs)} {'stopped' if failure else 'finished'} after {duration}")
        return failure

    with deferred_signals() as signals, ThreadPoolExecutor(len(devices)) as pool:
        outcomes = [pool.submit(work, number, job) for number, job in enumerate(jobs, 1)]
        while not signals and wait(outcomes, _POLL_SECONDS).not_done:
            pass
        pool.shutdown(wait=False, cancel_futures=True)
        launcher.stop()
    return [failure for outcome in outcomes if (failure := outcome.result())]
