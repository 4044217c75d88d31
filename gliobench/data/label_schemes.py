"""Which label scheme a folder of maps is in: as stated, or where the evidence allows only one reading."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, NoReturn

from gliobench.config.labels import ADULT, SCHEMES, WRITTEN_OUT, LabelScheme, Tissue
from gliobench.config.tracks import tracks_of
from gliobench.data.label_maps import LabelEvidence
from gliobench.errors import InputError, abridged

Maps = Mapping[str, LabelEvidence]
"""By case."""

# With no BraTS names to go by, a 4 is taken as enhancing tumour, unless the shape of the maps speaks against that.
_SCHEMES_OF_UNKNOWN_NAMES = ("brats", "brats2023", "nnunet")

# A label's exposure is the share of its border that faces the background.
# In the real reference maps of the tests, the exposure of oedema is at least 0.47, and above that of the core.
_ENCLOSED, _EXPOSED, _MUCH_MORE_EXPOSED = 0.25, 0.5, 0.3
_LEAST_CASES_TO_OVERRULE, _SHARE_TO_OVERRULE = 3, 0.8
_CASES_THAT_WOULD_SHOW_OEDEMA = 40  # even in children, many of whom have none


class Side(NamedTuple):
    """What messages call a set of maps, and how the user can state their scheme."""

    maps: str
    advice: str


REFERENCE_MAPS = Side("reference maps", "Say which they use with --truth-labels.")
PREDICTIONS = Side("predictions", "Say which they use with --pred-labels.")


def truth_scheme(
    maps: Maps, stated: LabelScheme | None, side: Side, edition: LabelScheme | None = None, trust_names: bool = True
) -> LabelScheme:
    """The scheme of reference maps. `edition` is that of the protocol's edition, which may settle a track's two."""
    scheme = stated or _proved_scheme(maps, side) or _inferred_truth(maps, side, edition, trust_names)
    check_values(maps, scheme, side)
    is_guess = not (stated or _proved_scheme(maps, side) or (trust_names and tracks_of(maps)))
    _check_not_binary(maps, scheme, side, least_cases=_LEAST_CASES_TO_OVERRULE if stated else 1)
    _check_oedema_lies_outside(maps, scheme, side, is_guess)
    return scheme


def prediction_scheme(
    maps: Maps, stated: LabelScheme | None, truth: LabelScheme | None = None, described: LabelScheme | None = None
) -> LabelScheme:
    """The scheme of predicted maps. Their names are no guide, since nnU-Net keeps the names but swaps the labels.

    `described` is what a `dataset.json` beside them says. Like a header, it may have outlived a renumbering.
    """
    scheme = stated or _proved_scheme(maps, PREDICTIONS)
    if scheme is None:
        values = _values(maps)
        signed = _common(evidence.signature and evidence.signature.scheme for evidence in maps.values())
        # Few tools write the scheme `brats`, so without a 4 to show it, the reference maps' use of it proves nothing.
        hints = [signed, described, None if truth == SCHEMES["brats"] else truth]
        scheme = next((hint for hint in hints if hint and not hint.lacks(values)), None)
    scheme = scheme or _only_reading(maps, _SCHEMES_OF_UNKNOWN_NAMES, PREDICTIONS)
    check_values(maps, scheme, PREDICTIONS)
    return scheme


def check_values(maps: Maps, scheme: LabelScheme, side: Side) -> None:
    if cases := [case for case, evidence in maps.items() if scheme.lacks(evidence.values)]:
        value = min(scheme.lacks(_values(maps)))
        _refuse(
            maps, f"The {side.maps} of {abridged(cases, most=3)} hold the label {value}, which {scheme} lacks.", side
        )


def _proved_scheme(maps: Maps, side: Side) -> LabelScheme | None:
    """The scheme in the headers, if gliobench wrote every one of the maps and none was changed since."""
    signed = {
        evidence.signature.scheme: case
        for case, evidence in maps.items()
        if evidence.signature and evidence.signature.is_intact
    }
    if len(signed) > 1:
        examples = "".join(f"\n  {case}: {scheme}" for scheme, case in signed.items())
        raise InputError(f"The {side.maps} were written in different label schemes. Keep them apart.{examples}")
    are_all_intact = all(evidence.signature and evidence.signature.is_intact for evidence in maps.values())
    return next(iter(signed), None) if are_all_intact else None


def _inferred_truth(maps: Maps, side: Side, edition: LabelScheme | None, trust_names: bool) -> LabelScheme:
    signed = _common(evidence.signature and evidence.signature.scheme for evidence in maps.values())
    if signed and not signed.lacks(_values(maps)):
        return signed
    tracks = tracks_of(maps) if trust_names else set()
    if not tracks:
        return _only_reading(maps, _SCHEMES_OF_UNKNOWN_NAMES, side)
    names = [name for name in SCHEMES if all(name in track.schemes for track in tracks)]
    # In the order of the track's own list, whose first is the scheme that it was published in.
    names.sort(key=min(tracks).schemes.index)
    return _only_reading(maps, names, side, edition)


def _only_reading(maps: Maps, names: Iterable[str], side: Side, edition: LabelScheme | None = None) -> LabelScheme:
    """The first of the named schemes that has all the maps' values, if the others that do would read them alike."""
    values = _values(maps)
    fitting = [SCHEMES[name] for name in names if not SCHEMES[name].lacks(values)]
    if fitting and all(scheme.reads_like(fitting[0], values) for scheme in fitting):
        return fitting[0]
    if edition is None or edition not in fitting:
        held = ", ".join(map(str, sorted(values)))
        _refuse(maps, f"The {side.maps} hold the labels {held}, which could mean different things.", side)
    return edition


def _check_not_binary(maps: Maps, scheme: LabelScheme, side: Side, least_cases: int) -> None:
    if len(maps) >= least_cases and looks_binary(_values(maps), scheme):
        raise InputError(
            f"The {side.maps} hold only the label 1, as binary masks do. In {scheme} that would be all necrosis.\n"
            "gliobench needs maps that tell necrosis, oedema and enhancing tumour apart."
        )


def looks_binary(values: set[int], scheme: LabelScheme) -> bool:
    """An untreated adult tumour is never necrosis alone. It may be oedema alone, and in other tracks anything."""
    return values == {1} and scheme.anatomy == ADULT and scheme.tissues[1] == Tissue.NECROSIS


def _check_oedema_lies_outside(maps: Maps, scheme: LabelScheme, side: Side, is_guess: bool) -> None:
    """Oedema lies around the core. A guess is given up on modest evidence against that, a statement only on strong."""
    oedema = scheme.values[Tissue.OEDEMA]
    if len(maps) >= _CASES_THAT_WOULD_SHOW_OEDEMA and oedema not in _values(maps) and len(_values(maps)) > 2:
        _refuse(maps, f"Read as {scheme}, none of the {len(maps):,} {side.maps} has any oedema.", side, oedema=2)
    suspects = [Tissue.ENHANCING] if is_guess else [Tissue.ENHANCING, Tissue.NECROSIS]
    for value in (scheme.values[tissue] for tissue in suspects):
        exposures = [evidence.exposure for evidence in maps.values() if evidence.exposure.keys() >= {value, oedema}]
        if is_guess:
            against = sum(exposure[value] - exposure[oedema] > _MUCH_MORE_EXPOSED for exposure in exposures)
            is_contradicted = against > len(exposures) / 2
        else:
            against = sum(exposure[oedema] < _ENCLOSED and exposure[value] > _EXPOSED for exposure in exposures)
            is_contradicted = against >= max(_LEAST_CASES_TO_OVERRULE, _SHARE_TO_OVERRULE * len(exposures))
        if is_contradicted:
            cause = f"Read as {scheme}, the {side.maps} have {scheme.tissues[value].word} around the oedema."
            _refuse(maps, cause, side, oedema=value)


def _refuse(maps: Maps, cause: str, side: Side, oedema: int | None = None) -> NoReturn:
    """Name the schemes that do have the maps' values, and `oedema` as their oedema if that is given."""
    values = _values(maps)
    fitting = [scheme for scheme in SCHEMES.values() if not scheme.lacks(values)]
    fitting = [scheme for scheme in fitting if oedema in (None, scheme.values[Tissue.OEDEMA])]
    lines = [cause]
    threes, fours = ([case for case, evidence in maps.items() if value in evidence.values] for value in (3, 4))
    if threes and fours and set(threes).isdisjoint(fours):
        lines += ["They may mix two schemes, since no map has both.", f"  A 3 in: {abridged(threes)}"]
        lines += [f"  A 4 in: {abridged(fours)}"]
    if fitting:
        lines.append("They fit " + "\n      or ".join(map(str, fitting)) + ".")
    if unusual := [case for case, evidence in maps.items() if max(evidence.values, default=0) > 4]:
        lines.append(f"No BraTS edition has the label {max(values)}, which is in: {abridged(unusual, most=3)}.")
    outermost = {
        max(evidence.exposure, key=evidence.exposure.__getitem__)
        for evidence in maps.values()
        if len(evidence.exposure) > 1
    }
    if len(outermost) == 1:
        lines.append(f"The label {outermost.pop()} lies around the others, as oedema does.")
    raise InputError("\n".join([*lines, f"{side.advice} Any numbering can be written out, as in {WRITTEN_OUT}."]))


def _values(maps: Maps) -> set[int]:
    return set().union(*(evidence.values for evidence in maps.values()))


def _common(schemes: Iterable[LabelScheme | None]) -> LabelScheme | None:
    distinct = set(schemes)
    return distinct.pop() if len(distinct) == 1 else None
