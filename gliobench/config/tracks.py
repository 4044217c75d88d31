"""What a case's name says about the BraTS track that it is from, and so about its labels."""

import re
from collections.abc import Iterable
from typing import NamedTuple


class Track(NamedTuple):
    title: str
    pattern: str
    schemes: tuple[str, ...]
    """The label schemes that maps under these names may be in."""
    is_glioma: bool = True


# Many users renumber enhancing tumour to 4, for code written before 2023. Before treatment a 4 cannot be a cavity.
BEFORE_TREATMENT = Track("glioma before treatment", r"brats-(gli-\d{5}-0\d\d|ssa-|goat-)", ("brats2023", "brats"))
AFTER_TREATMENT = Track("glioma after treatment", r"brats-gli-\d{5}-[1-9]\d\d", ("brats2024",))
_TRACKS = (
    Track("glioma until 2021", r"brats(1[789]|20|2021)_", ("brats",)),
    BEFORE_TREATMENT,
    AFTER_TREATMENT,
    Track("paediatric glioma", r"brats-ped-", ("brats2023", "peds")),
    Track("metastases", r"brats-met-", ("brats2023", "brats2024"), is_glioma=False),
    Track("meningioma", r"brats-men-", ("brats2023", "brats"), is_glioma=False),
)


def track_of(case: str) -> Track | None:
    """A prefix or suffix that a user added to the name does not hide the track."""
    return next((track for track in _TRACKS if re.search(track.pattern, case.lower())), None)


def tracks_of(cases: Iterable[str]) -> set[Track]:
    """The tracks among `cases`. BraTS 2025 mixes scans from before and after treatment, all in the later labels."""
    tracks = {track for case in cases if (track := track_of(case))}
    return tracks - {BEFORE_TREATMENT} if AFTER_TREATMENT in tracks else tracks
