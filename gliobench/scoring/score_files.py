"""Reading per-case score files, from gliobench or from a portal, even after a spreadsheet has saved them again."""

import math
from collections import Counter
from pathlib import Path

from gliobench.config.labels import ADULT
from gliobench.config.official_cases import official_cases
from gliobench.errors import InputError, abridged, counted
from gliobench.io.archives import Readable, files_in_archive, is_archive
from gliobench.io.spreadsheets import Line, read_table, squeezed
from gliobench.scoring.table import METRIC_TITLES, RATIOS, CaseScores, Scores, metric_of

PENALTIES_MM = (373.128664, 374)

_PORTAL_METRICS = {
    **{name: name for name in ("dice", "sensitivity", "specificity", "precision")},
    "hausdorff95": "hd95",
    "lesionwisedice": "lesion_dice",
    "lesionwisehausdorff95": "lesion_hd95",
    "numtp": "lesion_tp",
    "numfp": "lesion_fp",
    "numfn": "lesion_fn",
}
_PORTAL_COLUMNS = {
    theirs + region: f"{ours}_{region}" for theirs, ours in _PORTAL_METRICS.items() for region in ADULT.regions
}
_ANY_COLUMNS = {
    **_PORTAL_COLUMNS,
    **{squeezed(metric + region): f"{metric}_{region}" for metric in METRIC_TITLES for region in ADULT.regions},
    **dict.fromkeys(("case", "caseid", "id", "subject", "subjectid"), "case"),
}
_SUMMARY_ROWS = {"mean", "stddev", "sd", "std", "median", "25quantile", "75quantile"}
_BLANKS = {"", "nan", "na", "n/a", "#n/a"}
_MEAN_TOLERANCE = 0.011  # a spreadsheet may have rounded cases and mean alike to two decimals


def read_score_file(path: Path) -> Scores:
    """Read a table with a `case` column, as `score --csv` writes it, or a portal's file.

    The protocol is left empty where the file does not reveal it.
    """
    if is_archive(path):
        return read_portal_file(path)
    columns, lines = read_table(path, _ANY_COLUMNS, _has_dice, "the columns case and dice_et, or a portal's Dice_ET")
    if "case" not in columns:
        return read_portal_file(path)
    cases, seen = dict[str, CaseScores](), set[str]()
    for line in lines:
        case = line.cells.get("case", "").removeprefix("'")
        if squeezed(case) in _SUMMARY_ROWS or not any(cell for name, cell in line.cells.items() if name != "case"):
            continue  # a note, or a summary row, which we recompute
        if not case or case.lower() in seen:
            raise InputError(f"{line.place}: {f'{case} appears twice' if case else 'the case has no name'}.")
        seen.add(case.lower())
        cases[case] = _row(line, len(columns))
    if not cases:
        raise InputError(f"{path} lists no cases.")
    return Scores("brats2023" if "lesion_dice_et" in columns else "", cases)


def read_portal_file(path: Path) -> Scores:
    """The case rows of a portal's CSV, or of the zip that the 2019 and 2020 portal returns it in."""
    if not is_archive(path):
        return _read_portal_csv(path)
    with files_in_archive(path) as members:
        tables = [
            member for member in members if member.name.lower().endswith(".csv") and not member.name.startswith(".")
        ]
        if len(tables) != 1:
            raise InputError(
                f"{path} holds {counted(len(tables), 'CSV file')}; give the one with the scores. "
                "The portal returns none when every case failed: try `gliobench check` on the upload."
            )
        return _read_portal_csv(tables[0])


def _read_portal_csv(file: Readable) -> Scores:
    columns, lines = read_table(file, _PORTAL_COLUMNS, _has_dice, "Dice_ET or LesionWise_Dice_ET")
    if set(Counter(map(metric_of, columns)).values()) != {len(ADULT.regions)}:
        raise InputError(f"{file} must have each score once for each of ET, TC and WT.")

    cases, stated_means = dict[str, CaseScores](), CaseScores()
    for line in lines:
        place, cells, labels = line
        # The 2021 portal puts a star after a case that it could not score, and keeps its penalty in the mean.
        official = next(
            (official_cases()[key] for label in labels if (key := label.rstrip("* ").lower()) in official_cases()), None
        )
        summary = _SUMMARY_ROWS.intersection(map(squeezed, labels))
        if official is None and (summary - {"mean"} or not any(cells.values())):
            continue  # a note, or a summary row, which we recompute
        if official is None and not summary:
            raise InputError(
                f"{place}: '{next(iter(labels), '')}' is not a BraTS case. Expected an ID like BraTS2021_00001."
            )
        row = _row(line, len(columns), max(PENALTIES_MM))
        if official is None:
            stated_means = row
        elif official.case in cases:
            raise InputError(f"{place}: {official.case} appears twice.")
        elif any(row.get(f"dice_{region}", 0) is None for region in ADULT.regions):
            raise InputError(f"{place}: {official.case} has no Dice, so the portal did not score it. Submit it again.")
        else:
            cases[official.case] = row
    scores = Scores(_edition(list(cases), file), dict(sorted(cases.items())), penalties(cases))
    _check_means(scores, stated_means, file)
    return scores


def _has_dice(columns: set[str]) -> bool:
    return bool(columns & {"dice_et", "lesion_dice_et"})


def _row(line: Line, column_count: int, max_distance_mm: float = math.inf) -> CaseScores:
    if len(line.cells) < column_count:
        raise InputError(f"{line.place} has fewer cells than the header. Is the file cut short?")
    return {
        name: read_score(cell, name, line.place, max_distance_mm) for name, cell in line.cells.items() if name != "case"
    }


def read_score(cell: str, column: str, place: str, max_distance_mm: float = math.inf) -> float | None:
    if cell.lower() in _BLANKS:
        return None
    try:
        value = float(cell.removesuffix("%").replace(",", ".")) / (100 if cell.endswith("%") else 1)
    except ValueError:
        value = math.nan
    highest = 1 if metric_of(column) in RATIOS else max_distance_mm if "hd95" in column else math.inf
    if not (0 <= value <= highest and math.isfinite(value)):
        raise InputError(
            f"{place}: {column} is '{cell}', but must be a number from 0 to {highest}.\n"
            "A spreadsheet may have changed it: give the file as it was written."
        )
    return value


def _edition(cases: list[str], file: Readable) -> str:
    sets = sorted({f"{(row := official_cases()[case.lower()]).edition} {row.set}" for case in cases})
    if len(sets) != 1:
        raise InputError(f"{file} has cases of {abridged(sets) or 'no set'}. Expected one set of one edition.")
    return sets[0].split()[0]


def penalties(cases: dict[str, CaseScores]) -> Counter[str]:
    """How many cases carry a penalty, by column. No real distance within a brain is as large as a penalty."""
    counts = Counter[str]()
    for row in cases.values():
        for region in ADULT.regions:
            if (row.get(f"hd95_{region}") or 0) >= math.floor(min(PENALTIES_MM)):
                counts[f"hd95_{region}"] += 1
            if row.get(f"lesion_fp_{region}") or row.get(f"lesion_fn_{region}"):
                counts[f"lesion_hd95_{region}"] += 1
    return counts


def _check_means(scores: Scores, stated: CaseScores, file: Readable) -> None:
    for column, ours in scores.summary.items():
        theirs = stated.get(column)
        if theirs is not None and ours.mean is not None and abs(theirs - ours.mean) > _MEAN_TOLERANCE:
            raise InputError(
                f"In {file}, the cases' mean {column} is {ours.mean:.5f}, but its own mean row says {theirs}.\n"
                "Rows or numbers have been changed: give the file as the portal returned it."
            )
