"""The four modalities, the tissues that a task tells apart, the regions made of them, and how files number them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from gliobench.errors import InputError, unknown

MODALITIES = ("t1", "t1ce", "t2", "flair")
# What file names, `dataset.json` and manifests call them.
MODALITY_NAMES = {name: name for name in MODALITIES} | {
    "t1n": "t1",
    "t1w": "t1",
    "t1c": "t1ce",
    "t1gd": "t1ce",
    "t1gad": "t1ce",
    "ct1": "t1ce",
    "t2w": "t2",
    "t2f": "flair",
}
HIGHEST_LABEL = 255


def find_modalities(names: object) -> tuple[str, ...]:
    """Some of `MODALITIES`, in that order, from a list of their names or from a text like `t1ce,flair`."""
    words = re.findall(r"\w+", str(names).lower())
    if not words or any(word not in MODALITY_NAMES for word in words):
        raise ValueError(f"the modalities must be some of {', '.join(MODALITIES)}, not {names}")
    return tuple(modality for modality in MODALITIES if modality in map(MODALITY_NAMES.get, words))


class Tissue(IntEnum):
    """The numbering used inside gliobench, whatever the files use."""

    BACKGROUND = 0
    NECROSIS = 1
    """With the non-enhancing core, which is all that it means in children."""
    OEDEMA = 2
    ENHANCING = 3
    CAVITY = 4
    """Left by a resection. It is no part of the tumour."""
    CYST = 5

    @property
    def word(self) -> str:
        return self.name.lower()


class Region(NamedTuple):
    title: str
    tissues: tuple[Tissue, ...]


# Every region that any edition scores, in the order that tables show them. A task's `Anatomy` says which are its own.
KNOWN_REGIONS = {
    "wt": Region("Whole tumour", (Tissue.NECROSIS, Tissue.OEDEMA, Tissue.ENHANCING, Tissue.CYST)),
    "tc": Region("Tumour core", (Tissue.NECROSIS, Tissue.ENHANCING, Tissue.CYST)),
    "et": Region("Enhancing tumour", (Tissue.ENHANCING,)),
    "netc": Region("Non-enhancing core", (Tissue.NECROSIS,)),
    "snfh": Region("FLAIR hyperintensity", (Tissue.OEDEMA,)),
    "rc": Region("Resection cavity", (Tissue.CAVITY,)),
    "cc": Region("Cyst", (Tissue.CYST,)),
    "ed": Region("Oedema", (Tissue.OEDEMA,)),
}


@dataclass(frozen=True)
class Anatomy:
    """What a task segments. It decides a network's output channels, and the columns of every table."""

    tissues: tuple[Tissue, ...]
    """The channels of the head `labels`, the background first."""
    regions: tuple[str, ...]
    """The channels of the head `regions`."""
    painting: tuple[tuple[str, Tissue], ...]
    """How predicted regions become a label map: each in turn is painted as its tissue, over those before it."""

    def tissues_of(self, region: str) -> tuple[Tissue, ...]:
        return tuple(tissue for tissue in KNOWN_REGIONS[region].tissues if tissue in self.tissues)


ADULT = Anatomy(
    tissues=(Tissue.BACKGROUND, Tissue.NECROSIS, Tissue.OEDEMA, Tissue.ENHANCING),
    regions=("wt", "tc", "et"),
    painting=(("wt", Tissue.OEDEMA), ("tc", Tissue.NECROSIS), ("et", Tissue.ENHANCING)),
)
POST_TREATMENT = Anatomy(
    tissues=(*ADULT.tissues, Tissue.CAVITY),
    regions=(*ADULT.regions, "netc", "snfh", "rc"),
    painting=(*ADULT.painting, ("rc", Tissue.CAVITY)),
)
PAEDIATRIC = Anatomy(
    tissues=(*ADULT.tissues, Tissue.CYST),
    regions=(*ADULT.regions, "netc", "cc", "ed"),
    painting=(("wt", Tissue.OEDEMA), ("tc", Tissue.NECROSIS), ("cc", Tissue.CYST), ("et", Tissue.ENHANCING)),
)
_ANATOMIES = {frozenset(anatomy.tissues): anatomy for anatomy in (ADULT, POST_TREATMENT, PAEDIATRIC)}


@dataclass(frozen=True)
class LabelScheme:
    """What each value in a label map means."""

    meanings: tuple[tuple[int, Tissue], ...]
    """Each value with its tissue, by rising value. A tissue may have several values."""

    @classmethod
    def of(cls, meanings: Mapping[int, Tissue]) -> "LabelScheme":
        return cls(tuple(sorted({0: Tissue.BACKGROUND, **meanings}.items())))

    @property
    def anatomy(self) -> Anatomy:
        return _ANATOMIES[frozenset(tissue for _, tissue in self.meanings)]

    @property
    def name(self) -> str:
        """What `find_scheme` reads as this scheme."""
        written_out = ",".join(f"{tissue.word}={value}" for value, tissue in self.meanings if value)
        return next((name for name, known in SCHEMES.items() if known == self), written_out)

    @cached_property
    def tissues(self) -> tuple[Tissue, ...]:
        """For reading: the tissue of each value from 0 to 255. See `lacks` for the values that have none."""
        meanings = dict(self.meanings)
        return tuple(meanings.get(value, Tissue.BACKGROUND) for value in range(HIGHEST_LABEL + 1))

    @cached_property
    def values(self) -> tuple[int, ...]:
        """For writing: the value of each `Tissue`. Where the scheme has no cavity or no cyst, as in the editions
        before 2024, a cavity is background and a cyst is part of the non-enhancing core.
        """
        lowest = {tissue: value for value, tissue in reversed(self.meanings)}
        lowest = {Tissue.CAVITY: 0, Tissue.CYST: lowest[Tissue.NECROSIS]} | lowest
        return tuple(lowest[tissue] for tissue in Tissue)

    def lacks(self, values: Iterable[int]) -> set[int]:
        """Those of `values` that mean nothing in this scheme."""
        return set(values) - dict(self.meanings).keys()

    def reads_like(self, other: "LabelScheme", values: Iterable[int]) -> bool:
        return all(self.tissues[value] == other.tissues[value] for value in values)

    def __str__(self) -> str:
        if self.name not in SCHEMES:
            return self.name
        return f"{self.name} ({', '.join(f'{value} {tissue.word}' for value, tissue in self.meanings if value)})"


SCHEMES = {
    "brats": LabelScheme.of({1: Tissue.NECROSIS, 2: Tissue.OEDEMA, 4: Tissue.ENHANCING}),
    "brats2023": LabelScheme.of({1: Tissue.NECROSIS, 2: Tissue.OEDEMA, 3: Tissue.ENHANCING}),
    "nnunet": LabelScheme.of({1: Tissue.OEDEMA, 2: Tissue.NECROSIS, 3: Tissue.ENHANCING}),
    "brats2024": LabelScheme.of({1: Tissue.NECROSIS, 2: Tissue.OEDEMA, 3: Tissue.ENHANCING, 4: Tissue.CAVITY}),
    "peds": LabelScheme.of({1: Tissue.ENHANCING, 2: Tissue.NECROSIS, 3: Tissue.CYST, 4: Tissue.OEDEMA}),
}
WRITTEN_OUT = "enhancing=1,necrosis=2,oedema=3"

# What people and editions call each tissue. The first pattern that matches decides.
_TISSUE_NAMES = {
    Tissue.BACKGROUND: r"^(background|bg)$",
    Tissue.CAVITY: r"cavity|resection|\brc\b",
    Tissue.CYST: r"^(?!.*(necro|non ?enhanc)).*(cyst|\bcc\b)",
    Tissue.OEDEMA: r"o?edem|flair|\b(ed|snfh)\b",
    Tissue.NECROSIS: r"necro|non ?(contrast )?enhanc|\b(ncr|netc?|nc)\b",
    Tissue.ENHANCING: r"enhanc|\bet\b",
}


def tissue_called(name: str) -> Tissue | None:
    words = " ".join(re.findall(r"[a-z0-9]+", name.lower()))
    return next((tissue for tissue, pattern in _TISSUE_NAMES.items() if re.search(pattern, words)), None)


def find_scheme(text: str) -> LabelScheme:
    """A named scheme, or one written out like `enhancing=1,necrosis=2,oedema=3`. A tissue may be given twice."""
    if "=" not in text:
        if text.strip().lower() not in SCHEMES:
            raise InputError(f"{unknown('label scheme', text, SCHEMES)} Or write one out, as in {WRITTEN_OUT}.")
        return SCHEMES[text.strip().lower()]
    pair = r"\s*([^=,;]+?)\s*=\s*([0-9]{1,3})\b[\s,;]*"
    if not re.fullmatch(f"(?>{pair})+", text):
        raise InputError(f"Cannot read the label scheme '{text}'. Write TISSUE=VALUE for each, as in {WRITTEN_OUT}.")
    pairs = []
    for first, second in re.findall(pair, text):
        if (tissue := tissue_called(first)) is None:
            raise InputError(unknown("tissue", first, (tissue.word for tissue in Tissue)))
        pairs.append((int(second), tissue))
    return scheme_of(pairs, f"The label scheme '{text}'")


def scheme_of(pairs: Iterable[tuple[int, Tissue]], source: str) -> LabelScheme:
    """The scheme with these values, if it is a whole one. Errors start with `source`."""
    meanings = {0: Tissue.BACKGROUND}
    for value, tissue in pairs:
        if not 0 <= value <= HIGHEST_LABEL:
            raise InputError(f"{source} has the value {value}. Labels run from 0 to {HIGHEST_LABEL}.")
        if meanings.setdefault(value, tissue) != tissue:
            raise InputError(f"{source} gives the value {value} to both {meanings[value].word} and {tissue.word}.")
    if missing := [tissue.word for tissue in ADULT.tissues if tissue not in meanings.values()]:
        raise InputError(f"{source} has no value for {' or '.join(missing)}. Give one, even if no map holds it.")
    if frozenset(meanings.values()) not in _ANATOMIES:
        raise InputError(f"{source} has both a cavity and a cyst, and no edition scores both.")
    return LabelScheme.of(meanings)


def regions_in(columns: Iterable[str]) -> list[str]:
    """The regions that columns named `<metric>_<region>` are of, in the order that tables show them."""
    present = {column.rpartition("_")[2] for column in columns}
    return [region for region in KNOWN_REGIONS if region in present]
