import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from gliobench.results.intervals import bootstrap_intervals
from gliobench.results.pages import render_pages
from scipy import stats

import gliobench
from gliobench import InputError
from gliobench.results.record import Record
from gliobench.scoring.table import Mean, Scores
from tests.support import BRIEF, ROOT


@pytest.fixture
def record(brief_run):
    return Record(**dict(brief_run.result), per_case=None)


def test_the_committed_pages_are_what_the_committed_records_generate():
    shutil.copytree(ROOT / "leaderboard/results", "leaderboard/results")
    generated = {page.name: page.read_text() for page in gliobench.leaderboard()}
    assert generated == {page.name: page.read_text() for page in (ROOT / "leaderboard").glob("*.md")}
    assert "toy.md" in generated


def test_adding_a_run_twice_gives_one_row(brief_run):
    gliobench.leaderboard(brief_run.folder)
    gliobench.leaderboard([brief_run.folder])
    (row,) = [line for line in Path("leaderboard/toy.md").read_text().splitlines() if line.startswith("| scenet")]
    assert f"| {brief_run.result.scores['dice_wt'].mean:.4f} |" in row
    assert "not comparable: toy data; shortened to 4 of" in row


def test_rows_are_ordered_by_dice_and_only_beside_the_same_cases(record):
    def entry(model, dice, **changes):
        return record.model_copy(
            update={"model": model, "scores": record.scores | {"dice_wt": Mean(mean=dice, cases=6)}} | changes
        )

    page = render_pages([entry("worse", 0.1), entry("elsewhere", 0.5, test_digest="z"), entry("better", 0.9)])["toy.md"]
    tables = [[line.split()[1] for line in section.splitlines()[4:] if line] for section in page.split("\n## ")[1:]]
    assert tables == [["better", "worse"], ["elsewhere"]]


def test_intervals_are_scipys_and_a_patients_scans_count_once():
    dice = np.random.default_rng(1).beta(5, 2, 40)
    rows = {
        f"{n}{visit}": dict.fromkeys(("dice_wt", "dice_tc", "dice_et"), value)
        for n, value in enumerate(dice)
        for visit in "ab"
    }
    ours = bootstrap_intervals(Scores("brats2021", rows), {case: case[:-1] for case in rows})
    theirs = stats.bootstrap((dice,), np.mean, method="percentile", rng=0).confidence_interval
    assert ours["dice_tc"] == ours["mean_dice"] == pytest.approx(tuple(theirs), abs=0.004)


def test_users_text_stays_text(record):
    hostile = "<script>|[a](b)\n# x"
    titled = record.task.model_copy(update={"title": hostile})
    for page in render_pages([record.model_copy(update={"task": titled, "recipe_changes": {"k": hostile}})]).values():
        assert r"\<script\>\|\[a\](b) \# x" in page


def test_nothing_of_a_private_cohort_leaves_the_run_folder(cohort):
    Path("ours.toml").write_text(f'name = "ours"\nsource = "{cohort}"')
    for task in ("custom", "ours.toml"):
        gliobench.run("scenet", task, data=cohort, recipe="toy", settings=BRIEF)
    published = [path for path in Path("runs/leaderboard").rglob("*") if path.suffix in (".md", ".json")]
    assert len(published) == 5
    assert all(Record.read(path).intervals for path in published if path.suffix == ".json")
    assert not any(secret in path.read_text() for path in published for secret in ("Toy_", str(cohort.parent)))


def test_a_file_that_is_not_ours_is_never_overwritten(brief_run):
    Path("README.md").write_text("mine")
    with pytest.raises(InputError, match="would be lost"):
        gliobench.leaderboard(brief_run.folder, dir=".")
    assert Path("README.md").read_text() == "mine"


def test_a_newer_format_is_refused_by_name():
    Path("leaderboard/results").mkdir(parents=True)
    Path("leaderboard/results/next.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match=r"next\.json has format version 99"):
        gliobench.leaderboard()
