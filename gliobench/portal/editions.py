"""What each edition's portal expects. docs/submitting.md has the sources."""

from dataclasses import dataclass

import numpy as np

from gliobench.config.labels import SCHEMES, LabelScheme
from gliobench.config.official_cases import official_cases
from gliobench.errors import choose
from gliobench.io.nifti import Geometry

# Every edition's grid: left, posterior, superior, 1 mm, and in ITK's terms the origin (0, -239, 0).
OFFICIAL_GEOMETRY = Geometry.at(
    (240, 240, 155), np.array([[-1.0, 0, 0, 0], [0, -1, 0, 239], [0, 0, 1, 0], [0, 0, 0, 1]])
)


@dataclass(frozen=True)
class Portal:
    edition: str
    scheme: LabelScheme
    id_length: int | None
    """How many of a name's last characters the portal takes as the case; None for the whole name."""
    where: str
    status: str

    @property
    def cases(self) -> list[str]:
        """The official validation cases."""
        return sorted(
            row.case for row in official_cases().values() if (row.edition, row.set) == (self.edition, "validation")
        )

    def key(self, stem: str) -> str:
        """The part of a case ID, or of a file name without `.nii.gz`, by which the portal identifies the case."""
        return stem[-self.id_length :] if self.id_length else stem


_IPP = "CBICA's Image Processing Portal, https://ipp.cbica.upenn.edu; it may want the files loose, not zipped"
_IPP_STATUS = "unreliable; last reported working on 1 August 2024"

PORTALS = {
    portal.edition: portal
    for portal in (
        Portal("brats2019", SCHEMES["brats"], None, _IPP, _IPP_STATUS),
        Portal("brats2020", SCHEMES["brats"], None, _IPP, _IPP_STATUS),
        Portal(
            "brats2021",
            SCHEMES["brats"],
            len("00001"),
            "Synapse, https://www.synapse.org/Synapse:syn25829067",
            "archived as of August 2025, so its queue is probably closed. BraTS 2023 has the same scans: "
            "submit the same run to brats2023, with that edition's download",
        ),
        Portal(
            "brats2023",
            SCHEMES["brats2023"],
            len("00001-000"),
            "Synapse, https://www.synapse.org/Synapse:syn51156910, queue 9615339",
            "not known to be open; a user had the 219 cases scored on the 2025 platform in August 2025",
        ),
    )
}


def find_portal(edition: str) -> Portal:
    return choose("edition", edition, PORTALS)
