"""The real pairs in the labels of 2024 to 2026, and what the organisers' code gave for them."""

import csv

import pytest

from tests.support import REAL

FOLDERS = {
    "brats2024": "post-treatment",
    "brats2025": "post-treatment",
    **dict.fromkeys(("brats2024-africa", "brats2025-africa", "brats2026-goat"), "africa"),
    **dict.fromkeys(("brats2024-peds", "brats2025-peds", "brats2026-peds"), "paediatric"),
}
# Its row in the 2024 file is not of these maps. Each has one cavity in one piece, with a Dice of 0.7229, and that row
# says 0.7491. The 2025 file, whose procedure is the same, says 0.7229, so that is the row that both are held to.
MISRECORDED = "BraTS-GLI-90001-100"


def folders_of(protocol):
    return [REAL / "later-pairs" / FOLDERS[protocol] / side for side in ("predictions", "truth")]


def expected_scores(protocol):
    lines = (REAL / f"later-pairs/expected-{protocol}.csv").read_text().splitlines()
    rows = {
        row["case"]: {key: float(cell) if cell else None for key, cell in row.items() if key not in ("set", "case")}
        for row in csv.DictReader(lines)
    }
    if protocol == "brats2024":
        rows[MISRECORDED] = {column: expected_scores("brats2025")[MISRECORDED][column] for column in rows[MISRECORDED]}
    return rows


def assert_as_expected(cases, protocol):
    expected = expected_scores(protocol)
    assert cases.keys() == expected.keys()
    for case, row in expected.items():
        assert {column: cases[case][column] for column in row} == pytest.approx(row, abs=1e-6), case
