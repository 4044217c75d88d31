"""A finished run survives a broken leaderboard, and what is published holds no paths."""

import errno
import json
import re
import sys
from pathlib import Path

import pytest

import gliobench
from gliobench import InputError
from gliobench.reporting import leaderboard
from gliobench.results.redaction import placeholder
from gliobench.sweeping.job_queue import CombinationRuns
from gliobench.sweeping.spec import Combination, SweepSpec
from gliobench.sweeping.summary import summarise

RESULTS = Path("runs/leaderboard/results")
MODEL = """
from torch import nn

def build(atlas="", more=()):
    assert open(atlas).read() == "atlas"
    return nn.Conv3d(4, 3, 1)
"""


@pytest.mark.parametrize("content", ["", '{"format_version": 1, "mod', '{"format_version": 1}', "[]"])
def test_a_damaged_record_is_named_and_kept_and_the_run_gets_its_row(brief_run, caplog, content):
    RESULTS.mkdir(parents=True)
    (RESULTS / "damaged.json").write_text(content)
    page = leaderboard.publish(brief_run.folder).leaderboard_page.read_text()
    assert "scenet" in page
    assert "damaged.json" in page
    assert "damaged.json" in caplog.text
    assert (RESULTS / "damaged.json").read_text() == content
    with pytest.raises(InputError, match=r"damaged\.json"):
        gliobench.leaderboard(dir=RESULTS.parent)


def test_adding_a_run_again_repairs_its_record(brief_run, caplog):
    leaderboard.publish(brief_run.folder)
    (record,) = RESULTS.glob("*.json")
    whole = record.read_text()
    record.write_text(whole[:100])
    leaderboard.publish(brief_run.folder)
    assert (record.read_text(), caplog.text) == (whole, "")


def test_a_read_only_leaderboard_is_a_warning_that_says_how_to_add_the_row(brief_run, caplog, monkeypatch):
    def read_only(path):  # permissions would not stop the root user
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    monkeypatch.setattr(leaderboard, "locked", read_only)
    assert leaderboard.publish(brief_run.folder).scores == brief_run.scores
    assert "Read-only file system" in caplog.text
    assert f"gliobench leaderboard {brief_run.folder} --dir runs/leaderboard" in caplog.text


@pytest.mark.parametrize(
    "text", ["/a b/c.pt", "~/c.pt", "~ann/c.pt", "../c.pt", r"C:\a\c.pt", r"\\host\c.pt", "file:///c.pt", "x=/c.pt"]
)
def test_every_form_of_path_gets_a_placeholder_of_its_own(text):
    hidden = placeholder(text)
    assert (hidden[:5], hidden[11:]) == ("PATH-", ".pt")
    assert placeholder(hidden) == hidden != placeholder(text.replace("c.", "d."))


@pytest.mark.parametrize("text", ["timm/swin_tiny.ms_in1k", "nets/loss.py:make", "1/2", "a / b", "zscore", ""])
def test_other_texts_stay(text):
    assert placeholder(text) == text


def test_no_path_in_a_recipe_is_published_and_the_run_stays_usable(cohort, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    atlas = tmp_path / "ward seven" / "atlas.txt"
    atlas.parent.mkdir()
    atlas.write_text("atlas")
    Path("with_atlas.py").write_text(MODEL)
    Path("mine.toml").write_text(f'base = "toy"\n[model]\natlas = "{atlas}"\nmore = [{{ file = "{atlas}" }}]')
    settings = {"train.steps": 2, "train.validations": 0}
    run = gliobench.run("with_atlas.py", "custom", data=cohort, recipe="mine.toml", settings=settings)
    assert gliobench.evaluate(run.folder, "custom", data=cohort).scores == run.scores
    weights = run.folder.absolute() / "model.safetensors"
    described = {"model": "with_atlas.py", "recipe": "mine.toml", "settings": {"train.pretrained": str(weights)}}
    gliobench.evaluate(weights, "custom", data=cohort, **described)

    older = next(path for path in RESULTS.glob("*.json") if "eval" not in path.name)
    older.write_text(json.dumps(json.loads(older.read_text()) | json.loads((run.folder / "plan.json").read_text())))
    assert "ward seven" in older.read_text()
    gliobench.leaderboard(run.folder, dir=RESULTS.parent)
    assert len(list(RESULTS.glob("*.json"))) == 3

    gliobench.report(run.folder, out=RESULTS.parent / "report.html")
    combination = Combination(str(tmp_path / "with_atlas.py"), str(tmp_path / "t.toml"), None, {"model.a": str(atlas)})
    table = summarise(SweepSpec(models=["scenet"], tasks=["toy"]), [CombinationRuns(combination, [run.folder])])
    published = "".join([table.markdown(), *(path.read_text() for path in RESULTS.parent.rglob("?*.*"))])
    published = re.sub(r"base64,[^\"]*", "", published)
    assert "--set model.atlas=PATH-" in published
    assert "ward" not in published.replace("forward", "")
    assert tmp_path.name not in published.replace("\\", "")
