import shutil
import tarfile
from contextlib import chdir

import pytest
import torch

import gliobench
from gliobench.data.phantoms import phantom_ids, write_phantoms
from gliobench.runtime.device import pick_device
from tests.support import BRIEF, ROOT


def pytest_addoption(parser):
    parser.addoption("--device", help="Where the tests marked gpu run. `cpu` rehearses them.")
    parser.addoption("--figures", help="A file for the benchmarks' summary.")


def pytest_configure(config):
    if config.option.device == "cuda" and not torch.cuda.is_available():
        raise pytest.UsageError("torch sees no CUDA device. To rehearse on the CPU: make gpu-check DEVICE=cpu")


@pytest.fixture(scope="session")
def device(pytestconfig):
    return pick_device(pytestconfig.option.device or "auto")


@pytest.fixture(scope="session")
def narrowing(pytestconfig):
    """Settings for full-size networks. `--device cpu` only rehearses the GPU tests, for which narrow ones will do."""
    return {"model.width": 16} if pytestconfig.option.device == "cpu" else {}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GLIOBENCH_DATA", raising=False)
    monkeypatch.delenv("GLIOBENCH_CACHE", raising=False)


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    """The toy cases. Not to be changed."""
    folder = tmp_path_factory.mktemp("phantoms")
    write_phantoms(folder, phantom_ids(30))
    return folder


@pytest.fixture(scope="session")
def toy(phantoms, tmp_path_factory):
    """The toy cases, prepared."""
    return gliobench.prepare("toy", data=phantoms, cache=tmp_path_factory.mktemp("cache"))


@pytest.fixture
def cohort(phantoms, tmp_path):
    """Six toy cases that a test may damage."""
    for case in phantom_ids(6):
        shutil.copytree(phantoms / case, tmp_path / "cohort" / case)
    return tmp_path / "cohort"


@pytest.fixture(scope="session")
def oldest_records(tmp_path_factory):
    """A folder of the leaderboard's records as 0.1.0 and 0.2.0 wrote them. The archive must never be made again."""
    folder = tmp_path_factory.mktemp("oldest")
    with tarfile.open(ROOT / "tests/results/records-1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "results"


@pytest.fixture(scope="session")
def brief_run(phantoms, tmp_path_factory):
    """A finished run of a few steps. Not to be changed."""
    folder = tmp_path_factory.mktemp("brief")
    with chdir(folder):
        return gliobench.run("scenet", "toy", data=phantoms, out=folder / "run", settings=BRIEF, cache=folder / "cache")
