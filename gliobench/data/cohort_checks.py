"""What only a whole cohort, or the task or network that it is meant for, can show to be wrong with a case."""

from collections.abc import Iterable, Sequence

from gliobench.config.labels import LabelScheme
from gliobench.data.cache import CachedCase
from gliobench.data.label_schemes import looks_binary
from gliobench.data.problems import Problem
from gliobench.errors import abridged, counted

_STRIP_SKULLS = "Strip the skulls with HD-BET or SynthStrip"


def skull_problems(cases: Iterable[CachedCase], otherwise: str) -> list[Problem]:
    """For a task or a network that expects skull-stripped scans. `otherwise` says how to state that it does not."""
    return [
        Problem(
            "unusable",
            f"The scans of {cached.case.id} are not skull-stripped: {cached.summary.skull}. "
            f"{_STRIP_SKULLS}, or {otherwise}.",
            cached.case.id,
        )
        for cached in cases
        if cached.summary.skull
    ]


def notes_on(cases: Sequence[CachedCase], scheme: LabelScheme) -> list[str]:
    """What deserves a look, but is no reason to refuse the cohort."""
    notes = []
    if shifted := [cached for cached in cases if cached.summary.backgrounds]:
        values = ", ".join(f"{value:.6g} in {modality}" for modality, value in shifted[0].summary.backgrounds.items())
        notes.append(
            f"The background is not 0 in {counted(len(shifted), 'case')}: in {shifted[0].case.id} it is {values}. "
            "It is recognised, and treated as outside the brain."
        )
    if binary := [cached.case.id for cached in cases if looks_binary(set(cached.summary.label_digests), scheme)]:
        notes.append(
            f"The label maps of {abridged(binary)} hold only the label 1, as a binary whole-tumour mask does. "
            "They are read as all necrosis. If they are binary masks, correct or remove them."
        )
    if empty := [cached.case.id for cached in cases if not cached.summary.label_digests]:
        notes.append(f"The label maps of {abridged(empty)} are empty. They are read as having no tumour.")
    return notes
