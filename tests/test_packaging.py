import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections import defaultdict
from graphlib import TopologicalSorter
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


def test_imports_point_one_way():
    """Between the top-level modules and subpackages. The package's own exports are imported on first use."""
    imports = defaultdict(set)
    for file in (ROOT / "gliobench").rglob("*.py"):
        own = file.relative_to(ROOT / "gliobench").parts[0].removesuffix(".py")
        imports[own] |= set(re.findall(r"^from gliobench(?:\.| import )(\w+)", file.read_text(), re.MULTILINE)) - {own}
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("labels") < order.index("data") < order.index("training") < order.index("runner")
