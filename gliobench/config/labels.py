"""Modalities, tumour tissues, the regions made of them, and how files number them."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

MODALITIES = ("t1", "t1ce", "t2", "flair")
# The names that files, `dataset.json` and manifests use for each modality.
MODALITY_NAMES = {name: name for name in MODALITIES} | {
    "t1n": "t1",
    "t1w": "t1",
    "t1c": "t1ce",
    "t1gd": "t1ce",
    "t2w": "t2",
    "t2f": "flair",
}


class Tissue(IntEnum):
    """The numbering used inside gliobench, whatever the files use."""

    BACKGROUND = 0
    NECROSIS = 1
    OEDEMA = 2
    ENHANCING = 3


# Outermost first: each region contains the next.
REGIONS = {
    "wt": (Tissue.NECROSIS, Tissue.OEDEMA, Tissue.ENHANCING),
    "tc": (Tissue.NECROSIS, Tissue.ENHANCING),
    "et": (Tissue.ENHANCING,),
}
REGION_TITLES = {"wt": "Whole tumour", "tc": "Tumour core", "et": "Enhancing tumour"}

ConventionName = Literal["brats", "brats2023", "nnunet"]
HIGHEST_LABEL = 4


@dataclass(frozen=True)
class Convention:
    """The value that files give to each tissue."""

    name: ConventionName
    necrosis: int
    oedema: int
    enhancing: int

    @property
    def values(self) -> tuple[int, ...]:
        """File values, indexed by tissue."""
        return (0, self.necrosis, self.oedema, self.enhancing)

    @property
    def tissues(self) -> tuple[int, ...]:
        """Tissues, indexed by file value. Both 3 and 4 read as enhancing, so check values with `lacks` first."""
        return tuple(
            self.values.index(value) if value in self.values else Tissue.ENHANCING for value in range(HIGHEST_LABEL + 1)
        )

    def lacks(self, values: Iterable[int]) -> set[int]:
        """Those of `values` that mean nothing in this convention."""
        return set(values) - set(self.values)

    def __str__(self) -> str:
        return f"{self.name} ({self.necrosis} necrosis, {self.oedema} oedema, {self.enhancing} enhancing)"


CONVENTIONS: dict[str, Convention] = {
    "brats": Convention("brats", necrosis=1, oedema=2, enhancing=4),
    "brats2023": Convention("brats2023", necrosis=1, oedema=2, enhancing=3),
    "nnunet": Convention("nnunet", necrosis=2, oedema=1, enhancing=3),
}
