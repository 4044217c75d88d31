"""A protocol's definitions in words, for a leaderboard's legend, a report and a paper's methods."""

from collections.abc import Collection

from gliobench.config.protocols import LesionRule, LesionWise, OneToOne, Protocol
from gliobench.reporting.phrases import listed


def rules(protocol: Protocol, metrics: Collection[str]) -> list[str]:
    """Sentences that define `metrics`, and say what an empty mask scores."""
    sentences = []
    if any("hd95" in metric for metric in metrics):
        sentences.append(_hd95(protocol))
    if protocol.nsd and any("nsd" in metric for metric in metrics):
        tolerances = " or ".join(f"{tolerance:g}" for tolerance in protocol.nsd.tolerances.values())
        sentences.append(
            f"NSD, the normalised surface Dice, is the share of surface voxels within {tolerances} "
            f"{protocol.distance_unit} of the other surface, averaged over both directions."
        )
    sentences += _empty_masks(protocol)
    if protocol.lesions and any(metric.startswith("lesion_") for metric in metrics):
        sentences += _lesions(protocol, protocol.lesions)
    return sentences


def _hd95(protocol: Protocol) -> str:
    definition = {
        "pooled": "the 95th percentile of the distances between the two masks' surface voxels, "
        "pooled over both directions",
        "area-weighted": "the larger of the two directed 95th percentiles of the distance between the two masks' "
        "surfaces, area-weighted",
    }
    return f"HD95, in {protocol.distance_unit}, is {definition[protocol.hd95]}."


def _empty_masks(protocol: Protocol) -> list[str]:
    ratios = "Dice and NSD are" if protocol.nsd else "Dice is"
    if not protocol.scores_absent_regions:
        both = "its scores are undefined"
    else:
        both = f"{ratios} 1 and HD95 is {'undefined' if protocol.penalty is None else 0}"
    only_one = "only one is"
    if isinstance(protocol.lesions, OneToOne):
        only_one += ", or no lesion is matched"
    sentences = [
        f"Where a region is empty in both the reference and the prediction, {both}; where {only_one}, {ratios} 0 and "
        f"HD95 is {_penalty(protocol)}."
    ]
    if protocol.penalty is None or not protocol.scores_absent_regions:
        sentences.append("Undefined scores are left out of means.")
    return sentences


def _penalty(protocol: Protocol) -> str:
    if protocol.penalty == "diagonal":
        return "the volume's diagonal (373.13 mm for a BraTS scan)"
    return "undefined" if protocol.penalty is None else f"{protocol.penalty:g} {protocol.distance_unit}"


def _lesions(protocol: Protocol, lesions: LesionWise | OneToOne) -> list[str]:
    if isinstance(lesions, OneToOne):
        return ["Lesion F1 is that of connected components, matched one to one by their Dice."]

    def in_words(rule: LesionRule) -> str:
        merged = f", merged through {listed([region.upper() for region in rule.merged_by])}" if rule.merged_by else ""
        return f"{rule.dilations} dilations, {rule.threshold:g} cubic mm{merged}"

    exceptions = "; ".join(f"{region.upper()}: {in_words(rule)}" for region, rule in lesions.exceptions.items())
    sentences = [
        f"Parts of the reference that {lesions.rule.dilations} dilations join are one lesion, and lesions of "
        f"{lesions.rule.threshold:g} cubic mm or less are left out" + (f" ({exceptions})." if exceptions else ".")
    ]
    if lesions.groups_predictions:
        sentences.append("Predictions are grouped in the same way, and lose their lesions of up to as many voxels.")
    return [
        *sentences,
        "A lesion-wise score is the mean over the true lesions and the false ones, where each missed or false lesion "
        f"has a Dice of 0 and an HD95 of {_penalty(protocol)}.",
    ]
