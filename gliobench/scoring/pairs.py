"""Scoring pairs of label map files in parallel."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from pathlib import Path

from threadpoolctl import ThreadpoolController

from gliobench.config.labels import LabelScheme
from gliobench.config.protocols import Protocol
from gliobench.data.label_maps import LabelEvidence, exposure_of, signature_of
from gliobench.io.archives import Readable
from gliobench.io.nifti import aligned, read_volume
from gliobench.runtime.allocator import reusing_memory
from gliobench.runtime.progress import track
from gliobench.runtime.workers import map_ahead, map_in_processes
from gliobench.scoring.metrics import LabelMap, Rules, ScoredCase, score_case
from gliobench.scoring.table import Scores

MANY_PAIRS = 100
"""With this many pairs or more, processes are faster than threads, which wait for the interpreter lock."""
_PAIRS_PER_MESSAGE = 6  # a message to a process costs a tenth as much as scoring a pair

Pair = tuple[Readable, Readable]
"""A prediction and its reference map."""


@dataclass(frozen=True)
class ScoredFiles:
    scored: ScoredCase
    prediction: LabelEvidence
    truth: LabelEvidence


@reusing_memory()
def score_pairs(
    pairs: Mapping[str, Pair],
    schemes: tuple[LabelScheme, LabelScheme],
    rules: Rules,
    jobs: int | None = None,
    assume_aligned: bool = False,
) -> dict[str, ScoredFiles]:
    # An open archive cannot be handed to another process.
    files = list(pairs.values())
    in_processes = len(files) >= MANY_PAIRS and all(isinstance(file, Path) for pair in files for file in pair)
    size = _PAIRS_PER_MESSAGE if in_processes else 1
    batches = (files[start : start + size] for start in range(0, len(files), size))
    work = partial(_score_batch, schemes=schemes, rules=rules, assume_aligned=assume_aligned)
    parallel_map = map_in_processes if in_processes else map_ahead
    results = chain.from_iterable(parallel_map(work, batches, jobs, one_core_each()))
    return dict(zip(pairs, track(results, "Scoring", len(pairs)), strict=True))


def _score_batch(
    pairs: list[Pair], schemes: tuple[LabelScheme, LabelScheme], rules: Rules, assume_aligned: bool
) -> list[ScoredFiles]:
    return [_score_pair(pair, schemes, rules, assume_aligned) for pair in pairs]


def _score_pair(
    pair: Pair, schemes: tuple[LabelScheme, LabelScheme], rules: Rules, assume_aligned: bool
) -> ScoredFiles:
    # Each volume is freed once it is cropped, so the next is unpacked into memory that the processor has cached.
    volume = read_volume(pair[1])
    grid, reference = volume.geometry, volume.source
    truth, true_signature = LabelMap(volume.voxels, schemes[1], reference), signature_of(volume)
    del volume
    volume = read_volume(pair[0])
    prediction = LabelMap(aligned(volume, grid, reference, assume_aligned), schemes[0], volume.source)
    predicted_signature = signature_of(volume)
    del volume

    scored = score_case(prediction, truth, grid.spacing_mm, rules)
    predicted_values, true_values = scored.values
    return ScoredFiles(
        scored,
        LabelEvidence(predicted_values, predicted_signature),
        LabelEvidence(true_values, true_signature, exposure_of(truth.labels)),
    )


def one_core_each() -> Callable[[], object]:
    """What starts a thread that takes a case, whose KD-tree must not start more threads of its own."""
    return partial(_openmp().limit, limits=1)


@cache
def _openmp() -> ThreadpoolController:
    """Cached, because finding the loaded libraries takes as long as scoring a case."""
    return ThreadpoolController().select(user_api="openmp")


def scores_of(scored_files: Mapping[str, ScoredFiles], protocol: Protocol) -> Scores:
    penalised = Counter(column for files in scored_files.values() for column in files.scored.penalised)
    return Scores(protocol.name, {case: files.scored.scores for case, files in scored_files.items()}, penalised)
