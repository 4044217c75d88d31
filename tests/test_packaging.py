import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path

from tests.support import ROOT


def test_the_wheel_holds_every_file_under_one_name_and_runs():
    for folder in ("gliobench", "baselines", "tasks", "sweeps"):
        shutil.copytree(ROOT / folder, Path("source", folder), ignore=shutil.ignore_patterns("__pycache__"))
    expected = {
        path.relative_to("source").as_posix().removeprefix("gliobench/")
        for path in Path("source").rglob("*")
        if path.is_file()
    }
    expected |= {"published/__init__.py", "published/published.csv"}
    shutil.copytree(ROOT / "leaderboard", "source/leaderboard")
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, "source")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", "source"]
    subprocess.run(build, capture_output=True, check=True)

    with zipfile.ZipFile(next(Path("dist").iterdir())) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == {
            f"gliobench/{name}" for name in expected
        }
        wheel.extractall("installed")
    script = "import gliobench.tasks, gliobench.cli; print(gliobench.tasks.__file__); gliobench.cli.main(['list'])"
    listed = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": "installed"}, text=True
    )
    assert str(Path("installed", "gliobench", "tasks")) in listed
    assert all(name in listed for name in ("unet3d", "brats2021", "1251", "quick"))


def test_the_top_of_the_package_holds_only_folders_and_three_modules():
    assert {path.name for path in (ROOT / "gliobench").glob("*.py")} == {"__init__.py", "__main__.py", "errors.py"}


def test_no_public_class_name_means_two_things():
    sources = (path.read_text() for path in (ROOT / "gliobench").rglob("*.py"))
    names = Counter(name for source in sources for name in re.findall(r"^class ([A-Z]\w+)", source, re.MULTILINE))
    assert [name for name, count in names.items() if count > 1] == []
