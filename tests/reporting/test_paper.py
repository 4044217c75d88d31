"""Several methods side by side: the main table, the figures, the methods paragraph and the bibliography."""

import json
import re
import shutil
import subprocess
import sys
import time
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest

import gliobench
from gliobench import InputError
from gliobench.cli import main
from gliobench.config.editions import EDITIONS
from gliobench.config.protocols import PROTOCOLS
from gliobench.models.registry import MODELS
from gliobench.reporting.cost_figure import CostPoint, dice_against_cost
from gliobench.reporting.entries import read_entries
from gliobench.reporting.methods_paragraph import MethodsParagraph
from gliobench.reporting.references import cited_for
from gliobench.reporting.rules import rules
from gliobench.reporting.study import Study
from gliobench.results.record import Result
from gliobench.results.run import Run
from tests.support import BRIEF

HOSTILE = [r"\input{x}_50%$a$", "<script>|**b**", "=1+1", "模型 \u03b1-Çiçek--ą", "_" + "long" * 15]
THREE, SIX = ("wt", "tc", "et"), ("wt", "tc", "et", "netc", "snfh", "rc")

needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex on the PATH")


def score_files(methods, cases, regions=THREE, metrics=("dice", "hd95")):
    """The second method is clearly better than the first in WT's Dice, and any other difference is chance."""
    rng = np.random.default_rng(0)
    for method in range(methods):
        columns = {
            f"{metric}_{region}": rng.exponential(60, cases) if "hd95" in metric else rng.uniform(0.5, 0.8, cases)
            for region in regions
            for metric in metrics
        }
        columns["dice_wt"] += 0.2 if method == 1 else 0
        columns["hd95_et"][:method] = np.nan
        pd.DataFrame(columns, pd.Index([f"case{index}" for index in range(cases)], name="case")).to_csv(
            f"m{method}.csv"
        )
    return [f"m{method}.csv" for method in range(methods)]


def compiles_cleanly(folder):
    inputs = "".join(f"\\input{{{path.name}}}\n\n" for path in sorted(folder.glob("*.tex")))
    bibliography = r"\bibliographystyle{abbrv}\bibliography{gliobench}" if any(folder.glob("*.bib")) else ""
    for layout in ("onecolumn", "twocolumn"):
        preamble = rf"\documentclass[{layout}]{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}"
        (folder / "paper.ltx").write_text(f"{preamble}\n{inputs}{bibliography}\\end{{document}}")
        latex = ["pdflatex", "-interaction=nonstopmode", "paper.ltx"]
        for command in [latex, ["bibtex", "paper"], latex, latex] if bibliography else [latex]:
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
            assert done.returncode == 0, done.stdout
        assert re.findall(r".*(?:Overfull|too large|undefined).*", done.stdout) == []


@pytest.fixture(scope="module")
def runs(phantoms, tmp_path_factory):
    """Two models on a private cohort, and an evaluation of the first."""
    folder = tmp_path_factory.mktemp("secret-ward")
    with chdir(folder):
        for model in ("scenet", "unet3d"):
            gliobench.run(model, "custom", data=phantoms, recipe="toy", settings=BRIEF, out=model)
        gliobench.evaluate("scenet", "custom", data=phantoms, settings={"infer.threshold": 0.4}, out="lower")
    return [folder / name for name in ("scenet", "unet3d", "lower")]


def test_every_number_of_the_main_table_is_what_pandas_gives():
    files = score_files(3, 30)
    main(["report", *files, "--export", "paper"])
    frames = [pd.read_csv(file, index_col="case") for file in files]
    table = pd.read_csv("paper/table-main.csv", index_col="Method")
    markdown = [line.strip("| ").split(" | ") for line in Path("paper/table-main.md").read_text().splitlines()[4:]]
    latex = [line.split(" & ") for line in Path("paper/table-main.tex").read_text().splitlines() if line[0] == "m"]
    tests = [{}, *({test.column: test for test in pair.differences} for pair in gliobench.compare(*files).pairings)]
    marked = []
    for position, (metric, region) in enumerate([(metric, region) for metric in ("Dice", "HD95") for region in THREE]):
        column, title, digits = f"{metric.lower()}_{region}", f"{metric} {region.upper()}", 3 if metric == "Dice" else 2
        figures = pd.DataFrame([frame[column].agg(["mean", "std", "count"]) for frame in frames])
        np.testing.assert_allclose(table[[title, f"{title} SD", f"{title} n"]], figures, atol=1e-6)
        best = figures["mean"].argmax() if metric == "Dice" else figures["mean"].argmin()
        for row, (mean, sd, count) in enumerate(figures.itertuples(index=False)):
            expected = [f"{mean:.{digits}f}", f"{sd:.{digits}f}", *([f"{count:.0f}"] if count < 30 else [])]
            for cell in (markdown[row][position + 1], latex[row][position + 1]):
                assert re.findall(r"[\d.]+", cell) == expected
                assert ("**" in cell or "textbf" in cell) == (row == best)
                marked += [(row, column)] if "†" in cell or "dagger" in cell else []
            if row:
                assert table[f"{title} p"].iloc[row] == pytest.approx(tests[row][column].p, abs=1e-6)
    assert marked == [(1, "dice_wt")] * 2
    caption = Path("paper/table-main.md").read_text().splitlines()[0]
    assert all(part in caption for part in ("30 cases", "do not record", "Holm's correction for 12 tests"))


def test_a_paper_from_private_runs(runs, phantoms):
    page = gliobench.report(*runs, export="paper")
    files = {path.name: path.read_bytes() for path in Path("paper").iterdir()}
    figures = ("dice", "hd95", "ranks", "cost", "slices-best", "slices-median", "slices-worst")
    assert {f"figure-{name}.{kind}" for name in figures for kind in ("pdf", "png", "tex")} < files.keys()
    assert not any(secret in b"".join(files.values()) for secret in (b"Toy_", b"secret-ward", bytes(phantoms)))

    table = pd.read_csv("paper/table-main.csv", index_col="Method")
    assert list(table.index) == ["scenet", "unet3d", "scenet (infer.threshold=0.4)"]
    results = [json.loads((run / "result.json").read_text()) for run in runs]
    assert table[["Parameters", "MACs"]].to_numpy().tolist() == [[row["params"], row["macs"]] for row in results]

    methods = files["methods-paragraph.tex"].decode()
    cited = {key for keys in re.findall(r"\\cite{(.*?)}", methods) for key in keys.split(",")}
    assert cited == set(re.findall(r"@\w+{(\w+),", files["gliobench.bib"].decode()))
    assert {"guo2024scenet", "cicek2016unet", "holm1979"} < cited
    text = files["methods-paragraph.md"].decode()
    assert "scenet (infer.threshold=0.4) used existing weights" in text
    assert b"scenet (infer.threshold=0.4) may have seen these patients" in files["table-main.md"]
    assert f"{results[0]['steps']} steps" in text
    assert f"had {results[0]['cases']['train']} training" in text

    gliobench.report(*runs, export="again")
    assert {path.name: path.read_bytes() for path in Path("again").iterdir()} == files
    assert page == Path("paper/report.html")


def test_a_file_of_scores_stands_beside_a_run_and_nothing_is_claimed_of_it(runs):
    assert "by the protocol brats2021" in gliobench.report(runs[1] / "cases.csv").read_text()
    pd.read_csv(runs[1] / "cases.csv").drop(columns="protocol").to_csv("theirs.csv", index=False)
    page = gliobench.report(runs[0], "theirs.csv").read_text()
    for sentence in (
        "theirs came as per-case scores",
        "That protocol is assumed for theirs",
        "No cost is recorded for theirs",
        "There are no label maps for theirs",
    ):
        assert sentence in page


def test_label_maps_from_another_system_have_no_cost_and_no_recipe(runs):
    maps = Path(shutil.copytree(runs[1], "maps"))
    Result.read(maps / "result.json").replace(from_maps=True, given_name="theirs").write(maps / "result.json")
    gliobench.report(Run.read(runs[0]), maps, export="paper")
    assert pd.read_csv("paper/table-main.csv")["MACs"].isna().tolist() == [False, True]
    methods = Path("paper/methods-paragraph.md").read_text()
    assert re.findall(r"\. theirs (\w+ \w+)", methods)[0] == "came as"
    assert not any(claim in methods for claim in ("Çiçek", "theirs trained", "Every method predicted"))


def test_names_stay_text():
    page = gliobench.report(*score_files(5, 8), names=HOSTILE, export="paper").read_text()
    assert "<script>" not in page
    assert "'=1+1," in Path("paper/table-main.csv").read_text()
    assert r"\<script\>\|\*\*b\*\*" in Path("paper/table-main.md").read_text()
    assert not any(r"\input" in path.read_text() for path in Path("paper").glob("*.tex"))


def test_sources_with_other_cases_need_partial():
    files = score_files(2, 8)
    pd.read_csv(files[1]).iloc[2:].to_csv(files[1], index=False)
    with pytest.raises(InputError, match="--partial"):
        gliobench.report(*files)
    gliobench.report(*files, partial=True, export="paper")
    first = pd.read_csv("paper/table-main.csv").iloc[0]
    assert first["Dice WT"] == pytest.approx(pd.read_csv(files[0])["dice_wt"][2:].mean(), abs=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"names": ["one"]}, "each of the 2 methods"), ({"export": "m0.csv"}, "a file"), ({"seeds": [1]}, "a sweep")],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(InputError, match=message):
        gliobench.report(*score_files(2, 4), **options)


def test_a_sweep_is_a_source_and_its_seeds_are_averaged(cohort):
    sweep = {"models": ["scenet", "unet3d"], "tasks": ["custom"], "recipes": ["toy"]}
    Path("spec.toml").write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in sweep.items()))
    options = {"data": cohort, "settings": BRIEF}
    with pytest.raises(InputError, match="No run of"):
        gliobench.report("spec.toml", **options)
    seeds = [gliobench.run("scenet", "custom", recipe="toy", seed=seed, **options) for seed in (0, 1)]
    gliobench.report("spec.toml", seeds=[0, 1], export="paper", slices=False, **options)
    cases = pd.concat(pd.read_csv(run.folder / "cases.csv") for run in seeds).groupby("case")[["hd95_wt"]].mean()
    row = pd.read_csv("paper/table-main.csv").iloc[0]
    assert [row["HD95 WT"], row["HD95 WT SD"]] == pytest.approx(
        cases["hd95_wt"].agg(["mean", "std"]).tolist(), abs=1e-6
    )
    assert "Not run: unet3d." in Path("paper/table-main.md").read_text()

    settings = [f"--set={key}={value}" for key, value in BRIEF.items()]
    command = ["sweep", "spec.toml", "--data", str(cohort), "--seed=0", "--seed=1", *settings, "--dry-run"]
    script = "import sys; from gliobench.cli import main; main(); print({'pandas', 'matplotlib'} & sys.modules.keys())"
    done = subprocess.run([sys.executable, "-c", script, *command, "--export=t.tex"], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == "set()"
    assert rf"{{{row['HD95 WT']:.2f}}}{{$\pm${row['HD95 WT SD']:.2f}}}" in Path("t.tex").read_text()


def test_every_model_and_edition_has_a_reference_with_a_doi():
    for subject, names in (("models", MODELS), ("editions", EDITIONS)):
        for name in names:
            assert cited_for(subject, name), name
            assert all(re.fullmatch(r"10\.\d{4,}/\S+", work.fields["doi"]) for work in cited_for(subject, name))
    for model in MODELS.values():
        assert cited_for("models", model.name)[0].short.split()[0] == model.citation.split()[0]


@pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=PROTOCOLS)
def test_the_rules_in_words_are_what_the_scorer_does(protocol):
    text = " ".join(rules(protocol, protocol.metrics))
    empty = np.zeros((240, 240, 155), np.uint8)
    tumour = empty.copy()
    tumour[:9, :9, :9] = protocol.labels.values[3]
    labels = {"pred_labels": protocol.labels.name, "labels": protocol.labels.name}
    both, one = (gliobench.score_arrays(empty, truth, protocol=protocol.name, **labels) for truth in (empty, tumour))

    def worded(value):
        return "undefined" if value is None else f"{round(value, 2):g}"

    when_both, when_one = re.search(r"empty in both (.*); where only one is(.*)", text).groups()
    assert when_both.endswith(
        "scores are undefined" if both["dice_et"] is None else f"HD95 is {worded(both['hd95_et'])}"
    )
    assert re.search(rf"HD95 is (the volume's diagonal \()?{worded(one['hd95_et'])}\b", when_one)
    assert ("in voxels" in text) == protocol.name.startswith("brats2026")
    assert ("area-weighted" in text) != ("pooled" in text)


def test_a_figure_is_the_same_whatever_the_callers_style_and_leaves_it_alone():
    def drawn():
        chart = dice_against_cost("<b>", [CostPoint(name, 10**9, 0.5, (0.4, 0.6)) for name in HOSTILE])
        return [chart.svg(), chart.saved_as("pdf"), chart.saved_as("png")]

    plain = drawn()
    with mpl.rc_context({"font.size": 30, "svg.fonttype": "none", "text.usetex": True}):
        before = mpl.rcParams.copy()
        assert drawn() == plain
        assert dict.items(mpl.rcParams) == dict.items(before)


@pytest.mark.slow
def test_thirteen_methods_on_all_of_brats_2021_take_under_30_seconds():
    files, start = score_files(13, 1251), time.process_time()
    gliobench.report(*files, export="paper")
    assert time.process_time() - start < 30


@pytest.mark.slow
@needs_latex
@pytest.mark.parametrize(("methods", "regions"), [(2, THREE), (13, THREE), (2, SIX), (13, SIX)])
def test_the_latex_fits_one_column_and_two(methods, regions):
    names = [*HOSTILE, *(f"scenet-scer-csam (model.width={width}, infer.flips=true)" for width in range(8))]
    gliobench.report(*score_files(methods, 20, regions), names=names[:methods], export="paper")
    compiles_cleanly(Path("paper"))


@pytest.mark.slow
@needs_latex
def test_the_latex_of_runs_and_of_a_sweep_fits_too(runs):
    gliobench.report(*runs, export="several", patient_data=True)
    gliobench.report(runs[0], out="report.html", export="one", patient_data=True)
    brief = ["--set", "train.steps=2", "--set", "train.validations=0"]
    main(["sweep", "scenet-table4", "--task", "toy", *brief, "--export", "sweep/table.tex"])
    for folder in ("several", "one", "sweep"):
        compiles_cleanly(Path(folder))


def test_a_caption_names_a_fold_only_where_the_cases_are_one(runs, cohort):
    Path("maps").mkdir()
    for path in cohort.glob("*/*_seg.nii.gz"):
        shutil.copyfile(path, Path("maps", path.name.replace("_seg", "")))
    every_case = gliobench.evaluate("maps", "custom", data=cohort, name="other")
    assert Study.of(read_entries([every_case])).cases_text == "6 cases of 6 patients from the task custom"
    for own_fold in (runs[0], runs[2]):
        assert Study.of(read_entries([own_fold])).cases_text == "6 cases of 6 patients from the task custom (fold 0)"


def test_a_caveat_of_any_fold_is_one_of_the_whole_cross_validation(brief_run):
    (entry,) = read_entries([brief_run])
    stopped = brief_run.result.replace(fold=1, steps=2)
    (caveat,) = Study.of([replace(entry, results=(brief_run.result, stopped))]).caveats
    assert "stopped early, at step 2 of 4" in caveat


@pytest.mark.parametrize("is_used", [False, True])
def test_the_methods_name_deep_supervision_and_gaussian_blending(brief_run, is_used):
    (entry,), recipe = read_entries([brief_run]), brief_run.result.recipe
    recipe = recipe.replace(
        loss=recipe.loss.replace(deep_supervision=is_used),
        infer=recipe.infer.replace(tiled=True, blend="gaussian" if is_used else "uniform"),
    )
    text = MethodsParagraph.of(Study.of([replace(entry, results=(brief_run.result.replace(recipe=recipe),))])).text()
    assert ("deep supervision" in text, "Gaussian weights" in text) == (is_used, is_used)
