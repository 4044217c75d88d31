import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import gliobench
from gliobench import InputError
from gliobench.analysis.published import shipped_scores
from gliobench.cli import main
from gliobench.config.official_cases import training_folds
from gliobench.models.registry import find_model
from gliobench.sweeping import local
from gliobench.sweeping.paper_tables import export_sweep, shown_tables
from gliobench.sweeping.spec import find_specs, shipped_sweeps
from tests.support import BRIEF, children_of, link_case

DIVERGES = {"optimizer.lr": [1e30, 1e-3]}


def sweep_file(options=(), **keys):
    def lines(table):
        return [f"{key} = {json.dumps(value)}" for key, value in dict(table).items()]

    spec = {"models": "scenet", "tasks": "custom", "recipes": "toy"} | keys
    Path("spec.toml").write_text("\n".join([*lines(spec), "[set]", *lines(BRIEF), "[options]", *lines(options)]))
    return "spec.toml"


def test_every_combination_is_queued_and_post_processing_options_share_one_training(cohort):
    options = {"loss.dice": [1, 2], "post.min_enhancing": [20, 500]}
    file = sweep_file(options, models=["scenet", "unet3d"], folds=[0, 1], seeds=[0, 1, 2])
    jobs = gliobench.sweep(file, data=cohort, dry_run=True).jobs
    assert len(jobs) == 2 * 2 * 2 * 3
    assert {tuple(command[0] for command in job.commands.values()) for job in jobs} == {("run", "evaluate")}
    assert not Path("runs").exists()


def test_a_failure_stops_no_other_run_and_what_is_finished_is_skipped(cohort, capsys):
    file = sweep_file(DIVERGES, models=["scenet", "scnet"])
    with pytest.raises(SystemExit) as caught:
        main(["sweep", file, "--data", str(cohort), "--workers", "2", "--export", "table.csv"])
    assert all(part in caught.value.code for part in ("2 failures", "Did you mean 'scenet'", "Training diverged"))
    again = gliobench.sweep(file, data=cohort, dry_run=True)
    assert ["1e+30" in str(job.commands) for job in again.jobs] == [True]
    (finished,) = again.runs
    dice = json.loads((finished / "result.json").read_text())["scores"]["dice_wt"]["mean"]
    assert f"{dice:.4f}" in capsys.readouterr().out
    assert Path("table.csv").read_text().count("not run") == 3

    for export in ("set.csv", "set.md", "set.tex"):
        export_sweep(again.tables, Path(export))
        assert "train.steps=4" in Path(export).read_text()


@pytest.fixture
def only_brats2020(phantoms):
    by_fold = {fold: case for case, fold in training_folds("brats2020").items()}
    for source, case in zip(sorted(phantoms.iterdir()), by_fold.values(), strict=False):
        link_case(source, Path("data/MICCAI_BraTS2020_TrainingData"), case)


def plan_table4(**options):
    return gliobench.sweep("deepglioseg-table4", recipes=["toy"], dry_run=True, **options)


def test_rows_that_have_not_run_are_named_with_their_task():
    planned = plan_table4()
    assert (len(planned.failures) > 0, planned.left_out) == (True, {})  # there is no data at all
    caption, _ = next(shown_tables(planned.tables))
    for task in ("brats2019", "brats2020", "brats2021", "zzh"):
        for volume in (100, 500, 1000):
            assert caption.count(f"deepglioseg (post.min_enhancing={volume}) on {task}") == 1


def test_a_shipped_sweep_runs_what_there_is_data_for_and_says_what_it_left_out(only_brats2020, capsys):
    main(["sweep", "deepglioseg-table4", "--recipe", "toy", "--partial", "--dry-run", "--export", "table.csv"])
    printed = capsys.readouterr().out
    assert set(re.findall(r"gliobench run \S+ (\S+)", printed)) == {"brats2020"}
    ending = printed.partition("Left out, for lack of data:")[2]
    for task in ("brats2019", "brats2021", "zzh"):
        assert f"every row on {task} (no data)" in printed
        assert f"{task}: data holds other cohorts" in ending
    assert "is not public" in ending
    assert Path("table.csv").read_text().count("not run: no data") >= 9


def test_data_that_is_incomplete_or_was_asked_for_is_not_left_out(only_brats2020):
    Path("data/zzh").mkdir()
    incomplete = plan_table4()
    assert list(incomplete.left_out) == ["brats2019", "brats2021"]
    assert [failure.job for failure in incomplete.failures] == ["deepglioseg on brats2020", "deepglioseg on zzh"]
    tasks = ["brats2020", "brats2021"]
    own_file = gliobench.sweep(sweep_file(tasks=tasks), partial=True, dry_run=True)
    for named in (plan_table4(tasks=tasks, partial=True), own_file):
        assert (named.left_out, [failure.job.split()[-1] for failure in named.failures]) == ({}, ["brats2021"])


def test_the_private_cohort_alone_is_run_from_a_folder_of_any_name(cohort):
    planned = plan_table4(data=cohort, partial=True)
    assert (list(planned.left_out), planned.failures) == (["brats2019", "brats2020", "brats2021"], [])
    assert ["-zzh-" in job.name for job in planned.jobs] == [True]


def test_every_gpu_gets_a_worker(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    assert local.worker_devices("auto", None) == ["cuda:0", "cuda:1"]
    assert local.worker_devices("cuda", 3) == ["cuda:0", "cuda:1", "cuda:0"]
    assert local.worker_devices("cuda:1", None) == ["cuda:1"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"seed": 1}, "Did you mean 'seeds'"),
        ({"folds": [7]}, "from 0 to 4"),
        ({"models": []}, "'models'"),
        ({"seeds": list(range(10_001))}, "the limit is 10,000"),
    ],
)
def test_a_mistake_is_named_before_any_work(keys, message):
    with pytest.raises(InputError, match=message):
        gliobench.sweep(sweep_file(**keys))


@pytest.mark.parametrize("name", shipped_sweeps())
def test_a_shipped_sweep_names_real_models_and_keys_and_a_published_table(name):
    for spec in find_specs(name, {}):
        for combination in spec.combinations():
            find_model(combination.model).with_recipe(combination.recipe, spec.set | combination.options)
        assert not spec.published or (spec.published.source, str(spec.published.table)) in {
            (score.source, score.table) for score in shipped_scores()
        }


@pytest.mark.slow
@pytest.mark.parametrize(("paper", "tables"), [("scenet", 4), ("deepglioseg", 7)])
def test_a_papers_sweep_ends_in_its_tables(paper, tables):
    result = gliobench.sweep(paper, tasks=["toy"], settings={"train.steps": 2, "train.validations": 0}, workers=2)
    assert (result.failures, len(result.tables)) == ([], tables)
    for table in result.tables.values():
        rows = [dict(zip(table.header, row, strict=True)) for row in table.rows]
        assert all(row["Dice WT"] for row in rows if row["Model"])
        assert any(row["Model"] and row["Published as"] for row in rows)


@pytest.mark.slow
def test_a_pre_empted_job_is_requeued_and_carries_on(cohort):
    command = [sys.executable, "-m", "gliobench", "sweep", sweep_file(), "--data", cohort, "--cluster", "local"]
    sweep = subprocess.Popen(
        [*command, "--set", "train.steps=150"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    (controller,) = re.search(r"Job (\d+) is", next(line for line in sweep.stderr if line.startswith("Job"))).groups()
    while not any(log.stat().st_size for log in Path("runs").glob("*/log.jsonl")):
        assert sweep.poll() is None
        time.sleep(0.05)
    task = int(controller)
    while b"submitit.core._submit" not in Path(f"/proc/{task}/cmdline").read_bytes():
        (task,) = children_of(task)
    for process in (*children_of(task), task):
        os.kill(process, signal.SIGUSR2)  # Slurm's warning
    printed, errors = sweep.communicate()
    assert sweep.returncode == 0, errors
    assert "Dice WT" in printed
    assert "Resuming at step" in next(Path("runs/logs").glob("*.log")).read_text()
