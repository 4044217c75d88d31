"""How to read a leaderboard's page, for the protocols and regions that are on it."""

import textwrap
from collections.abc import Sequence

from gliobench.config.labels import regions_in
from gliobench.config.protocols import Protocol, find_protocol
from gliobench.reporting.phrases import listed
from gliobench.reporting.rules import rules
from gliobench.results.record import Record
from gliobench.scoring.table import METRIC_TITLES, region_key

_DIVISIONS = [
    "Compare rows only within one table. They have the same test cases, reference maps and protocol.",
    "**Closed division**: one version of a shipped recipe, taken to its last step on the same training cases. Only the "
    "model differs.",
    "**Open division**: any system that never met the test patients, the closed rows among them. "
    '"Checked" means that gliobench compared the patients itself. "Declared" means that whoever entered the row said '
    "so. A sample is one training patch.",
    "**Not ranked**: weights that may have met the test patients, or settings that test scores may have guided.",
]
_COLUMNS = [
    '"Seeds" names the random seeds that a row averages: "seed 0" is one run. ± is the standard deviation over them.',
    'Brackets give the 95 % confidence interval over patients. "N cases" means that only N cases have that score. '
    '"N penalised" means that N cases got a penalty in place of a distance.',
    "Rows are ranked on every case, region and ranked score, and tied rows share the best rank. The rank score is the "
    "mean of those ranks divided by the number of rows: lower is better. The order can differ from that of mean Dice.",
    'To show how much is chance, the patients are drawn again 2,000 times. "Ranks when resampled" covers 95 % of those '
    'draws. "Share of first places" is how often the row wins. Tied rows share a win, so the column adds up to 100 %.',
    "GMACs are billions of multiplications, for one 4x128x128x128 input. Training time is for one fold and seed.",
    "In a command, RUN, WEIGHTS, MAPS, DATA and PATH stand for your own files. It trains by today's version of its "
    "recipe.",
]
_PRIVATE = (
    "The records of a private task hold no per-case scores. Its rows are ordered by mean Dice, and intervals that are "
    "pooled over folds or seeds are approximate."
)


def legend(records: Sequence[Record]) -> str:
    regions = regions_in({column for record in records for column in record.scores})
    items = [*_DIVISIONS, f"Regions: {region_key(regions)}."]
    items += [_explained(find_protocol(name)) for name in sorted({record.protocol for record in records})]
    items += _COLUMNS
    if not all(record.per_case for record in records):
        items.append(_PRIVATE)
    bullets = (
        textwrap.fill(item, 120, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False) for item in items
    )
    return "## Reading the tables\n\n" + "\n".join(bullets)


def _explained(protocol: Protocol) -> str:
    ranked_by = listed([METRIC_TITLES[metric] for metric in protocol.ranked_metrics])
    directions = "Dice is the overlap, from 0 to 1. HD95 is a distance, so lower is better."
    return " ".join([f"Protocol {protocol.name} ranks by {ranked_by}.", directions, *rules(protocol, protocol.metrics)])
