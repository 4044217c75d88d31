"""Check that the README and the docs agree with the code."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from torch.distributed.run import parse_args

from gliobench.cli import COMMANDS, main
from gliobench.config.official_cases import training_folds
from gliobench.config.recipe import Recipe
from gliobench.config.schema import flatten, nest
from gliobench.data.phantoms import phantom_ids
from gliobench.models.registry import MODELS, Model
from gliobench.portal.editions import PORTALS
from tests.support import MODALITIES, ROOT, link_case, load, save

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_every_recipe_key_is_documented_and_no_other():
    documented = set()
    for row in (ROOT / "docs/recipes.md").read_text().partition("## Keys")[2].splitlines():
        section = ""
        for key in re.findall(r"`([\w.]+)`", row.partition(" | ")[0]) if row.startswith("| ") else []:
            section = key.rpartition(".")[0] or section
            documented.add(section + key if key.startswith(".") else key)
    assert documented == set(flatten(Recipe(train={"steps": 1}).model_dump()))


def test_every_command_and_model_is_listed():
    assert all(f"`gliobench {command}" in PAGES[0].read_text() for command in COMMANDS)
    assert all(f"| `{model}` |" in (ROOT / "docs/models.md").read_text() for model in MODELS)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.fixture
def readers_files(phantoms, monkeypatch):
    """The files that the docs assume a reader has, made from phantoms. Every recipe is `toy`, for two steps."""
    for edition in ("brats2020", "brats2021"):
        by_fold = {fold: case for case, fold in training_folds(edition).items()}
        for source, case in zip(phantom_ids(5), by_fold.values(), strict=True):
            link_case(phantoms / source, Path("data"), case)
    volumes = {
        kind: np.pad(load(phantoms / f"Toy_000/Toy_000_{kind}.nii.gz"), [(96, 96), (92, 92), (55, 56)])
        for kind in (*MODALITIES, "seg")
    }
    for modality, suffix in zip(MODALITIES, ("t1n", "t1c", "t2w", "t2f"), strict=True):
        save(Path(f"validation/{PORTALS['brats2023'].cases[0]}-{suffix}.nii.gz"), volumes[modality])
    labels, case = volumes["seg"], PORTALS["brats2021"].cases[0]
    save(Path(f"theirs/{case}.nii.gz"), np.array([0, 2, 1, 0, 3], "uint8")[labels])
    for folder in ("predictions", "truth"):
        save(Path(folder, "one.nii.gz"), labels)
    Path("all_scores.csv").write_text(f"scan_id,Dice_ET,Dice_TC,Dice_WT\n{case},0.8,0.9,0.9\n")

    def short_recipes(model, real=Model.recipe_tables):
        toy = nest(flatten(real(model)["toy"]) | {"train.steps": 2, "train.validations": 0})
        return dict.fromkeys(real(model), toy)

    monkeypatch.setattr(Model, "recipe_tables", short_recipes)
    monkeypatch.setattr("gliobench.pipeline.dry_run.TIMING_SECONDS", 0)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return {"prediction": labels, "truth": labels}


def run_documented_command(words):
    """Run a command from the docs, on partial data. Sweeps and `make` are dry runs, and torchrun uses one process."""
    match words:
        case ["gliobench", command, *rest]:
            takes_data = command == "import" or any(
                word.startswith(("brats", "scenet", "deepglioseg")) for word in rest
            )
            arguments = [command, *rest]
            if takes_data:
                arguments.append("--partial")
            if command == "sweep" and "--dry-run" not in rest:
                arguments.append("--dry-run")
            main(arguments)
        case ["torchrun", *rest]:
            launch = parse_args(rest)
            assert launch.module
            run_documented_command([launch.training_script, *launch.training_script_args])
        case ["make", *rest]:
            subprocess.run(["make", "--dry-run", "-C", ROOT, *rest], check=True, capture_output=True)
        case _:
            assert words == [".", ".venv/bin/activate"]


def test_every_command_and_program_runs(readers_files):
    pages = sorted(PAGES, key=lambda page: page.name != "running.md")  # the others use its runs
    blocks = [block for page in pages for block in re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL)]
    for language, text in blocks:
        if named := re.match(r"# (\w+\.(py|toml))", text):
            Path(named[1]).write_text(text)
        elif language == "python":
            exec(text, dict(readers_files))
        elif language == "sh":
            for line in text.splitlines():
                run_documented_command(shlex.split(line, comments=True))
    assert all(Path(made).exists() for made in ("upload.zip", "comparison.tex", "table3.tex", "leaderboard/toy.md"))
