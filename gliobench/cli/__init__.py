"""The command line. Each command parses its arguments, calls the function of the same name, and prints the result."""

import errno
import logging
import sys
from collections.abc import Callable
from importlib.metadata import version

from cyclopts import App, CycloptsError, Parameter

from gliobench.cli.check import check
from gliobench.cli.compare import compare
from gliobench.cli.evaluate import evaluate
from gliobench.cli.export import export
from gliobench.cli.import_scores import import_scores
from gliobench.cli.leaderboard import leaderboard
from gliobench.cli.listing import listing
from gliobench.cli.package import package
from gliobench.cli.predict import predict
from gliobench.cli.prepare import prepare
from gliobench.cli.profile import profile
from gliobench.cli.report import report
from gliobench.cli.run import run
from gliobench.cli.score import score
from gliobench.cli.submit import submit
from gliobench.cli.sweep import sweep
from gliobench.cli.tune import tune
from gliobench.cli.verify import verify
from gliobench.errors import InputError
from gliobench.runtime.allocator import allow_tuning
from gliobench.runtime.torchrun import torchrun_process

INTERRUPTED = 130
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

app = App(
    name="gliobench",
    help="Glioma segmentation on BraTS, from the raw download to a number that can be trusted.",
    version=lambda: version("gliobench"),
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
COMMANDS: dict[str, Callable[..., None]] = {
    "run": run,
    "sweep": sweep,
    "prepare": prepare,
    "export": export,
    "predict": predict,
    "evaluate": evaluate,
    "tune": tune,
    "package": package,
    "score": score,
    "submit": submit,
    "check": check,
    "import": import_scores,
    "profile": profile,
    "leaderboard": leaderboard,
    "compare": compare,
    "report": report,
    "verify": verify,
    "list": listing,
}
for position, (name, command) in enumerate(COMMANDS.items()):
    app.command(command, name=name, sort_key=position)


def main(arguments: list[str] | None = None) -> None:
    allow_tuning()
    stderr_handler = logging.StreamHandler()
    log = logging.getLogger("gliobench")
    log.setLevel(logging.ERROR if torchrun_process().rank else logging.INFO)
    log.addHandler(stderr_handler)
    try:
        if torchrun_process().world_size > 1 and (arguments or sys.argv[1:])[:1] != ["run"]:
            raise InputError("Only `gliobench run` can use several processes. Start this command without torchrun.")
        app(arguments, exit_on_error=False, print_error=False)
    except CycloptsError as error:
        sys.exit(f"{error}\nSee `gliobench --help`, or `gliobench COMMAND --help`.")
    except InputError as error:
        sys.exit(str(error))
    except OSError as error:
        advice = " Make room, and the same command carries on." if error.errno in _DISK_FULL else ""
        sys.exit(f"{error.filename or 'Cannot continue'}: {error.strerror or error}.{advice}")
    except KeyboardInterrupt:
        print("Interrupted. Run the same command again to resume from what was saved.", file=sys.stderr)
        sys.exit(INTERRUPTED)
    finally:
        log.removeHandler(stderr_handler)
