from itertools import groupby

import gliobench
from gliobench.cli import options
from gliobench.cli.display import print_facts
from gliobench.errors import InputError, bulleted, counted


def verify(
    run: options.Finished,
    /,
    *,
    data: options.DataOfRun = None,
    cache: options.Cache = None,
    device: options.Device = "auto",
    jobs: options.Jobs = None,
) -> None:
    """Check a run's hashes, score its predictions again, and predict again from its weights."""
    verification = gliobench.verify(run, data=data, cache=cache, device=device, jobs=jobs)
    for folder, checks in groupby(verification.checks, lambda check: check.run):
        print(folder)
        print_facts({f"  {check.name}": f"{check.outcome:<9}{check.detail}" for check in checks})
    if not verification.ok:
        failed = [check.detail for check in verification.checks if check.outcome == "failed"]
        raise InputError(f"{run} failed verification:{bulleted(failed)}".rstrip())
    skipped = sum(check.outcome == "skipped" for check in verification.checks)
    print(f"No fault was found, but {counted(skipped, 'check')} had to be skipped." if skipped else "Verified.")
