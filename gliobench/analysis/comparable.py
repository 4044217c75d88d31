"""Whether sets of scores were made by the same rules, so that their differences mean something."""

import logging
from itertools import combinations, product

import numpy as np

from gliobench.analysis.cases import by_region
from gliobench.analysis.sources import Source
from gliobench.config.labels import regions_in
from gliobench.config.protocols import PROTOCOLS, Protocol
from gliobench.errors import InputError, abridged
from gliobench.scoring.table import DISTANCES, metric_of

log = logging.getLogger(__name__)


def check_scored_alike(sources: list[Source]) -> None:
    possible = [(source, _possible_protocols(source)) for source in sources]
    for (first, ours), (second, theirs) in combinations(possible, 2):
        if ours and theirs and not any(one.scores_like(other) for one, other in product(ours, theirs)):
            differing = "define HD95 differently" if ours[0].hd95 != theirs[0].hd95 else "have different rules"
            raise InputError(
                f"{first.name} is scored as {_either(ours)} and {second.name} as {_either(theirs)}, which {differing}."
                "\nScore both under one protocol with `gliobench score --csv`, and compare those files."
            )
    for first, second in combinations([source for source in sources if source.truth], 2):
        # A cross-validation and an evaluation of the whole cohort have no test part in common, but have the cohort.
        first_digests, second_digests = ({"".join(source.truth), *source.cohort} for source in (first, second))
        if first.table.cases == second.table.cases and first_digests.isdisjoint(second_digests):
            raise InputError(f"{first.name} and {second.name} were scored against different reference maps.")
    if unknown := [source.name for source in sources if not source.protocol]:
        log.info(f"The protocol of {abridged(unknown)} is not recorded. Scores are comparable only under the same one.")


def _possible_protocols(source: Source) -> list[Protocol]:
    """The source's protocol or, for a file that does not say, those that give such columns and such penalties."""
    columns = source.table.columns
    metrics, regions = set(map(metric_of, columns)) - {"nsd"}, set(regions_in(columns))
    distances = np.concatenate([np.empty(0), *(columns[column] for column in by_region(columns, *DISTANCES))])
    penalties = {protocol.penalty for protocol in PROTOCOLS.values()}.intersection(distances.tolist())
    fitting = [
        protocol
        for protocol in PROTOCOLS.values()
        if metrics <= protocol.metrics
        and penalties <= {protocol.penalty}
        and (regions <= set(protocol.labels.anatomy.regions) or not protocol.states_labels)
    ]
    # A file's protocol may have been inferred from its cases, which its penalties can contradict.
    if source.protocol and (PROTOCOLS[source.protocol] in fitting or not fitting):
        return [PROTOCOLS[source.protocol]]
    same_metrics = [protocol for protocol in fitting if protocol.metrics == metrics]
    same_columns = [protocol for protocol in same_metrics if set(protocol.labels.anatomy.regions) == regions]
    return same_columns or same_metrics or fitting


def _either(protocols: list[Protocol]) -> str:
    return " or ".join(protocol.name for protocol in protocols)
