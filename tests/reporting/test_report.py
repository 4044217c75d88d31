import csv
import shutil
from contextlib import chdir
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

import gliobench
from gliobench.config.labels import Tissue
from gliobench.config.official_cases import official_cases
from gliobench.data.phantoms import phantom_ids
from gliobench.reporting.entries import read_entries
from gliobench.reporting.slices import examples
from gliobench.reporting.study import Study
from tests.support import BRIEF, link_case, load, save

HOSTILE = ["<script>", "a|b", "=1+1", "<img src=x onerror=alert(1)>"]
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.fixture(scope="module")
def folds(phantoms, tmp_path_factory):
    """A private cohort in cross-validation. Four cases have hostile names, and six those of BraTS 2020."""
    folder = tmp_path_factory.mktemp("folds")
    names = HOSTILE + [f"BraTS20_Training_{number:03d}" for number in (1, 2, 150, 260, 261, 262)]
    for case, name in zip(phantom_ids(10), names, strict=True):
        link_case(phantoms / case, folder / "data", name)
    with chdir(folder):
        return gliobench.run(
            "scenet", "custom", data="data", recipe="toy", settings=BRIEF, fold="all", out=folder / "folds"
        )


@pytest.fixture
def page():
    if not CHROMIUM:
        pytest.skip("no chromium on the PATH")
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=CHROMIUM).new_context(offline=True).new_page()
        yield page


def test_five_folds_test_everyone_once(folds):
    assert [run.result.fold for run in folds.runs] == [0, 1, 2, 3, 4]
    assert sum(len(run.scores.cases) for run in folds.runs) == len(folds.scores.cases) == 10
    assert "5-fold cross-validation: 10 test cases" in (folds.folder.parent / folds.leaderboard_page).read_text()
    assert gliobench.verify(folds.folder).ok


def test_the_report_in_a_browser(folds, page):
    report = gliobench.report(folds.folder, out="report.html", patient_data=True).absolute()
    events = []
    for kind in ("request", "console", "pageerror", "dialog"):
        page.on(kind, lambda event: events.append(getattr(event, "url", event)))
    page.goto(report.as_uri())
    assert [event for event in events if not str(event).startswith("data:")] == [report.as_uri()]
    assert page.locator("script").count() == 0
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 100)") == [True] * 5
    assert page.locator("h3").all_inner_texts() == ["Every score", "Site", "Grade", "Tumour size"]
    assert page.locator("svg").count() == 4
    assert page.locator("svg").first.locator("g > title").count() == 3 * 10
    assert "pooled over both directions" in page.locator("dl").inner_text()
    scores = page.get_by_role("region", name="Scores")
    assert scores.get_by_role("row", name="Dice WT").locator("td").first.inner_text() == (
        f"{folds.result.scores['dice_wt'].mean:.4f}"
    )

    page.get_by_text("Worst first").click()
    assert set(HOSTILE) < set(page.get_by_role("region", name="Cases").get_by_role("rowheader").all_inner_texts())
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").last.click()
    assert "'=1+1," in download.value.path().read_text()
    page.set_viewport_size({"width": 1200, "height": 800})
    assert page.evaluate("[...document.querySelectorAll('.scrolls')].every(box => box.scrollWidth <= box.clientWidth)")
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_exported_tables_hold_the_means_of_their_cases(folds):
    gliobench.report(folds.folder, out="report.html", export="tables", patient_data=True, slices=False)
    rows = {row["Grade"]: row for row in csv.DictReader(Path("tables/table-grade.csv").read_text().splitlines())}
    low_grade = [
        row for case, row in folds.scores.cases.items() if case.lower() in official_cases() and case[-3:] >= "260"
    ]
    assert rows["LGG"]["Cases"] == "3"
    assert rows["LGG"]["Dice WT"] == f"{np.mean([row['dice_wt'] for row in low_grade]):.4f}"
    assert r"\toprule" in Path("tables/table-scores.tex").read_text()


def test_a_private_report_holds_no_name_path_or_scan(folds):
    text = gliobench.report(folds.folder, out="report.html", export="tables").read_text()
    exported = "".join(path.read_text("latin-1") for path in Path("tables").iterdir())
    assert not any(secret in text + exported for secret in ("Training_", "=1+1", str(folds.folder.parent)))
    assert "The worst case" in text
    assert Path("tables/table-site.csv").read_text().splitlines()[-1].startswith("Withheld,")
    pixels = np.array(Image.open("tables/figure-slices-worst.png").convert("RGB")).astype(int)
    assert np.mean((np.ptp(pixels, axis=-1) == 0) & (pixels[..., 0] % 255 > 0)) < 0.02  # grey only at the letters


def test_false_positives_do_not_choose_the_slice(brief_run, phantoms):
    run = Path(shutil.copytree(brief_run.folder, "run"))
    for case in brief_run.scores.cases:
        truth = nib.load(phantoms / case / f"{case}_seg.nii.gz")
        predicted = np.asarray(truth.dataobj).copy()
        predicted[..., np.flatnonzero(~predicted.any((0, 1)))[0]] = 2
        save(run / f"predictions/{case}.nii.gz", predicted, truth.affine)
    shown = examples(Study.of(read_entries([run])), None, None)
    assert [example.standing for example in shown] == ["best", "median", "worst"]
    for example in shown:
        areas = np.count_nonzero(load(phantoms / example.case / f"{example.case}_seg.nii.gz"), axis=(0, 1))
        assert np.count_nonzero(example.truth) == areas.max()
        assert np.array_equal(example.predictions["scenet"], example.truth)
        for title, bright in (("FLAIR", example.truth > 0), ("T1ce", example.truth == Tissue.ENHANCING)):
            scan = example.scans[title]
            assert not bright.any() or scan[bright].mean() > 1.3 * scan[(scan > 0) & (example.truth == 0)].mean()
