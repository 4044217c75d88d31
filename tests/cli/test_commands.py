import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

import gliobench
from gliobench.cli import COMMANDS, main
from gliobench.runtime import progress
from tests.support import BRIEF

SET_OPTIONS = [f"--set={key}={value}" for key, value in BRIEF.items()]


def test_every_command_is_also_a_function():
    assert all(callable(getattr(gliobench, command.replace("import", "import_scores"))) for command in COMMANDS)


def test_the_main_commands_in_sequence(capsys, phantoms, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    main(["prepare", "toy", "--data", str(phantoms)])
    assert "30 cases" in capsys.readouterr().out

    main(["run", "SCENet", "toy", "--data", str(phantoms), "--out", "run", *SET_OPTIONS])
    printed = capsys.readouterr()
    assert "fold 0" in printed.err
    assert "Training 1/4" in printed.err
    assert "\x1b" not in printed.out + printed.err
    table = printed.out[printed.out.index("Mean") :]
    assert "Enhancing tumour" in table

    main(["predict", "run", "run", "--data", str(phantoms), "--out", "maps"])
    assert "30 label maps" in capsys.readouterr().out
    main(["score", "run/predictions", str(phantoms), "--partial", "--csv", "again.csv"])
    assert capsys.readouterr().out == table
    assert Path("again.csv").read_text() == Path("run/cases.csv").read_text()

    main(["evaluate", "run", "toy", "--data", str(phantoms)])
    assert capsys.readouterr().out.endswith(table)

    assert not Path("leaderboard").exists()
    main(["leaderboard", "run"])
    assert f"| {table.split()[-1].rstrip('.')} (" in Path("leaderboard/toy.md").read_text()


def test_profile_prints_json(capsys):
    main(["profile", "scenet", "--json", "--counts-only"])
    counted = json.loads(capsys.readouterr().out)
    assert (counted["params"], round(counted["macs"] / 1e9, 1)) == (102_237_831, 1286.5)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run scenet brats2021", "data does not exist.\nUnpack the training set"),
        ("run scnet toy", "Did you mean 'scenet'?"),
        ("run scenet brats21", "Did you mean 'brats2021'?"),
        ("run unet3d toy --recipe paper", "Choose from: common, nnunet, quick, toy"),
        ("run scenet toy --recipe absent.toml", "Cannot read absent.toml"),
        ("run scenet toy --set train.step=3", "Did you mean 'train.steps'?"),
        ("run scenet toy --set train.steps", "KEY=VALUE"),
        ("run scenet toy --set data.patch=30", "multiples of 4"),
        ("run scenet toy --fold 5", "from 0 to 4"),
        ("run scenet toy --seed x", "--seed"),
        ("run scenet toy --device tpu", "no device 'tpu'"),
        ("run scenet", "TASK"),
        ("score here there", "here does not exist"),
        ("score . . --protocol brats2012", "Unknown protocol"),
        ("predict nowhere --out maps", "not a run folder"),
        ("leaderboard nowhere", "not a run folder"),
        ("submit nowhere toy --out a.zip", "Unknown edition 'toy'"),
        ("submit nowhere brats2021 --out a.zip", "nowhere does not exist"),
        ("check brats2021 --zip a.zip", "a.zip does not exist"),
        ("import nowhere a.csv", "not a run folder"),
        ("run scenet toy --fold every", "a fold's number, or all"),
        ("compare a.csv b.csv", "a.csv does not exist"),
        ("report nowhere", "not a run folder"),
        ("verify nowhere", "not a run folder"),
        ("sweep scenet-table", "Did you mean 'scenet-table"),
        ("sweep scenet --export table.xlsx", ".csv, .tex, .md"),
        ("list model", "Did you mean 'models'?"),
    ],
)
def test_a_mistake_gets_a_few_plain_lines_before_any_work(command, message):
    with pytest.raises(SystemExit) as caught:
        main(command.split())
    assert message in caught.value.code
    assert len(caught.value.code.splitlines()) <= 4
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "command",
    [
        "--help",
        "list",
        "leaderboard {run}",
        "score {data} {data}",
        "prepare custom --data {data}",
        "compare {run} {run}",
        "report {run} --out r.html",
    ],
)
def test_light_commands_never_import_torch(command, brief_run, cohort):
    script = "import sys; from gliobench.cli import main; main(); sys.exit('torch' in sys.modules)"
    arguments = [word.format(run=brief_run.folder, data=cohort) for word in command.split()]
    assert subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, check=True).stdout


def test_a_terminal_gets_a_progress_bar(cohort):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "gliobench", "prepare", "custom", "--data", cohort]
    subprocess.run(command, stderr=terminal, env=os.environ | {"TERM": "xterm", "PYTHONUTF8": "1"}, check=True)
    shown = os.read(screen, 2**16).decode()
    os.close(screen)
    os.close(terminal)
    assert all(part in shown for part in ("Preparing", "━", "6/6"))
