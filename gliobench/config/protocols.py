"""How each edition of BraTS scores, as data. docs/scoring.md has the rules and their sources."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from gliobench.config.labels import SCHEMES, LabelScheme
from gliobench.config.tracks import AFTER_TREATMENT, track_of, tracks_of
from gliobench.errors import InputError, abridged, choose


@dataclass(frozen=True)
class LesionRule:
    dilations: int
    """Parts of the truth are one lesion if this many dilations join them."""
    ignored_mm3: float
    """True lesions of this volume or less are left out."""


@dataclass(frozen=True)
class Protocol:
    name: str
    labels: LabelScheme
    """The label scheme of its edition."""
    hd95: Literal["pooled", "area-weighted"]
    penalty: float | Literal["diagonal"] | None
    """The HD95 when exactly one mask is empty. With None, scores that an empty mask leaves undefined are blank."""
    specificity: bool = True
    lesions: LesionRule | None = None
    states_labels: bool = False
    """From 2024 on a protocol is for one track, so choosing it states the label scheme and the regions."""

    @property
    def stated_scheme(self) -> LabelScheme | None:
        return self.labels if self.states_labels else None

    def regions(self, *schemes: LabelScheme) -> tuple[str, ...]:
        """The regions to score in maps of these schemes: the protocol's own if it has any, else those they share."""
        if not self.states_labels:
            shared = set.intersection(*(set(scheme.anatomy.regions) for scheme in schemes))
            return tuple(region for region in schemes[0].anatomy.regions if region in shared)
        for scheme in schemes:
            if extra := set(scheme.anatomy.tissues) - set(self.labels.anatomy.tissues):
                raise InputError(
                    f"The label scheme {scheme} has a {extra.pop().word}, which the protocol {self.name} does not "
                    "score.\nChoose the protocol of the track that these labels are from."
                )
        return self.labels.anatomy.regions

    def check_cases(self, cases: Iterable[str]) -> None:
        """Metastases and meningioma have lesion rules of their own, which gliobench does not have."""
        others = {case: track for case in cases if (track := track_of(case)) and not track.is_glioma}
        if self.lesions and others:
            kinds = " and ".join(sorted({track.title for track in others.values()}))
            raise InputError(
                f"{abridged(list(others), most=3)}: BraTS scores {kinds} by other lesion rules than the protocol "
                f"{self.name}, which is for glioma.\nFor whole-volume scores, use the protocol brats2021."
            )

    @property
    def ranked_metrics(self) -> tuple[str, str]:
        return ("lesion_dice", "lesion_hd95") if self.lesions else ("dice", "hd95")


_LESIONS = LesionRule(dilations=3, ignored_mm3=50)
PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        # Its portal counted specificity over a brain mask that was never published.
        Protocol("brats2019", SCHEMES["brats"], "pooled", penalty=None, specificity=False),
        Protocol("brats2020", SCHEMES["brats"], "pooled", penalty="diagonal"),
        Protocol("brats2021", SCHEMES["brats"], "pooled", penalty="diagonal"),
        *(
            Protocol(name, SCHEMES["brats2023"], "area-weighted", penalty=374.0, lesions=_LESIONS)
            for name in ("brats2023", "brats2023-africa", "brats2023-peds")
        ),
        *(
            Protocol(name, SCHEMES[labels], "area-weighted", penalty, lesions=_LESIONS, states_labels=True)
            for name, labels, penalty in (
                ("brats2024", "brats2024", 337.0),
                ("brats2024-africa", "brats2023", 374.0),
                ("brats2024-peds", "peds", 374.0),
                ("brats2025", "brats2024", 337.0),
                ("brats2025-africa", "brats2023", 374.0),
                ("brats2025-peds", "peds", 374.0),
                ("brats2026-peds", "peds", 373.0),
                ("brats2026-goat", "brats2023", 373.0),
            )
        ),
    )
}


def default_protocol(cases: Iterable[str]) -> Protocol:
    return PROTOCOLS["brats2024" if AFTER_TREATMENT in tracks_of(cases) else "brats2021"]


def find_protocol(name: str) -> Protocol:
    return choose("protocol", name, PROTOCOLS)
