"""Catching predictions that are numbered otherwise than they were read, by how much better another reading fits."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import permutations

from gliobench.config.labels import KNOWN_REGIONS, SCHEMES, LabelScheme, Tissue
from gliobench.errors import InputError, abridged
from gliobench.scoring.metrics import Confusion, dice

# Another reading fits far better if it gets this many times as many voxels right, among the values that it changes.
_FAR_BETTER = 2
_LEAST_VOXELS = 50
_LEAST_TUMOUR_DICE = 0.3  # a prediction that misses the tumour shows nothing about its numbering

Overlaps = Counter[tuple[int, Tissue]]
"""Voxels by predicted value and true tissue."""

log = logging.getLogger(__name__)


def check_fit(
    confusions: Mapping[str, Confusion], prediction: LabelScheme, truth: LabelScheme, is_stated: bool
) -> None:
    """Refuse predictions that read far better in another scheme, as a folder or file by file.

    If the user has stated the scheme, only the whole folder can overrule that, and single files get a warning.
    """
    overlaps = {case: _overlaps(confusion, truth) for case, confusion in confusions.items()}
    if misfit := _misfit(sum(overlaps.values(), Overlaps()), prediction, truth):
        raise InputError(f"Read as {prediction}, the predictions do not fit the reference maps.\n{misfit}")
    misfits = {case: misfit for case in overlaps if (misfit := _misfit(overlaps[case], prediction, truth))}
    if not misfits:
        return
    message = (
        f"Read as {prediction}, some predictions do not fit their reference maps: {abridged(list(misfits))}.\n"
        f"{next(iter(misfits.values()))}"
    )
    if not is_stated:
        raise InputError(
            f"{message}\nOne folder must use one scheme. If it does, give --pred-labels {prediction.name}."
        )
    log.warning(message)


def _overlaps(confusion: Confusion, truth: LabelScheme) -> Overlaps:
    overlaps = Overlaps()
    for (predicted, true), voxels in confusion.items():
        overlaps[predicted, truth.tissues[true]] += voxels
    return overlaps


def _misfit(overlaps: Overlaps, scheme: LabelScheme, truth: LabelScheme) -> str | None:
    """What seems to be wrong with reading the predictions as `scheme`, if anything."""
    values = {value for value, _ in overlaps if value}
    both = Overlaps({(value, tissue): voxels for (value, tissue), voxels in overlaps.items() if value and tissue})
    only_one = sum(voxels for (value, tissue), voxels in overlaps.items() if bool(value) != bool(tissue))
    if both.total() < _LEAST_VOXELS or dice(both.total(), only_one, 0) < _LEAST_TUMOUR_DICE:
        return None
    if values == {1} and _covers_other_tissues(overlaps, scheme.tissues[1]):
        return "They hold only the label 1, over the whole tumour, as binary masks do. Give maps of its tissues."
    if all(voxels <= _FAR_BETTER * both[value, scheme.tissues[value]] for (value, _), voxels in both.items()):
        return None  # no reading can fit far better, so the usual case is spared trying them all

    def agreement(reading: LabelScheme) -> int:
        return sum(voxels for (value, tissue), voxels in both.items() if reading.tissues[value] == tissue)

    best = max((reading for reading in _readings(scheme, truth) if not reading.lacks(values)), key=agreement)
    if _fits_far_better(best, scheme, both):
        return f"They fit {best} far better: give --pred-labels {best.name}, or check --truth-labels."
    return None


def _covers_other_tissues(overlaps: Overlaps, tissue: Tissue) -> bool:
    """Whether the value 1 lies on most of the true tumour that is not `tissue`, and that is much of what it lies on."""
    others = set(KNOWN_REGIONS["wt"].tissues) - {tissue}
    covered, missed = (sum(overlaps[value, other] for other in others) for value in (1, 0))
    return covered > max(missed, _LEAST_VOXELS, overlaps[1, tissue] / 10)


@cache
def _readings(scheme: LabelScheme, truth: LabelScheme) -> tuple[LabelScheme, ...]:
    """Every way to read the values. Of readings that fit equally well, the earlier is the more likely."""

    def renumbered() -> Iterator[LabelScheme]:
        tissues = scheme.anatomy.tissues[1:]
        for order in permutations(tissues):
            swap = dict(zip(tissues, order, strict=True))
            yield LabelScheme.of({value: swap.get(tissue, tissue) for value, tissue in scheme.meanings})

    return scheme, truth, *SCHEMES.values(), *renumbered()


def _fits_far_better(reading: LabelScheme, scheme: LabelScheme, overlaps: Overlaps) -> bool:
    right_before, right_after = Counter[Tissue](), Counter[Tissue]()
    for (value, tissue), voxels in overlaps.items():
        if reading.tissues[value] != scheme.tissues[value]:
            right_before[tissue] += voxels if scheme.tissues[value] == tissue else 0
            right_after[tissue] += voxels if reading.tissues[value] == tissue else 0
    if right_after.total() <= _FAR_BETTER * right_before.total():
        return False
    recovered = [
        tissue
        for tissue, voxels in right_after.items()
        if voxels >= _LEAST_VOXELS and voxels > _FAR_BETTER * right_before[tissue]
    ]
    if len(recovered) != 1:
        return bool(recovered)
    # Taking one tissue for another is an ordinary error of a model, such as calling a whole core oedema. Only the
    # mix-ups that renumbering makes and models do not are evidence by themselves.
    value = reading.values[recovered[0]]
    if recovered == [Tissue.OEDEMA]:
        return value == 1 or scheme.tissues[value] == Tissue.NECROSIS
    return recovered == [Tissue.ENHANCING] and scheme.tissues[value] == Tissue.CAVITY
