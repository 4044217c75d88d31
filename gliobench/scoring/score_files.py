"""Reading per-case score files, from gliobench or from a portal, even after a spreadsheet has saved them again."""

import logging
import math
import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from gliobench.config.editions import EDITIONS
from gliobench.config.labels import KNOWN_REGIONS, regions_in
from gliobench.config.official_cases import official_cases
from gliobench.config.protocols import PROTOCOLS
from gliobench.errors import InputError, abridged, counted
from gliobench.io.archives import Readable, files_in_archive, is_archive
from gliobench.io.spreadsheets import Line, read_table, squeezed
from gliobench.scoring.table import METRIC_TITLES, RATIOS, TEXT_COLUMNS, CaseScores, Scores, metric_of

PENALTIES_MM = (337, 373, 373.128664, 374)

_PORTAL_METRICS = {
    **{name: name for name in ("dice", "sensitivity", "specificity", "precision")},
    "hausdorff95": "hd95",
    # From 2023 on.
    "lesionwisedice": "lesion_dice",
    "lesionwisehausdorff95": "lesion_hd95",
    **{f"num{count}": f"lesion_{count}" for count in ("tp", "fp", "fn")},
    # 2025.
    "nsd05": "nsd05",
    "nsd10": "nsd1",
    "lesionwisensd05": "lesion_nsd05",
    "lesionwisensd10": "lesion_nsd1",
    # 2026.
    "globaldsc": "dice",
    "globalhd95": "hd95",
    "globalnsd": "nsd05",
    **{f"allinstance{count}": f"lesion_{count}" for count in ("tp", "fp", "fn", "f1")},
}
_PORTAL_COLUMNS = {
    theirs + region: f"{ours}_{region}" for theirs, ours in _PORTAL_METRICS.items() for region in KNOWN_REGIONS
}
_ANY_COLUMNS = {
    **_PORTAL_COLUMNS,
    **{squeezed(metric + region): f"{metric}_{region}" for metric in METRIC_TITLES for region in KNOWN_REGIONS},
    **dict.fromkeys(("case", "caseid", "id", "subject", "subjectid"), "case"),
    **{name: name for name in TEXT_COLUMNS},
}
# The portal of 2019 also scored the two years before, whose cases we have no list of.
_BEFORE_2019 = re.compile(r"brats1[78]_\w+", re.IGNORECASE)
_EDITIONS_WITH_FAULTY_VOLUME_SCORES = ("brats2024", "brats2025")
_SUMMARY_ROWS = {"mean", "stddev", "sd", "std", "median", "25quantile", "75quantile"}
_BLANKS = {"", "nan", "na", "n/a", "#n/a"}
_MEAN_TOLERANCE = 0.011  # a spreadsheet may have rounded cases and mean alike to two decimals

log = logging.getLogger(__name__)


def read_score_file(path: Path) -> Scores:
    """Read a table with a `case` column, as `score --csv` writes it, or a portal's file.

    The protocol is left empty where the file does not reveal it.
    """
    if is_archive(path):
        return read_portal_file(path)
    columns, lines = read_table(path, _ANY_COLUMNS, _has_dice, "the columns case and dice_et, or a portal's Dice_ET")
    if "case" not in columns:
        return read_portal_file(path)
    cases, seen, patients, protocols = dict[str, CaseScores](), set[str](), dict[str, str](), set[str]()
    for line in lines:
        case = line.cells.get("case", "").removeprefix("'").removesuffix(".nii.gz")
        if squeezed(case) in _SUMMARY_ROWS or not any(cell for name, cell in line.cells.items() if name != "case"):
            continue  # a note, or a summary row, which we recompute
        if not case or case.lower() in seen:
            raise InputError(f"{line.place}: {f'{case} appears twice' if case else 'the case has no name'}.")
        seen.add(case.lower())
        cases[case] = _row(line, len(columns))
        if patient := line.cells.get("patient", "").removeprefix("'"):
            patients[case] = patient.casefold()
        elif "patient" in columns:
            raise InputError(f"{line.place}: {case} has no patient. Fill it in, or remove the column.")
        protocols.add(line.cells.get("protocol", "").lower())
    if not cases:
        raise InputError(f"{path} lists no cases.")
    stated = protocols & PROTOCOLS.keys()  # in a table of one's own, the column may be about the MRI's protocol
    if stated and len(protocols) > 1:
        named = abridged([f"'{protocol}'" for protocol in sorted(protocols)], " and ")
        raise InputError(f"The column 'protocol' of {path} has {named}. It must name one protocol, in every row.")
    # Whole-volume scores alone look the same under most protocols, and any cases can be scored under any protocol.
    is_lesion_wise = any(column.startswith("lesion_") for column in columns)
    editions = possible_editions(cases) or _editions_with_columns(columns)[:1]
    return Scores(_only(list(stated)) or (_only(editions) if is_lesion_wise else ""), cases, patients=patients)


def read_portal_file(path: Path) -> Scores:
    """The case rows of a portal's CSV, or of the zip that the 2019 and 2020 portal returns it in.

    The protocol is left empty if the file could be from several editions.
    """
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
    regions = regions_in(columns)
    if set(Counter(map(metric_of, columns)).values()) != {len(regions)} or len(regions) < 3:
        raise InputError(f"{file} must have each score once for each of ET, TC and WT, and for any other region.")
    # In 2026, the Dice of a region that both sides lack is blank.
    always_scored = [] if "lesion_f1_et" in columns else [column for column in columns if metric_of(column) == "dice"]

    cases, stated_means = dict[str, CaseScores](), CaseScores()
    for line in lines:
        place, cells, labels = line
        case = next(filter(None, map(_case_called, labels)), None)
        summary = _SUMMARY_ROWS.intersection(map(squeezed, labels))
        if case is None and (summary - {"mean"} or not any(cells.values())):
            continue  # a note, or a summary row, which we recompute
        if case is None and not summary:
            raise InputError(
                f"{place}: '{next(iter(labels), '')}' is not a BraTS case. Expected an ID like BraTS2021_00001."
            )
        row = _row(line, len(columns), max(PENALTIES_MM))
        if case is None:
            stated_means = row
        elif case in cases:
            raise InputError(f"{place}: {case} appears twice.")
        elif any(row[column] is None for column in always_scored):
            raise InputError(f"{place}: {case} has no Dice, so the portal did not score it. Submit it again.")
        else:
            cases[case] = row
    if not (editions := possible_editions(cases)):
        sets = sorted(
            {f"{listed.edition} {listed.set}" for case in cases if (listed := official_cases().get(case.lower()))}
        )
        raise InputError(
            f"{file} has cases of {abridged(sets or list(cases), most=3) or 'no set'}, with the regions "
            f"{', '.join(regions).upper()}. Expected one set of one edition, with all the columns of its portal."
        )
    scores = Scores(_only(editions), dict(sorted(cases.items())), penalties(cases))
    _check_means(scores, stated_means, file)
    if "dice_et" in columns and editions[-1].startswith(_EDITIONS_WITH_FAULTY_VOLUME_SCORES):
        log.warning(
            f"{file} holds whole-volume scores. The portals of 2024 and 2025 computed those wrongly and never ranked "
            "them, so they differ from gliobench's."
        )
    return scores


def _case_called(label: str) -> str | None:
    """The 2021 portal puts a star after a case that it could not score, and that of 2026 gives the file's name."""
    name = re.sub(r"(\.nii\.gz)?[* ]*$", "", label, flags=re.IGNORECASE)
    if listed := official_cases().get(name.lower()):
        return listed.case
    spellings = (edition.ids.spelling(name) for edition in EDITIONS.values() if edition.ids)
    return name if _BEFORE_2019.fullmatch(name) else next(filter(None, spellings), None)


def possible_editions(cases: dict[str, CaseScores]) -> list[str]:
    """The editions whose portal could have returned these rows, by their IDs and their columns."""
    if not cases:
        return []
    listed = [official_cases().get(case.lower()) for case in cases]
    sets = {(row.edition, row.set) if row else None for row in listed}

    def has_the_cases(edition: str) -> bool:
        if ids := EDITIONS[edition].ids:
            return all(map(ids.spelling, cases))
        is_older = edition == "brats2019" and all(map(_BEFORE_2019.fullmatch, cases))
        return is_older or sets in ({(edition, "training")}, {(edition, "validation")})

    return list(filter(has_the_cases, _editions_with_columns(next(iter(cases.values())))))


def _editions_with_columns(columns: Collection[str]) -> list[str]:
    """Lesion-wise scores came in 2023, NSD in 2025, and the F1 of lesions in 2026."""
    metrics, regions = set(map(metric_of, columns)), set(regions_in(columns))
    if "lesion_f1" in metrics:
        years = range(2026, 2027)
    elif metrics & {"nsd05", "lesion_nsd05"}:
        years = range(2025, 2026)
    else:
        years = range(2023 if "lesion_dice" in metrics else 2019, 2025)
    prefixes = tuple(f"brats{year}" for year in years)
    return [
        name
        for name in EDITIONS
        if name.startswith(prefixes) and set(PROTOCOLS[name].labels.anatomy.regions) == regions
    ]


def _only(editions: list[str]) -> str:
    return editions[0] if len(editions) == 1 else ""


def _has_dice(columns: set[str]) -> bool:
    return bool(columns & {"dice_et", "lesion_dice_et"})


def _row(line: Line, column_count: int, max_distance_mm: float = math.inf) -> CaseScores:
    if len(line.cells) < column_count:
        raise InputError(f"{line.place} has fewer cells than the header. Is the file cut short?")
    cells = {name: cell for name, cell in line.cells.items() if name not in ("case", *TEXT_COLUMNS)}
    return {name: read_score(cell, name, line.place, max_distance_mm) for name, cell in cells.items()}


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


def penalties(cases: dict[str, CaseScores]) -> Counter[str]:
    """How many cases carry a penalty, by column. No real distance within a brain is as large as a penalty."""
    counts = Counter[str]()
    for row in cases.values():
        for region in regions_in(row):
            if (row.get(f"hd95_{region}") or 0) >= min(PENALTIES_MM):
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
