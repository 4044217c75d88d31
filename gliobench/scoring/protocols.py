"""How each edition of BraTS scores, as data. docs/scoring.md has the rules and their sources."""

from dataclasses import dataclass

from gliobench.errors import choose


@dataclass(frozen=True)
class Protocol:
    name: str
    penalises_empty: bool
    """With one mask empty HD95 is the volume's diagonal, and with both 0. Otherwise it is left blank."""
    has_specificity: bool
    """The 2019 portal counted it over a brain mask that was never published."""


PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol("brats2019", penalises_empty=False, has_specificity=False),
        Protocol("brats2020", penalises_empty=True, has_specificity=True),
        Protocol("brats2021", penalises_empty=True, has_specificity=True),
    )
}


def find_protocol(name: str) -> Protocol:
    return choose("protocol", name, PROTOCOLS)
