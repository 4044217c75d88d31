"""How each edition of BraTS scores, as data. docs/scoring.md has the rules and their sources."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from gliobench.config.labels import SCHEMES, LabelScheme
from gliobench.config.tracks import AFTER_TREATMENT, track_of, tracks_of
from gliobench.errors import InputError, abridged, choose


@dataclass(frozen=True)
class LesionRule:
    dilations: int
    """Parts of a mask are one lesion if this many dilations join them."""
    threshold: float
    """True lesions of this many mm³ or less are left out."""
    merged_by: tuple[str, ...] = ()
    """Lesions that touch the same lesion of one of these companion regions become one."""


@dataclass(frozen=True)
class LesionWise:
    """2023 to 2025: each true lesion is scored against all the predicted ones near it."""

    rule: LesionRule
    exceptions: Mapping[str, LesionRule] = field(default_factory=dict, hash=False)
    """The regions that have a rule of their own."""
    groups_predictions: bool = True
    """Whether predictions are grouped and merged too, and lose their lesions of up to `threshold` voxels."""

    def rule_for(self, region: str) -> LesionRule:
        return self.exceptions.get(region, self.rule)

    def with_companions(self, regions: tuple[str, ...]) -> tuple[str, ...]:
        companions = [companion for region in regions for companion in self.rule_for(region).merged_by]
        return tuple(dict.fromkeys((*regions, *companions)))

    @property
    def most_dilations(self) -> int:
        return max(rule.dilations for rule in (self.rule, *self.exceptions.values()))


@dataclass(frozen=True)
class OneToOne:
    """2026: each connected component is a lesion, and has one match at most."""

    least_dice: float = 1e-6
    most_dilations = 0


@dataclass(frozen=True)
class SurfaceDice:
    """The normalised surface Dice (NSD) of 2025 and 2026, which counts surface voxels."""

    tolerances: Mapping[str, float] = field(hash=False)
    """By the name of the metric."""
    epsilon: float = 0.0
    """What the organisers add to the denominator."""


@dataclass(frozen=True)
class Protocol:
    name: str
    labels: LabelScheme
    """The label scheme of its edition."""
    hd95: Literal["pooled", "area-weighted"]
    penalty: float | Literal["diagonal"] | None
    """The HD95 when exactly one mask is empty. With None, scores that an empty mask leaves undefined are blank."""
    specificity: bool = True
    lesions: LesionWise | OneToOne | None = None
    nsd: SurfaceDice | None = None
    scores_absent_regions: bool = True
    """Whether a region that is in neither map scores perfectly. If not, it is blank."""
    uses_spacing: bool = True
    """If not, distances between surface voxels are in voxels."""
    ranked_metrics: tuple[str, ...] = ("dice", "hd95")
    states_labels: bool = False
    """From 2024 on a protocol is for one track, so choosing it states the label scheme and the regions."""

    @property
    def distance_unit(self) -> str:
        return "mm" if self.uses_spacing else "voxels"

    @property
    def metrics(self) -> set[str]:
        """Those that it gives for each region."""
        on_surfaces = {"hd95", *(self.nsd.tolerances if self.nsd else ())}
        metrics = {"dice", "sensitivity", "specificity", "precision", *on_surfaces}
        if self.lesions:
            by_lesion = {"dice", *on_surfaces} if isinstance(self.lesions, LesionWise) else {"f1"}
            metrics |= {f"lesion_{metric}" for metric in (*by_lesion, "tp", "fp", "fn")}
        return metrics

    def scores_like(self, other: "Protocol") -> bool:
        """Whether both give the same scores for any pair of maps."""
        unscored = {"name": other.name, "labels": other.labels, "ranked_metrics": other.ranked_metrics}
        return self.labels.anatomy == other.labels.anatomy and vars(self) | unscored == vars(other)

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


_BRATS2023 = Protocol(
    "brats2023",
    SCHEMES["brats2023"],
    "area-weighted",
    penalty=374.0,
    lesions=LesionWise(LesionRule(dilations=3, threshold=50), groups_predictions=False),
    ranked_metrics=("lesion_dice", "lesion_hd95"),
)
_BRATS2024 = replace(
    _BRATS2023,
    name="brats2024",
    labels=SCHEMES["brats2024"],
    penalty=337.0,
    lesions=LesionWise(
        LesionRule(dilations=3, threshold=20),
        {
            "et": LesionRule(dilations=3, threshold=10, merged_by=("netc", "rc")),
            "netc": LesionRule(dilations=5, threshold=20, merged_by=("et", "rc")),
            # The organisers' code means to dilate this five times, but a misspelling leaves it at three.
            "snfh": LesionRule(dilations=3, threshold=20, merged_by=("et", "rc", "netc")),
            "rc": LesionRule(dilations=5, threshold=20, merged_by=("et", "netc")),
        },
    ),
    states_labels=True,
)
_AFRICA2024 = replace(
    _BRATS2023,
    name="brats2024-africa",
    lesions=LesionWise(
        LesionRule(dilations=3, threshold=50), {"et": LesionRule(dilations=3, threshold=50, merged_by=("netc",))}
    ),
    states_labels=True,
)
_PEDS2024 = replace(
    _BRATS2023,
    name="brats2024-peds",
    labels=SCHEMES["peds"],
    lesions=LesionWise(LesionRule(dilations=5, threshold=10)),
    states_labels=True,
)
_NSD2025 = SurfaceDice({"nsd05": 0.5, "nsd1": 1.0}, epsilon=1e-8)
_PEDS2026 = Protocol(
    "brats2026-peds",
    SCHEMES["peds"],
    "pooled",
    penalty=373.0,
    lesions=OneToOne(),
    nsd=SurfaceDice({"nsd05": 0.5}),
    scores_absent_regions=False,
    uses_spacing=False,
    ranked_metrics=("dice", "nsd05"),
    states_labels=True,
)
PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        # Its portal counted specificity over a brain mask that was never published.
        Protocol("brats2019", SCHEMES["brats"], "pooled", penalty=None, specificity=False),
        Protocol("brats2020", SCHEMES["brats"], "pooled", penalty="diagonal"),
        Protocol("brats2021", SCHEMES["brats"], "pooled", penalty="diagonal"),
        _BRATS2023,
        replace(_BRATS2023, name="brats2023-africa"),
        replace(_BRATS2023, name="brats2023-peds"),
        _BRATS2024,
        _AFRICA2024,
        _PEDS2024,
        replace(_BRATS2024, name="brats2025", nsd=_NSD2025, ranked_metrics=("lesion_dice",)),
        replace(_AFRICA2024, name="brats2025-africa", nsd=_NSD2025, ranked_metrics=("lesion_dice",)),
        replace(
            _PEDS2024,
            name="brats2025-peds",
            nsd=_NSD2025,
            ranked_metrics=("lesion_dice", "lesion_nsd05", "lesion_nsd1"),
        ),
        _PEDS2026,
        replace(_PEDS2026, name="brats2026-goat", labels=SCHEMES["brats2023"]),
    )
}


def default_protocol(cases: Iterable[str]) -> Protocol:
    return PROTOCOLS["brats2024" if AFTER_TREATMENT in tracks_of(cases) else "brats2021"]


def find_protocol(name: str) -> Protocol:
    return choose("protocol", name, PROTOCOLS)
