"""What each edition's portal expects. docs/editions.md describes them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from gliobench.config.editions import EDITIONS, CaseIds
from gliobench.config.labels import LabelScheme
from gliobench.config.official_cases import official_cases
from gliobench.config.protocols import PROTOCOLS, Protocol
from gliobench.errors import choose
from gliobench.io.nifti import Geometry

# Left, posterior, superior, 1 mm. In ITK's terms the origin is (0, -239, 0).
SRI24 = Geometry.at((240, 240, 155), np.array([[-1.0, 0, 0, 0], [0, -1, 0, 239], [0, 0, 1, 0], [0, 0, 0, 1]]))
# Left, anterior, superior: the second axis runs the other way.
MNI152 = Geometry.at((182, 218, 182), np.array([[-1.0, 0, 0, 90], [0, 1, 0, -126], [0, 0, 1, -72], [0, 0, 0, 1]]))


@dataclass(frozen=True)
class UploadRules:
    """What one year's portal does with a faulty upload."""

    rejects_shape: Literal["never", "with another header", "always"] = "never"
    needs_exact_header: bool = True
    """If not, the portal compares arrays, so only the direction and spacing of the axes matter."""
    missing_case: str = "silently leaves a missing case out of the mean"
    wrong_grid: str = ""
    """What becomes of a case on another grid, where the upload is accepted and that is known."""
    unknown_label: str = "counts as background"


_UNTIL_2021 = UploadRules()
_2023 = UploadRules(rejects_shape="with another header")
_2024 = UploadRules(rejects_shape="always", needs_exact_header=False)
_2025 = UploadRules(
    needs_exact_header=False,
    missing_case="scores a missing case with Dice 0 and the HD95 penalty",
    wrong_grid="drops the case from the mean",
)
_2026 = UploadRules(missing_case=_2025.missing_case, wrong_grid=_2025.wrong_grid, unknown_label=_2025.wrong_grid)


@dataclass(frozen=True)
class Portal:
    edition: str
    rules: UploadRules
    where: str
    status: str
    grid: Geometry = SRI24
    id_length: int | None = len("00001-000")
    """How many of a name's last characters the portal takes as the case; None for the whole name."""
    reported_cases: tuple[str, ...] = ()
    """The validation cases that participants report, where the organisers' list is not public."""
    trains_on_unlabelled: bool = False

    @property
    def protocol(self) -> Protocol:
        return PROTOCOLS[self.edition]

    @property
    def scheme(self) -> LabelScheme:
        return self.protocol.labels

    @property
    def ids(self) -> CaseIds | None:
        """The form of its case IDs, where there is no official list. A download then says which cases it has."""
        return EDITIONS[self.edition].ids

    @property
    def cases(self) -> list[str]:
        """The validation cases, if any list of them is known."""
        rows = official_cases().values()
        official = sorted(row.case for row in rows if (row.edition, row.set) == (self.edition, "validation"))
        return official or list(self.reported_cases)

    def key(self, stem: str) -> str:
        """The part of a case ID, or of a file name without `.nii.gz`, by which the portal identifies the case."""
        return stem[-self.id_length :] if self.id_length else stem


_IPP = "CBICA's Image Processing Portal, https://ipp.cbica.upenn.edu; it may want the files loose, not zipped"
_IPP_STATUS = "unreliable; last reported working on 1 August 2024"
_PAEDIATRIC_CASES = tuple(f"BraTS-PED-{number:05}-000" for number in range(267, 358))


def _synapse(project: str, queue: int | None = None) -> str:
    return f"Synapse, https://www.synapse.org/Synapse:{project}" + (f", queue {queue}" if queue else "")


def _of_2023(edition: str, queue: int) -> Portal:
    return Portal(edition, _2023, _synapse("syn51156910", queue), "the organisers dropped this queue in June 2024")


def _of_2024(edition: str, queue: int, grid: Geometry = SRI24, cases: tuple[str, ...] = ()) -> Portal:
    status = "the organisers dropped this queue in 2025"
    return Portal(edition, _2024, _synapse("syn53708249", queue), status, grid, reported_cases=cases)


def _of_2025(edition: str, queue: int, grid: Geometry = SRI24, cases: tuple[str, ...] = ()) -> Portal:
    status = "the organisers dropped this queue in June 2026"
    return Portal(edition, _2025, _synapse("syn64153130", queue), status, grid, reported_cases=cases)


_2026_STATUS = "this queue was due to close on 30 July 2026"

PORTALS = {
    portal.edition: portal
    for portal in (
        Portal("brats2019", _UNTIL_2021, _IPP, _IPP_STATUS, id_length=None),
        Portal("brats2020", _UNTIL_2021, _IPP, _IPP_STATUS, id_length=None),
        Portal(
            "brats2021",
            _UNTIL_2021,
            _synapse("syn25829067"),
            "archived as of August 2025, so its queue is probably closed",
            id_length=len("00001"),
        ),
        _of_2023("brats2023", 9615339),
        _of_2023("brats2023-africa", 9615340),
        _of_2023("brats2023-peds", 9615345),
        _of_2024("brats2024", 9615542, MNI152),
        _of_2024("brats2024-africa", 9615543),
        _of_2024("brats2024-peds", 9615546, cases=_PAEDIATRIC_CASES),
        _of_2025("brats2025", 9615898, MNI152),
        _of_2025("brats2025-africa", 9615902),
        _of_2025("brats2025-peds", 9615903, cases=_PAEDIATRIC_CASES),
        Portal(
            "brats2026-goat",
            _2026,
            _synapse("syn74274097", 9619539),
            _2026_STATUS,
            id_length=len("00001"),
            trains_on_unlabelled=True,
        ),
        Portal(
            "brats2026-peds", _2026, _synapse("syn74274097", 9619538), _2026_STATUS, reported_cases=_PAEDIATRIC_CASES
        ),
    )
}
NO_OPEN_QUEUE = "No BraTS queue is known to be open (January 2027)."


def find_portal(edition: str) -> Portal:
    return choose("edition", edition, PORTALS)
