import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from contextlib import chdir, contextmanager
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

import gliobench
from gliobench import InputError
from gliobench.cli import main
from gliobench.config.official_cases import patient_of, training_folds
from gliobench.portal.editions import PORTALS
from gliobench.results.package import anonymous, recognisable
from tests.support import BRIEF, MODALITIES, ROOT, link_case, load, rewrite, save

NET = """
import pathlib
from torch import nn
from .blocks import WIDTH

class Net(nn.Module):
    def __init__(self, shift_file=""):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv3d(4, WIDTH, 1), nn.Conv3d(WIDTH, 3, 1))
        self.shift = float(open(shift_file).read()) if pathlib.Path(shift_file).is_file() else 0

    def forward(self, scans):
        import lab_gain
        return self.layers(scans * lab_gain.GAIN) + self.shift
"""
BLOCKS = "lab_nets/blocks.py"
TWO_STEPS = {"train.steps": 2, "train.validations": 0}


@contextmanager
def authors_folder(folder, blocks="WIDTH = 2"):
    (folder / "lab_nets").mkdir(parents=True)
    for name, text in {"lab_nets/net.py": NET, BLOCKS: blocks, "lab_gain.py": "GAIN = -3"}.items():
        (folder / name).write_text(text)
    try:
        with chdir(folder):
            yield
    finally:
        for name in [name for name in sys.modules if name.startswith("lab_")]:
            del sys.modules[name]


def train_own(data, **settings):
    return gliobench.run("lab_nets/net.py:Net", "custom", data=data, recipe="toy", settings=TWO_STEPS | settings).folder


def contents(paths):
    return {case: path.read_bytes() for case, path in paths.items()}


@pytest.fixture(scope="module")
def shipped(phantoms, tmp_path_factory):
    """A package of a model with its own modules and a file of its own, and its maps. The author's files are gone."""
    folder = tmp_path_factory.mktemp("shipped")
    with authors_folder(folder / "author"):
        Path("../shift.txt").write_text("0.25")
        run = train_own(phantoms, **{"model.shift_file": str(folder / "shift.txt")})
        with pytest.raises(InputError, match=r"(?s)other logits.*--include"):
            gliobench.package(run, out="../package")
        main(["package", str(run), "--out=../package", "--include=../shift.txt", "--out-labels=brats2023"])
        maps = contents(gliobench.predict(run, data=phantoms / "Toy_000", out="maps"))
        scores = gliobench.evaluate(run, "custom", data=phantoms).scores
    shutil.rmtree(folder / "author")
    (folder / "shift.txt").unlink()
    return (folder / "package").rename(folder / "moved here"), maps, scores


def test_a_package_predicts_and_scores_as_its_run_did_whatever_else_has_its_names(shipped, phantoms, monkeypatch):
    package, maps, scores = shipped
    before = sorted(package.rglob("*"))
    monkeypatch.setitem(sys.modules, "lab_gain", mine := ModuleType("lab_gain"))
    assert contents(gliobench.predict(package, data=phantoms / "Toy_000", out="maps")) == maps
    evaluated = gliobench.evaluate(package, "custom", data=phantoms)
    assert (evaluated.scores, evaluated.result.ranked, len(scores.cases)) == (scores, True, 6)
    assert {name: module for name, module in sys.modules.items() if name.startswith("lab_")} == {"lab_gain": mine}
    assert sorted(package.rglob("*")) == before


def test_a_package_holds_no_patient_data_and_no_path(shipped, phantoms):
    package = shipped[0]
    files = {str(path.relative_to(package)): path.read_bytes() for path in package.rglob("*") if path.is_file()}
    assert {name for name in files if not name.startswith(("gliobench-0", "code/included"))} == {
        *("gliobench-package.json", "checksums.sha256", "weights/0.safetensors"),
        *("code/lab_gain.py", "code/lab_nets/__init__.py", "code/lab_nets/blocks.py", "code/lab_nets/net.py"),
        *("Dockerfile", "entrypoint.py", "requirements.txt", "README.md"),
    }
    for secret in ("toy_0", "dice_wt", phantoms.parent.name):
        assert [name for name, content in files.items() if secret.encode() in content.lower()] == []


def test_the_entry_point_runs_on_the_packages_own_wheel_and_writes_only_label_maps(shipped, phantoms):
    package, maps, _ = shipped
    (wheel,) = package.glob("*.whl")
    assert f"./{wheel.name}" in (package / "Dockerfile").read_text()
    with zipfile.ZipFile(wheel) as archive:
        inside = {str(Path(name).parent).replace("/", ".") for name in archive.namelist() if ".dist-info" not in name}
    assert inside == set(tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"])
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-index",
        "--no-deps",
        "--no-compile",
        "--target=site",
        wheel,
    ]
    subprocess.run(install, check=True, capture_output=True)
    Path("site/sitecustomize.py").write_text(
        "import sys, gliobench\nprint(gliobench.__file__)\n"
        "sys.addaudithook(lambda event, _: event in ('socket.connect', 'socket.getaddrinfo') and sys.exit(event))"
    )

    case = "BraTS-GLI-99999-000"
    link_case(phantoms / "Toy_000", Path("input"), case, "{name}/{name}-{kind}.nii.gz", ("t1n", "t1c", "t2w", "t2f"))
    scans = sorted(Path("input").rglob("*"))
    command = [sys.executable, package / "entrypoint.py", "input", "output"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": "site"}, text=True)
    assert str(Path("site/gliobench")) in printed
    assert [path.name for path in Path("output").iterdir()] == [f"{case}.nii.gz"]
    assert ({path.name for path in Path().iterdir()}, sorted(Path("input").rglob("*"))) == (
        {"input", "output", "site"},
        scans,
    )
    Path("expected.nii.gz").write_bytes(maps["Toy_000"])
    assert (load("expected.nii.gz") == 4).any()
    np.testing.assert_array_equal(load(f"output/{case}.nii.gz"), load("expected.nii.gz").clip(max=3))


def test_other_scans_of_a_private_cohort_are_not_ranked(shipped, cohort):
    for file in cohort.glob("*/*_t1.nii.gz"):  # the same patients, as exported on another day
        rewrite(file, lambda voxels: voxels * 2)
    result = gliobench.evaluate(shipped[0], "custom", data=cohort).result
    assert not result.ranked
    assert "overlap with the training patients unknown" in result.caveats


def test_a_public_patient_is_recognised_in_another_edition(phantoms):
    by_patient = {patient_of(case): case for case in training_folds("brats2021")}
    old = list(training_folds("brats2020"))[:8]
    for source, name in zip(
        sorted(phantoms.iterdir()), [*old, *map(by_patient.get, map(patient_of, old))], strict=False
    ):
        link_case(source, Path("data"), name)
    run = gliobench.run("scenet", "brats2020", recipe="toy", settings=BRIEF, partial=True)
    evaluated = gliobench.evaluate(gliobench.package(run.folder, out="package"), "brats2021", partial=True)
    assert set(evaluated.scores.cases) == {by_patient[patient_of(case)] for case in run.scores.cases}
    assert evaluated.result.ranked
    assert "BraTS20_" not in Path("package/gliobench-package.json").read_text()


def test_only_public_ids_come_back_out_of_a_package():
    seen = anonymous({"BraTS-GLI-02405-100": ["x", "scans a"], "MRN-1": ["mrn-1", "scans b", "listed Ann"]})
    assert [case.public_patient is None for case in seen] == [False, True]
    assert recognisable(seen) == {"BraTS-GLI-02405-000": ["brats-gli-02405", "scans a"], "unnamed": ["scans b"]}
    assert recognisable(anonymous({"UCSF-PDGM-0433_FU007d": ["scans c"]})) == {
        "UCSF-PDGM-00433": ["ucsf-pdgm-433", "scans c"]
    }


def test_a_cross_validation_is_an_ensemble_that_has_seen_everyone(cohort):
    run = gliobench.run("scenet", "custom", data=cohort, recipe="toy", settings=BRIEF | TWO_STEPS, fold="all")
    package = gliobench.package(run.folder, out="package")
    assert (package.networks, package.code) == (5, [])
    theirs, ours = (
        gliobench.predict(source, data=cohort, out=out) for source, out in ((package, "a"), (run.folder, "b"))
    )
    assert contents(theirs) == contents(ours)
    with pytest.raises(InputError, match="seen in training"):
        gliobench.evaluate(package, "custom", data=cohort)


def test_a_package_is_a_source_for_submit(shipped, phantoms):
    case = PORTALS["brats2021"].cases[0]
    for modality in MODALITIES:
        scan = np.pad(load(phantoms / f"Toy_000/Toy_000_{modality}.nii.gz"), [(96, 96), (92, 92), (55, 56)])
        save(Path(f"data/{case}_{modality}.nii.gz"), scan)
    assert gliobench.submit(shipped[0], "brats2021", data="data", out="upload.zip", partial=True).cases == [case]


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("weights/0.safetensors", "cut", "weights/0.safetensors was edited"),
        ("weights/0.safetensors", None, "weights/0.safetensors is missing"),
        ("code/lab_gain.py", "open('ran', 'w')", "code/lab_gain.py was edited"),
        ("code/einops.py", "", "code/einops.py was added"),
        ("gliobench-package.json", "{}", "gliobench-package.json was edited"),
        ("gliobench-package.json", None, "gliobench-package.json is missing"),
        ("checksums.sha256", None, "checksums.sha256 is missing"),
    ],
)
def test_an_altered_package_is_refused_before_its_code_runs(shipped, phantoms, file, content, message):
    path = shutil.copytree(shipped[0], Path("package")) / file
    path.unlink() if content is None else path.write_text(content)
    with pytest.raises(InputError, match=message):
        gliobench.predict("package", data=phantoms, out="maps")
    assert [path.name for path in Path().iterdir()] == ["package"]


def test_what_cannot_be_packaged(brief_run, shipped):
    for source in (brief_run.folder / "model.safetensors", shipped[0], "nowhere"):
        with pytest.raises(InputError, match="not a run folder"):
            gliobench.package(source, out="package")
    with pytest.raises(InputError, match="holds other files"):
        gliobench.package(brief_run.folder, out=shipped[0])
    with pytest.raises(InputError, match="is a package, and holds no scores"):
        gliobench.report(shipped[0])


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ("WIDTH = 2\nHARD = ['Toy_003_seg']", r"blocks\.py, line 2, names Toy_003"),
        (f"WIDTH = 2\nATLAS = '{ROOT / 'LICENSE'}'", "line 2, names the file"),
        ("WIDTH = -__import__('lab_' + 'extra').GAIN", r"(?s)No module named 'lab_extra'.*--include"),
    ],
    ids=["case ID", "absolute path", "computed import"],
)
def test_code_that_names_a_patient_or_needs_this_machine_is_refused_until_included(cohort, tmp_path, blocks, message):
    with authors_folder(tmp_path / "author", blocks):
        shutil.copy("lab_gain.py", "lab_extra.py")
        run = train_own(cohort)
        with pytest.raises(InputError, match=message):
            gliobench.package(run, out="package")
        assert not any(Path("package").iterdir())
        assert "lab_extra.py" in gliobench.package(run, out="package", include=["lab_extra.py", BLOCKS]).code
