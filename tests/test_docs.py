"""Check that the README and the docs agree with the code."""

import json
import re
import shlex
import shutil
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
from gliobench.config.task import shipped_tasks
from gliobench.data.phantoms import phantom_ids
from gliobench.models.registry import MODELS, Model
from gliobench.portal.editions import PORTALS
from tests.support import MODALITIES, ROOT, link_case, load, save

README = ROOT / "README.md"
GUIDES = sorted((ROOT / "docs/guides").glob("*.md"))
REFERENCE = sorted((ROOT / "docs").glob("*.md"))
CODE_BLOCK = re.compile(r"```(\w+)\n(.*?)```", re.DOTALL)


def test_every_recipe_key_is_documented_and_no_other():
    documented = set()
    for row in (ROOT / "docs/recipes.md").read_text().partition("## Keys")[2].splitlines():
        section = ""
        for key in re.findall(r"`([\w.]+)`", row.partition(" | ")[0]) if row.startswith("| ") else []:
            section = key.rpartition(".")[0] or section
            documented.add(section + key if key.startswith(".") else key)
    assert documented == set(flatten(Recipe(train={"steps": 1}).model_dump()))


def test_every_command_edition_and_model_is_listed():
    editions = [name for name, task in shipped_tasks().items() if task.edition]
    assert [command for command in COMMANDS if f"`gliobench {command}" not in README.read_text()] == []
    assert [edition for edition in editions if f"`{edition}`" not in README.read_text()] == []
    assert [model for model in MODELS if f"| `{model}` |" not in (ROOT / "docs/models.md").read_text()] == []


def prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def links(page):
    """The file and the anchor, which may be empty, of each link within the project."""
    targets = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in targets]


def anchors(page):
    """The anchors that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [README, ROOT / "CHANGELOG.md", *GUIDES, *REFERENCE], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert [file for file, _ in links(page) if not file.exists()] == []
    assert [(file.name, anchor) for file, anchor in links(page) if anchor and anchor not in anchors(file)] == []


def test_the_readme_links_to_every_page():
    assert {*GUIDES, *REFERENCE} - {file for file, _ in links(README)} == set()


def test_pages_that_the_source_names_exist():
    sources = [file for pattern in ("*.py", "*.toml") for file in (ROOT / "gliobench").rglob(pattern)]
    named = {page for file in sources for page in re.findall(r"docs/[\w/-]+\.md", file.read_text())}
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []


def write_training_sets(phantoms):
    """One case from each fold of two editions, and the files of another system that was trained on those folds."""
    for edition in ("brats2020", "brats2021"):
        by_fold = {fold: case for case, fold in training_folds(edition).items()}
        for source, case in zip(phantom_ids(5), by_fold.values(), strict=True):
            link_case(phantoms / source, Path("data"), case)
    held_out = by_fold.pop(0)
    Path("splits_final.json").write_text(json.dumps([{"train": list(by_fold.values()), "val": [held_out]}]))


def write_validation_files(phantoms):
    """A validation case on the official grid, a label map in nnU-Net's scheme, and a portal's answer."""
    volumes = {
        kind: np.pad(load(phantoms / f"Toy_000/Toy_000_{kind}.nii.gz"), [(96, 96), (92, 92), (55, 56)])
        for kind in (*MODALITIES, "seg")
    }
    for modality, suffix in zip(MODALITIES, ("t1n", "t1c", "t2w", "t2f"), strict=True):
        save(Path(f"validation/{PORTALS['brats2023'].cases[0]}-{suffix}.nii.gz"), volumes[modality])
    case = PORTALS["brats2021"].cases[0]
    save(Path(f"theirs/{case}.nii.gz"), np.array([0, 2, 1, 0, 3], "uint8")[volumes["seg"]])
    Path("all_scores.csv").write_text(f"scan_id,Dice_ET,Dice_TC,Dice_WT\n{case},0.8,0.9,0.9\n")


@pytest.fixture
def readers_files(phantoms, monkeypatch):
    """The files that the docs assume a reader has, made from phantoms. Every recipe is `toy`, for two steps."""
    write_training_sets(phantoms)
    write_validation_files(phantoms)
    for source, case in zip(phantom_ids(6), ("A01", "A02", "A03", "B01", "B02", "B03"), strict=True):
        link_case(phantoms / source, Path("hospital"), case, "{name}/{kind}.nii.gz")
    link_case(phantoms / "Toy_010", Path(), "new", "{name}/{kind}.nii.gz", MODALITIES)
    labels = load(phantoms / "Toy_000/Toy_000_seg.nii.gz")
    for folder, shift in (("truth", 0), ("predictions", 1), ("rival", 2)):
        for case in ("one", "two"):
            save(Path(folder, f"{case}.nii.gz"), np.roll(labels, shift, axis=0))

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
        case ["gliobench", "evaluate", maps, *_] if maps.startswith("for-monai") and not Path(maps).exists():
            predict_as_another_system(Path(maps))
            run_documented_command(words)
        case ["gliobench", command, *rest]:
            arguments = [command, *rest]
            names_an_edition = any(word.startswith("brats") for word in rest)
            if command in ("import", "sweep") or (names_an_edition and command != "package"):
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
            pytest.fail(f"No way to run {shlex.join(words)}")


def predict_as_another_system(folder):
    """Fill `folder` with label maps for the test cases of fold 0 of the MONAI export that it lies in."""
    folder.mkdir()
    for case in json.loads((folder.parent / "datalist_fold0.json").read_text())["test"]:
        shutil.copy(folder.parent / case["label"], folder)


def follow(page, variables):
    """Do what the page shows, from top to bottom: save its files, and run its programs and commands."""
    for language, text in CODE_BLOCK.findall(page.read_text()):
        if named := re.match(r"# (\w+\.(py|toml))", text):
            Path(named[1]).write_text(text)
        elif language == "csv":
            Path("hospital/manifest.csv").write_text(text)
        elif language == "python":
            exec(text, dict(variables))
        elif language == "sh":
            for line in text.splitlines():
                run_documented_command(shlex.split(line, comments=True))


OUTCOMES = {
    "benchmark-your-method": ["runs/leaderboard/brats2021.md", "paper/report.html", "paper/table-main.tex"],
    "enter-another-system": ["runs/theirs/result.json", "runs/leaderboard/brats2021.md"],
    "reproduce-a-paper": ["runs/leaderboard/brats2021.md", "table3.tex"],
    "score-predictions": ["scores.csv", "rival.csv"],
    "submit": ["upload.zip", "runs/scenet/official-brats2021.json", "segmenter/Dockerfile"],
    "use-your-own-data": ["runs/ours/report.html", "maps/volumes.csv", "segmenter/Dockerfile"],
}


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guide_leads_from_nothing_to_its_result(guide, readers_files):
    follow(guide, readers_files)
    assert [file for file in OUTCOMES[guide.stem] if not Path(file).exists()] == []


@pytest.mark.slow
def test_every_other_command_and_program_runs(readers_files):
    for page in sorted([README, *REFERENCE], key=lambda page: page.name != "running.md"):  # the others use its runs
        follow(page, readers_files)
    assert [file for file in ("comparison.tex", "leaderboard/toy.md", "packaged-maps") if not Path(file).exists()] == []
