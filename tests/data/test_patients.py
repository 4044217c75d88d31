"""However a manifest is saved, its patients are read, or the command stops and asks."""

from pathlib import Path

import openpyxl
import pytest

import gliobench
from gliobench import InputError
from tests.support import link_case

CASES = [f"Toy_00{number}" for number in range(6)]
PAIRS = [101, 101, 102, 102, 103, 103]


def write(path, separator=",", **columns):
    rows = [["case", *columns], *zip(CASES, *columns.values(), strict=True)]
    if path.suffix == ".xlsx":
        workbook = openpyxl.Workbook()
        workbook.active.append(["What the columns mean"])
        sheet = workbook.create_sheet("Cases")
        for row in [["Our cohort"], [], *rows]:
            sheet.append(row)
        workbook.save(path)
    else:
        path.write_text("\n".join(separator.join(map(str, row)) for row in rows))


def patients(cohort):
    return len(set(gliobench.prepare("custom", data=cohort).patients.values()))


@pytest.mark.parametrize("title", ["participant_id", "MRN", "Patient No", "pid", "Pat. Nr.", "Subject #"])
def test_plain_titles_for_the_patient_are_read(cohort, title):
    write(cohort / "manifest.csv", **{title: PAIRS}, age=[50, 50, 61, 61, 70, 70])
    assert patients(cohort) == 3
    described = gliobench.check("custom", data=cohort).facts["Manifest"]
    assert described.endswith(f"manifest.csv, with the columns case, {title} as patient; not used: age")


@pytest.mark.parametrize("name", ["manifest.tsv", "Manifest.xlsx", "manifest.csv.xlsx", "manifest.txt"])
def test_other_kinds_of_file(cohort, name):
    write(cohort / name, "\t", patient=PAIRS)
    assert patients(cohort) == patients(cohort / name) == 3


def test_what_cannot_be_read_or_could_be_read_two_ways_is_refused(cohort):
    write(cohort / "manifest.csv", MRN=PAIRS, participant=range(6))
    with pytest.raises(InputError, match="'MRN' and 'participant'"):
        patients(cohort)
    write(cohort / "manifest.csv", MRN=range(6), patient=PAIRS)
    assert patients(cohort) == 3
    write(cohort / "manifest.xlsx", patient=range(6))
    with pytest.raises(InputError, match="manifests that differ"):
        patients(cohort)
    (cohort / "manifest.xlsx").write_text("case,patient")
    with pytest.raises(InputError, match="no Excel workbook"):
        patients(cohort)
    (cohort / "manifest.xlsx").rename(cohort / "manifest.xls")
    with pytest.raises(InputError, match=r"Save it as \.xlsx"):
        patients(cohort)


@pytest.mark.parametrize("title", ["set", "Usage"])
def test_a_column_of_parts_is_read_under_any_title(cohort, title):
    write(cohort / "manifest.csv", **{title: ["Training"] * 4 + ["valid", "test"]})
    assert list(gliobench.prepare("custom", data=cohort).manifest.parts.values()) == ["train"] * 4 + ["val", "test"]


@pytest.mark.parametrize(
    "column",
    [
        {"Fallnummer": PAIRS},
        {"Hospital No": PAIRS},
        {"who is it": list("aabbcc"), "sex": list("MMFFMM")},
        {"Name": ["Al", "", "Bo", "", "Cy", ""]},
        {"": PAIRS},
    ],
    ids=str,
)
def test_an_unread_column_that_could_be_the_patient_stops_the_run(cohort, column):
    write(cohort / "manifest.csv", group=list("aaabbb"), **column)
    with pytest.raises(InputError, match=r"rename it to 'patient'.*each case is its own patient"):
        patients(cohort)
    write(cohort / "manifest.csv", patient=CASES, **column)
    assert patients(cohort) == 6


def test_columns_that_describe_the_cases_stop_nothing(cohort):
    described = {"Age (years)": [50, 50, 61, 62, 70, 70], "Geschlecht": list("MMFFMM"), "WHO grade": [2, 2, 3, 4, 4, 4]}
    write(cohort / "manifest.csv", **described, accession=range(6), notes=["moved", "", "", "artefact", "", ""])
    assert patients(cohort) == 6


def test_brats_ids_never_stop_it(phantoms):
    cases = ["BraTS2021_00000", "BraTS2021_00002", "BraTS2021_00003"]
    for source, case in zip(CASES, cases, strict=False):
        link_case(phantoms / source, Path("data"), case)
    Path("data/manifest.csv").write_text("case,batch\n" + "".join(f"{case},{case > cases[0]}x\n" for case in cases))
    assert patients("data") == 3


def test_a_table_of_patients_under_another_name_is_not_passed_over(cohort):
    write(cohort / "clinical.csv", patient=PAIRS)
    with pytest.raises(InputError, match=r"--data .*clinical\.csv"):
        patients(cohort)


@pytest.mark.parametrize(
    ("template", "names"),
    [
        ("{name}_{kind}.nii.gz", ["P1_baseline", "P1_followup", "P2_baseline"]),
        ("{name}/{kind}.nii.gz", ["P1/2020-03-14", "P1/2020-09-02", "P2/2021-01-05"]),
    ],
)
def test_what_looks_like_visits_is_asked_about(phantoms, template, names):
    for source, name in zip(CASES, names, strict=False):
        link_case(phantoms / source, Path("data"), name, template)
    with pytest.raises(InputError, match="look like visits of one patient"):
        patients("data")
