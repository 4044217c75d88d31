"""The commands around a run, on little and on much, from the command line and from Python with its imports done.

The network is tiny, so that what is timed is gliobench's own work.
"""

import json
import shutil
import time
from contextlib import chdir
from itertools import islice
from pathlib import Path

import pytest

import gliobench
from gliobench.config.official_cases import training_folds
from tests.support import BRIEF, MODALITIES, ROOT, link_case, run_command

HUNDREDS = 200


@pytest.fixture
def both_ways(report):
    """Times a command, and then its function, each from an empty `out`. Returns what the function does."""

    def both_ways(title, command, *arguments, **options):
        function = getattr(gliobench, command)
        flags = [f"--{name}={value}" for name, value in options.items()]
        ways = {
            "the command": lambda: run_command(command, *arguments, *flags),
            "Python": lambda: function(*arguments, **options),
        }
        for way, work in ways.items():
            shutil.rmtree("out", ignore_errors=True)
            started = time.perf_counter()
            outcome = work()
            report(title, f"gliobench, {way}", time.perf_counter() - started)
        return outcome

    return both_ways


@pytest.fixture(scope="module", params=[5, HUNDREDS])
def linked(request, scans, tmp_path_factory):
    """Full-size cases in `data`, their labels as `maps`, and their `cache`. Five are the fewest that make folds."""
    folder, sources = tmp_path_factory.mktemp("linked"), sorted(scans.iterdir())
    (folder / "maps").mkdir()
    for index in range(request.param):
        source = sources[index % len(sources)]
        link_case(source, folder / "data", f"case{index}")
        (folder / f"maps/case{index}.nii.gz").symlink_to(source / f"{source.name}_seg.nii.gz")
    gliobench.prepare("custom", data=folder / "data", cache=folder / "cache")
    return request.param, folder / "maps", {"data": folder / "data", "cache": folder / "cache"}


@pytest.fixture(scope="module", params=[30, HUNDREDS])
def trained(request, tmp_path_factory):
    """A run on so many phantoms, and its cache."""
    folder = tmp_path_factory.mktemp("trained")
    task = folder / "phantoms.toml"
    toy = (ROOT / "tasks/toy.toml").read_text()
    task.write_text(toy.replace('"toy"', '"phantoms"', 1).replace("cases = 30", f"cases = {request.param}"))
    with chdir(folder):
        settings = BRIEF | {"train.val_share": 0.2}
        gliobench.run("scenet", task, settings=settings, out=folder / "run", cache=folder / "cache")
    return request.param, folder / "run", folder / "cache"


@pytest.mark.parametrize("count", [20, 1251])
def test_checking_a_split(both_ways, count):
    fold_of = dict(islice(training_folds("brats2021").items(), count))
    held_out = [{case for case in fold_of if fold_of[case] == fold} for fold in set(fold_of.values())]
    folds = [{"train": sorted(fold_of.keys() - cases), "val": sorted(cases)} for cases in held_out]
    Path("split.json").write_text(json.dumps(folds))
    assert both_ways(f"check --split, {count:,} cases", "check", "brats2021", split="split.json").ok


def test_exporting(both_ways, linked):
    count, _, where = linked
    assert both_ways(f"export, {count} cases", "export", "custom", to="nnunet", out="out", **where).cases == count


def test_evaluating_maps(both_ways, linked):
    count, maps, where = linked
    run = both_ways(f"evaluate MAPS, {count} cases", "evaluate", maps, "custom", name="Copies", out="out", **where)
    assert [row["dice_wt"] for row in run.scores.cases.values()] == [1] * count


def test_predicting_one_patient(both_ways, brief_run, scans):
    case = min(scans.iterdir())
    files = {modality: case / f"{case.name}_{modality}.nii.gz" for modality in MODALITIES}
    (written,) = both_ways("predict, one patient", "predict", brief_run.folder, out="out", **files).values()
    assert written.is_file()


def test_tuning(both_ways, trained):
    count, run, cache = trained
    assert both_ways(f"tune, {count} phantoms", "tune", run, out="out", cache=cache).choices


def test_packaging(both_ways, brief_run):
    both_ways("package", "package", brief_run.folder, out="out")
    assert list(Path("out").rglob("*.safetensors"))


def test_reporting(both_ways, trained):
    count, run, cache = trained
    both_ways(f"report --export, {count} phantoms", "report", run, export="out", cache=cache)
    assert list(Path("out").rglob("*.pdf"))
