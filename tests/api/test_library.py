import copy
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader

import gliobench
from gliobench import InputError
from gliobench.cli import main
from gliobench.results.folder import RunFolder
from tests.support import BRATS_REGIONS, MODALITIES, load

SMALL = {"data.patch": 16, "augment.noise.p": 1, "augment.noise.sigma": 0.1}
NEGATING = "def negate():\n    return lambda scans, labels, generator: (-scans, labels)"


def epochs(patches, count=2, **options):
    loader = DataLoader(patches, batch_size=2, **options)
    return [torch.cat([scans for scans, _ in loader]) for _ in range(count)]


def test_the_parts_are_those_of_a_run(brief_run, phantoms):
    stored = RunFolder(brief_run.folder).memberships()
    for part in ("train", "val", "test"):
        cases = gliobench.dataset("toy", part=part, data=phantoms).cases
        assert cases == [case for case, membership in stored.items() if membership.part == part]


def test_a_whole_case_is_its_files(phantoms):
    indices, brats, regions = (
        gliobench.dataset("toy", part="test", data=phantoms, labels=labels) for labels in (None, "brats", "regions")
    )
    case = brats.cases[-1]
    truth, flair = (load(phantoms / f"{case}/{case}_{kind}.nii.gz").T for kind in ("seg", "flair"))
    scans, labels = brats[-1]
    brain = flair[flair != 0]
    np.testing.assert_allclose(scans[3], (flair - brain.mean()) / brain.std() * (flair != 0), atol=1e-3)
    np.testing.assert_array_equal(labels, truth)
    np.testing.assert_array_equal(indices[-1][1], truth.clip(max=3))
    np.testing.assert_array_equal(regions[-1][1], [np.isin(truth, values) for values in BRATS_REGIONS.values()])
    row = gliobench.score_arrays(regions[-1][1], indices[-1][1], labels=indices.labels)
    assert row["dice_wt"] == row["dice_tc"] == 1
    assert len(list(brats)) == len(brats.cases)


@pytest.mark.parametrize(
    "options",
    [
        {"num_workers": 2, "multiprocessing_context": "fork"},
        {"num_workers": 1, "multiprocessing_context": "spawn", "persistent_workers": True},
    ],
)
def test_epochs_differ_and_workers_change_nothing(cohort, options, monkeypatch):
    monkeypatch.delitem(sys.modules, "negating", raising=False)
    Path("negating.py").write_text(NEGATING)
    alone, in_workers = (
        gliobench.dataset("custom", data=cohort, recipe="toy", settings=SMALL | extra)
        for extra in ({}, {"augment.factory": "negating.py:negate"})
    )
    first, second = epochs(alone)
    assert first.shape == (len(alone), 4, 16, 16, 16)
    assert not any(map(torch.equal, first, second))
    torch.testing.assert_close(epochs(copy.deepcopy(in_workers), **options), [-first, -second], rtol=0, atol=0)


def test_the_seed_and_the_epoch_decide_a_patch(cohort):
    state, path = torch.get_rng_state(), list(sys.path)
    patches, other = (gliobench.dataset("custom", data=cohort, settings=SMALL, seed=seed) for seed in (0, 1))
    first, second = patches[1][0], patches[1][0]
    assert not torch.equal(first, other[1][0])
    assert (torch.equal(state, torch.get_rng_state()), path) == (True, sys.path)
    patches.set_epoch(1)
    assert torch.equal(patches[1][0], second)
    assert torch.equal(patches[1][0], second)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"part": "valid"}, "Did you mean 'val'"), ({"recipe": "paper"}, "Name the model"), ({"fold": 7}, "no fold 7")],
)
def test_mistakes(cohort, options, message):
    with pytest.raises(InputError, match=message):
        gliobench.dataset("custom", data=cohort, **options)


def test_a_new_network_follows_its_task_settings_and_seed():
    def created(task="toy", **options):
        return gliobench.create_model("unet3d", task=task, recipe="toy", settings={"model.width": 2}, **options)

    def weights(**options):
        return next(created(**options).parameters())

    assert created("brats2024")(torch.zeros(2, 4, 16, 16, 16)).shape == (2, 6, 16, 16, 16)
    assert not torch.equal(weights(), weights())
    state = torch.get_rng_state()
    assert torch.equal(weights(seed=1), weights(seed=1))
    assert torch.equal(state, torch.get_rng_state())


def test_a_run_stands_for_its_folder(brief_run, phantoms):
    run = gliobench.load(brief_run)
    assert run == brief_run
    assert max(len(repr(run)) - len(str(run.folder)), len(repr(run.scores))) < 60
    expected = (
        pd.read_csv(run.folder / "cases.csv", index_col="case").drop(columns=["patient", "protocol"]).astype(float)
    )
    pd.testing.assert_frame_equal(run.scores.to_pandas(), expected)
    assert gliobench.compare(run, run).cases == 6
    assert gliobench.verify(run).ok
    assert gliobench.evaluate([run], "toy", data=phantoms).scores == run.scores
    assert gliobench.package(run, out="package").networks == 1
    assert gliobench.leaderboard(run, dir="board")
    assert gliobench.report(run, out="report.html").exists()


def test_the_table_of_modalities_for_a_finished_run(brief_run, phantoms):
    jobs = gliobench.sweep("modalities", run=brief_run, dry_run=True).jobs
    commands = [command for job in jobs for command in job.commands.values()]
    assert [command[0] for command in commands] == ["evaluate"] * 14  # the run itself had all four
    for command in commands:
        main(command)
    done = gliobench.sweep("modalities", run=brief_run)
    (table,) = done.tables.values()
    assert (done.jobs, len(table.rows)) == ([], 15)
    subsets = [subset for size in range(1, 5) for subset in combinations(MODALITIES, size)]
    assert [gliobench.load(folder).result.recipe.infer.modalities for folder in done.runs] == subsets
    with pytest.raises(InputError, match="needs training"):
        gliobench.sweep("deepglioseg-table5", run=brief_run)
