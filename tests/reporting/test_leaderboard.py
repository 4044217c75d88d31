import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import stdev

import pytest

import gliobench
from gliobench import InputError
from gliobench.analysis.pooling import leaderboard_rows
from gliobench.analysis.published import shipped_scores
from gliobench.cli import main
from gliobench.config.protocols import PROTOCOLS
from gliobench.config.task import shipped_tasks
from gliobench.models.registry import MODELS
from gliobench.reporting import cells
from gliobench.reporting.commands import command
from gliobench.reporting.leaderboard import record_of
from gliobench.reporting.leaderboard_pages import render_pages
from gliobench.reporting.legend import legend
from gliobench.results.folder import RunFolder
from gliobench.results.provenance import Provenance
from gliobench.results.record import PartSizes, PortalScores, Record
from gliobench.scoring.table import Scores
from tests.support import BRIEF, ROOT, link_case

COMMITTED = ROOT / "leaderboard"


@pytest.fixture
def make_record(brief_run):
    """A record in which every region of each case has these Dice scores."""
    record = record_of(brief_run)
    row = next(iter(record.per_case.values()))

    def make_record(model, *dice, fold=0, **changes):
        cases = {
            f"c{fold}-{index}": row | dict.fromkeys(("dice_wt", "dice_tc", "dice_et"), value)
            for index, value in enumerate(dice)
        }
        facts = {"model": model, "fold": fold, "test_digest": str(fold), "per_case": cases}
        counts = PartSizes(train=50, val=0, test=len(dice), missing=0)
        facts |= {"cases": counts, "scores": Scores("", cases).summary}
        return record.replace(**facts | {"provenance": record.provenance.replace(cohort_cases=7)} | changes)

    return make_record


def tables(page):
    """The first table under each heading, as rows by title."""
    found = {}
    for heading, _, text in (section.partition("\n") for section in page.split("\n## ")[1:]):
        block = next((block for block in text.strip().split("\n\n") if block.startswith("|")), None)
        if block:
            header, _, *rows = ([cell.strip() for cell in line[1:-1].split(" | ")] for line in block.splitlines())
            found.setdefault(heading, []).append([dict(zip(header, row, strict=True)) for row in rows])
    return found


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.suffix in (".md", ".svg")}


def test_the_committed_pages_are_what_the_committed_records_generate():
    shutil.copytree(COMMITTED, "leaderboard", ignore=shutil.ignore_patterns("*.svg"))
    for page in Path("leaderboard").glob("*.md"):
        page.unlink()
    gliobench.leaderboard()
    assert files_in(Path("leaderboard")) == files_in(COMMITTED)
    assert "No full run on a BraTS edition" in Path("leaderboard/README.md").read_text()


@pytest.mark.parametrize("model", MODELS)
def test_the_committed_costs_are_what_profile_counts(model):
    committed = json.loads((COMMITTED / f"costs/{model}.json").read_text())
    assert committed == gliobench.profile(model, counts_only=True).model_dump(mode="json")


@pytest.mark.parametrize(
    ("phantoms_task", "note"), [(True, "Ranked on generated toy data."), (False, "Ranked within this cohort.")]
)
def test_a_table_says_when_its_scores_cannot_be_compared_with_brats(make_record, phantoms_task, note):
    own = {"task": shipped_tasks()["custom"], "provenance": Provenance(cohort_caveats=["own cohort or task"])}
    changes = {} if phantoms_task else own
    record = make_record("net", 0.5, 0.6, **changes)
    page = render_pages([record])[f"{record.task.name}.md"]
    assert f"{note} These scores cannot be compared with BraTS results." in page


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_tasks_note_stands_under_the_title_of_its_page(brief_run, encoding, newline):
    text = "These are **phantoms**, ± noise.\n\nSee [the overview](README.md)."
    note = Path("leaderboard/tasks/toy.md")
    note.parent.mkdir(parents=True)
    note.write_text(f"\n{text}\n\n", encoding, newline=newline)
    overview, page = (path.read_bytes().decode() for path in gliobench.leaderboard(brief_run.folder))
    assert f"{brief_run.result.task.title}\n\n{text}\n\n## " in page
    assert "noise" not in overview
    note.write_text(text, "latin-1")
    with pytest.raises(InputError, match=r"toy\.md\. Save it as UTF-8"):
        gliobench.leaderboard()


def test_adding_a_run_twice_gives_one_row(brief_run):
    gliobench.leaderboard(brief_run.folder)
    gliobench.leaderboard([brief_run.folder])
    (((row,),),) = tables(Path("leaderboard/toy.md").read_text()).values()
    assert row["Mean Dice"].startswith(f"{brief_run.result.mean_dice:.4f} (")
    assert row["Status"].startswith("not comparable: toy data; shortened to 4 of")


def test_only_runs_with_the_same_maps_and_protocol_are_ranked_together(make_record):
    apart = [make_record("apart", 1, 1, **changes) for changes in ({"test_digest": "z"}, {"protocol": "brats2019"})]
    records = [make_record("worse", 0.1, 0.2), make_record("better", 0.8, 0.9), *apart]
    found = [table for section_tables in tables(render_pages(records)["toy.md"]).values() for table in section_tables]
    assert sorted([row["Model"] for row in table] for table in found) == [["apart"]] * 2 + [["better", "worse"]]
    (ranked,) = (table for table in found if len(table) > 1)
    assert [(row["Rank"], row["Share of first places"]) for row in ranked] == [("1", "100 %"), ("2", "0 %")]


def test_a_long_table_says_once_what_every_row_shares(make_record):
    records = [make_record(f"net{index}", 0.5, 0.6, seed=index // 12) for index in range(13)]
    page = render_pages(records)["toy.md"]
    ((rows,),) = tables(page).values()
    assert page.count("not comparable: toy data") == page.count("\n- Status: not comparable: toy data") == 1
    assert page.count("\n- Recipe: toy, ") == 1
    assert "| Recipe |" not in page
    assert [row["Seeds"] for row in rows if row["Model"] == "net12"] == ["seed 1"]


def test_a_figure_is_drawn_again_only_if_its_scores_changed_or_it_was_edited(make_record):
    def is_drawn():
        program = "import gliobench, sys; gliobench.leaderboard(); print('matplotlib' in sys.modules)"
        return subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "True"

    for name in "ab":
        make_record(name, 0.5, 0.6).write(Path(f"leaderboard/results/{name}.json"))
    gliobench.leaderboard()
    (figure,) = Path("leaderboard/figures").iterdir()
    first = figure.read_text()
    assert not is_drawn()
    figure.write_text(first.replace("<title>", "<title>Edited"))
    assert is_drawn()
    assert figure.read_text() == first
    make_record("b", 0.1, 0.2).write(Path("leaderboard/results/b.json"))
    gliobench.leaderboard()
    assert figure.read_text().partition("</svg>")[0] != first.partition("</svg>")[0]


def test_tied_rows_share_their_first_places(make_record):
    ((rows,),) = tables(render_pages([make_record(name, 0.5, 0.6) for name in "abcd"])["toy.md"]).values()
    assert [(row["Rank"], row["Share of first places"]) for row in rows] == [("1", "25 %")] * 4


def test_variants_of_one_model_have_their_own_labels_in_the_figure(make_record):
    record = make_record("net", 0.5, 0.6)
    wide = record.replace(recipe_changes=record.recipe_changes | {"model.width": 24})
    rows = leaderboard_rows([record, wide, record.replace(model="other")])
    assert sorted(cells.labels(cells.identities(rows))) == ["net", "net, model.width=24", "other"]
    twins = leaderboard_rows([record.replace(model_digest=code, weights_digest=code * 9) for code in "ab"])
    assert cells.labels(cells.identities(twins)) == ["net [aaaaaa]", "net [bbbbbb]"]


@pytest.mark.parametrize(
    ("protocol", "phrases"),
    [
        ("brats2019", ["ranks by Dice and HD95.", "only one is, Dice is 0 and HD95 is undefined"]),
        ("brats2021", ["HD95, in mm,", "the volume's diagonal"]),
        ("brats2023", ["ranks by Lesion Dice and Lesion HD95.", "HD95 is 374 mm"]),
        (
            "brats2025",
            ["ranks by Lesion Dice.", "HD95 is 337 mm", "RC resection cavity", "NSD, the normalised surface Dice, is"],
        ),
        ("brats2025-peds", ["ranks by Lesion Dice, Lesion NSD 0.5 and Lesion NSD 1.0.", "CC cyst"]),
        ("brats2026-goat", ["ranks by Dice and NSD 0.5.", "in voxels", "its scores are undefined", "Lesion F1"]),
    ],
)
def test_the_legend_is_that_of_the_pages_protocol(make_record, protocol, phrases):
    record = make_record("net", 0.5)
    scores = {f"dice_{region}": record.scores["dice_wt"] for region in PROTOCOLS[protocol].labels.anatomy.regions}
    text = " ".join(legend([record.replace(protocol=protocol, scores=scores)]).split())
    assert [phrase for phrase in phrases if phrase not in text] == []


def test_a_record_knows_which_cases_are_one_patients_and_names_nobody(phantoms):
    cases = sorted(path.name for path in phantoms.iterdir())
    for case in cases:
        link_case(phantoms / case, Path("data"), case)
    Path("data/manifest.csv").write_text(
        "case,patient\n" + "".join(f"{case},MRN{index // 6}\n" for index, case in enumerate(cases))
    )
    Path("shared.toml").write_text('name = "shared"\nprivate = false')
    run = gliobench.run("scenet", "shared.toml", recipe="toy", settings=BRIEF)
    (path,) = Path("runs/leaderboard/results").glob("*.json")
    assert "mrn" not in (path.read_text() + (run.folder / "cases.csv").read_text()).lower()
    for source in (path, run.folder / "cases.csv"):
        comparison = gliobench.compare(source, source)
        assert (comparison.cases, comparison.patients) == (6, 1)


@pytest.mark.parametrize("private", [False, True])
def test_folds_pool_by_case_and_seeds_give_a_spread(make_record, private):
    def folds(seed, gain):
        by_fold = [[0.1, 0.3, 0.5], [0.6], [0.7], [0.8], [0.5]]
        hidden = {"per_case": None} if private else {}
        return [
            make_record("net", *(value + gain for value in dice), fold=fold, seed=seed, **hidden)
            for fold, dice in enumerate(by_fold)
        ]

    ((heading, ((row,),)),) = tables(render_pages(folds(0, 0) + folds(1, 0.1))["toy.md"]).items()
    assert "5-fold cross-validation: 7 test cases" in heading
    assert row["Seeds"] == "seeds 0, 1"
    assert row["Mean Dice"].startswith(f"0.5500 ± {stdev([0.5, 0.6]):.4f} (")
    assert not any("cross-validation" in heading for heading in tables(render_pages(folds(0, 0)[:4])["toy.md"]))


def test_published_scores_stand_apart_and_a_portal_score_shows_its_gap(make_record):
    record = make_record("scenet", 0.9, 0.9)
    official = PortalScores(protocol="brats2021", missing=0, scores=record.scores, per_case=record.per_case)
    task = record.task.model_copy(update={"name": "brats2021"})
    record = record.model_copy(update={"official": [official], "task": task})
    found = tables(render_pages([record], shipped_scores())["brats2021.md"])
    ((row,),) = found["Validation set of brats2021, as scored by its portal"]
    (theirs,) = (score for score in shipped_scores() if (score.model, score.table) == ("scenet", "2"))
    assert row["Gap in mean Dice"] == f"{0.9 - theirs.mean_dice:+.4f}"
    assert list(found)[-1] == "Published, not measured here"


def test_a_rows_command_makes_the_same_run(brief_run):
    words = shlex.split(command(brief_run.result))
    main([*words[1:], "--out", "again"])
    assert RunFolder(Path("again")).result().weights_digest == brief_run.result.weights_digest


def test_text_from_users_is_escaped(make_record):
    hostile = "<script>|[a](b)\n# x"
    task = make_record("net", 1).task.model_copy(update={"title": hostile})
    pages = render_pages([make_record(name, 0.5, 0.6, task=task) for name in ("<script>", "a|b", "=1+1", hostile)])
    assert r"\<script\>\|\[a\](b) \# x" in pages["README.md"]
    ((rows,),) = tables(pages["toy.md"]).values()
    assert {row["Model"] for row in rows} == {r"\<script\>", r"a\|b", "=1+1", r"\<script\>\|\[a\](b) \# x"}
    outside_code = [line for text in pages.values() for line in text.splitlines() if not line.startswith("    ")]
    assert not any("<script" in line.replace("\\<", "") or line.startswith("# x") for line in outside_code)


def test_nothing_of_a_private_cohort_leaves_the_run_folder(cohort):
    Path("ours.toml").write_text(f'name = "ours"\nsource = "{cohort}"')
    for task in ("custom", "ours.toml"):
        gliobench.run("scenet", task, data=cohort, recipe="toy", settings=BRIEF)
    published = [path for path in Path("runs/leaderboard").rglob("*") if path.suffix in (".md", ".json")]
    assert len(published) == 5
    assert all(Record.read(path).intervals for path in published if path.suffix == ".json")
    assert not any(secret in path.read_text() for path in published for secret in ("Toy_", str(cohort.parent)))
    assert "--data DATA" in Path("runs/leaderboard/ours.md").read_text()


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
