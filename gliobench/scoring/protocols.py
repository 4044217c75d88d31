"""How each edition of BraTS scores, as data. docs/scoring.md has the rules and their sources."""

from dataclasses import dataclass
from typing import Literal

from gliobench.errors import choose


@dataclass(frozen=True)
class LesionRule:
    dilations: int
    """Parts of the truth are one lesion if this many dilations join them."""
    ignored_mm3: float
    """True lesions of this volume or less are left out."""


@dataclass(frozen=True)
class Protocol:
    name: str
    hd95: Literal["pooled", "area-weighted"]
    penalty: float | Literal["diagonal"] | None
    """The HD95 when exactly one mask is empty. With None, scores that an empty mask leaves undefined are blank."""
    specificity: bool = True
    lesions: LesionRule | None = None

    @property
    def ranked_metrics(self) -> tuple[str, str]:
        return ("lesion_dice", "lesion_hd95") if self.lesions else ("dice", "hd95")


PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        # Its portal counted specificity over a brain mask that was never published.
        Protocol("brats2019", "pooled", penalty=None, specificity=False),
        Protocol("brats2020", "pooled", penalty="diagonal"),
        Protocol("brats2021", "pooled", penalty="diagonal"),
        Protocol("brats2023", "area-weighted", penalty=374.0, lesions=LesionRule(dilations=3, ignored_mm3=50)),
    )
}


def find_protocol(name: str) -> Protocol:
    return choose("protocol", name, PROTOCOLS)
