"""The editions of BraTS, and which cases are each one's. docs/editions.md describes them."""

import re
from dataclasses import dataclass

from gliobench.errors import choose


@dataclass(frozen=True)
class CaseIds:
    """The form of a track's case IDs."""

    prefix: str
    number: str
    """A regular expression for the rest."""
    example_number: str

    @property
    def example(self) -> str:
        return self.prefix + self.example_number

    def spelling(self, name: str) -> str | None:
        """`name` as the organisers spell it, if it is such an ID in any letter case."""
        match = re.fullmatch(f"{self.prefix}({self.number})", name, re.IGNORECASE | re.ASCII)
        return self.prefix + match[1] if match else None


@dataclass(frozen=True)
class Edition:
    name: str
    ids: CaseIds | None = None
    """Where the organisers' list of cases is not public, any case with such an ID is the edition's."""


_GLIOMA = CaseIds("BraTS-GLI-", r"\d{5}-\d{3}", "00005-100")
_AFTER_TREATMENT = CaseIds("BraTS-GLI-", r"\d{5}-[1-9]\d\d", "00005-100")
_AFRICA = CaseIds("BraTS-SSA-", r"\d{5}-\d{3}", "00002-000")
_PAEDIATRIC = CaseIds("BraTS-PED-", r"\d{5}-\d{3}", "00002-000")
_GOAT = CaseIds("BraTS-GoAT-", r"\d{5}", "00000")

EDITIONS = {
    edition.name: edition
    for edition in (
        Edition("brats2019"),
        Edition("brats2020"),
        Edition("brats2021"),
        Edition("brats2023"),
        Edition("brats2023-africa", _AFRICA),
        Edition("brats2023-peds", _PAEDIATRIC),
        Edition("brats2024", _AFTER_TREATMENT),
        Edition("brats2024-africa", _AFRICA),
        Edition("brats2024-peds", _PAEDIATRIC),
        Edition("brats2025", _GLIOMA),
        Edition("brats2025-africa", _AFRICA),
        Edition("brats2025-peds", _PAEDIATRIC),
        Edition("brats2026-goat", _GOAT),
        Edition("brats2026-peds", _PAEDIATRIC),
    )
}


def find_edition(name: str) -> Edition:
    return choose("edition", name, EDITIONS)
