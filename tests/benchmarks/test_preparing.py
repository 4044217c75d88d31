"""From a case's five files to its entry in a cache on disk. All three must hold the same normalised voxels."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import deflate
import numpy as np
import pytest
import torch
from monai.data import PersistentDataset

import gliobench
from gliobench.data import cache_format, loading
from gliobench.data.boxes import Window
from gliobench.inference.normalisation import normalise
from tests.benchmarks import peers
from tests.support import link_case, run_command

GROUP = "Preparing a case, on one core"
CACHE = Path("cache")


@pytest.fixture
def prepare(race, scans, one_core):
    cases = len(peers.files_of(scans))

    def size(_):
        return f"{sum(path.stat().st_size for path in CACHE.iterdir()) / cases / 1e6:.1f} MB"

    return lambda contender, work, rounds=2: race(
        GROUP, contender, work, cases, rounds=rounds, setup=lambda: shutil.rmtree(CACHE, ignore_errors=True), note=size
    )


def first_case(cohort):
    case = next(iter(cohort.cases.values()))
    raw = torch.from_numpy(case.scans(Window.spanning(case.summary.brain, 1)))
    return normalise(raw, torch.tensor(case.summary.scalings["zscore"]))[0].numpy()


def test_nnunet(prepare, scans, prepared):
    prepare("nnU-Net", peers.nnunet_preparing(scans, CACHE))
    theirs = pytest.importorskip("blosc2").open(str(CACHE / f"{next(iter(prepared.cases))}.b2nd"), mode="r")[:]
    # It also counts as brain the voxels that are 0 in just one modality, which moves its mean and deviation a little.
    ours = first_case(prepared)
    assert all(
        np.corrcoef(own[own != 0], other[own != 0])[0, 1] > 0.99999 for own, other in zip(ours, theirs, strict=True)
    )


def test_monai(prepare, scans, prepared):
    def dataset():
        return PersistentDataset(peers.files_of(scans), peers.monai_loading(), CACHE)

    prepare("MONAI", lambda: sum(1 for _ in dataset()))
    np.testing.assert_allclose(dataset()[0]["image"].permute(0, 3, 2, 1), first_case(prepared), atol=1e-4)


def test_gliobench(prepare, scans):
    cohort = prepare("gliobench", lambda: gliobench.prepare("custom", data=scans, cache=CACHE), rounds=5)
    assert max(case.path.stat().st_size for case in cohort.cases.values()) <= 15e6


def test_the_checks_add_at_most_a_tenth(race, scans, one_core, monkeypatch):
    """In CPU time: the checks of the scans, and the cache's checksums."""
    spent = []

    def timed(check):
        def run(*arguments):
            started = time.thread_time()
            outcome = check(*arguments)
            outcome = list(outcome) if isinstance(outcome, Iterator) else outcome
            spent.append(time.thread_time() - started)
            return outcome

        return run

    for name in ("_checked_scan", "same_scans", "misaligned_scans", "share_outside"):
        monkeypatch.setattr(loading, name, timed(getattr(loading, name)))
    for name in ("sign_of_skull", "_checksum"):
        monkeypatch.setattr(cache_format, name, timed(getattr(cache_format, name)))

    def added_share():
        shutil.rmtree(CACHE, ignore_errors=True)
        spent.clear()
        started = time.process_time()
        gliobench.prepare("custom", data=scans, cache=CACHE)
        return sum(spent) / (time.process_time() - started - sum(spent))

    cases = len(peers.files_of(scans))
    assert race("The checks in preparing a case", "gliobench", added_share, cases, note="they add {:.1%}".format) <= 0.1


@pytest.mark.usefixtures("one_core")
def test_floor(race, scans):
    packed = [path.read_bytes() for path in scans.glob("*/*.gz")]
    sizes = race(
        GROUP,
        "floor: unpacking",
        lambda: [len(deflate.gzip_decompress(content)) for content in packed],
        len(packed) / 5,
    )
    assert min(sizes) > 240 * 240 * 155


@pytest.mark.parametrize(("count", "jobs"), [(3, 1), (200, 1), (200, None)])
def test_the_command(race, scans, count, jobs):
    sources = sorted(scans.iterdir())
    for index in range(count):  # copies, since the cache knows a link for its file
        link_case(sources[index % len(sources)], Path("links"), f"case{index}")
    shutil.copytree("links", "data")
    printed = race(
        "Preparing a case, by the command",
        f"gliobench, {count} cases, {'one core' if jobs else 'all cores'}",
        lambda: run_command("prepare", "custom", *(["--jobs=1"] if jobs else [])),
        count,
        rounds=1,
    )
    assert printed.startswith(f"Cached {count} cases")
    for folder in ("data", CACHE):
        shutil.rmtree(folder)
