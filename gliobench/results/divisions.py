"""Where a run may stand on a leaderboard. `judge` alone decides that, from what the run stored."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

from gliobench.config.recipe import AFTER_TRAINING, HARDWARE_KEYS
from gliobench.config.schema import Table, flatten
from gliobench.config.texts import texts_in
from gliobench.errors import abridged
from gliobench.results.provenance import Origin, Provenance
from gliobench.results.shipped_recipes import departures, recipe_owner, shipped_recipe

if TYPE_CHECKING:
    from gliobench.results.record import Plan

Division = Literal["closed", "open", "other"]

TOY_DATA, OWN_COHORT, PARTIAL_DATA = "toy data", "own cohort or task", "partial data"
UNOFFICIAL_SCANS = "not the official scans"
UNKNOWN_OVERLAP = "overlap with the training patients unknown"

# The SHA-256 of timm's Swin-T, trained on ImageNet: the only weights that are known to have seen no patient.
_IMAGENET_WEIGHTS = ("vt-unet", "fb01861f793143135fa0d6cd97b1631e4b33eaa3ee162bbea9e62de1c76ebac1")
_WEIGHTS_ENDINGS = (".safetensors", ".pt", ".pth", ".ckpt", ".bin", ".onnx", ".model", ".tar")


class Verdict(NamedTuple):
    division: Division
    cohort_caveats: list[str]
    """Why no score on this data can be compared with BraTS results."""
    open_because: list[str]
    other_because: list[str]

    @property
    def caveats(self) -> list[str]:
        return list(dict.fromkeys([*self.cohort_caveats, *self.other_because, *self.open_because]))

    @property
    def status(self) -> str:
        return f"not comparable: {'; '.join(self.caveats)}" if self.caveats else "comparable"


def judge(plan: "Plan") -> Verdict:
    """The division of a result or record. A plan that has not run yet is taken to reach its last step."""
    facts = plan.provenance or _provenance_of_old(plan)
    if not plan.evaluates:
        open_because, other_because = _recipe_reasons(plan), _weights_reasons(plan, facts)
    elif plan.provenance:
        open_because, other_because = _evaluation_reasons(plan, facts)
    else:
        open_because, other_because = _old_evaluation_reasons(plan, facts)
    # Where the organisers publish no list of cases, any copy counts as the task's data.
    lacks_data = plan.cases.missing or (UNOFFICIAL_SCANS in facts.cohort_caveats and not plan.task.case_ids)
    division: Division = "other" if other_because else "open" if open_because or lacks_data else "closed"
    return Verdict(division, facts.cohort_caveats, open_because, other_because)


def lowest(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=lambda verdict: (get_args(Division).index(verdict.division), len(verdict.caveats)))


def recipe_departures(plan: "Plan") -> Table:
    """Where the resolved recipe differs from the shipped one in a way that can move a score, `model.*` apart."""
    shipped = shipped_recipe(recipe_owner(plan.model, plan.recipe_name), plan.recipe_name, plan.recipe_version)
    if shipped is None:
        return {}
    harmless = {*HARDWARE_KEYS, "train.recompute"}
    # Batch norm and batch Dice see one micro-batch at a time, so they compute something else in pieces.
    if not ((plan.provenance or Provenance()).has_batch_norm or plan.recipe.loss.over_batch):
        harmless.add("train.pieces")
    if shipped.train.pretrained and (plan.model, plan.pretrained_digest) == _IMAGENET_WEIGHTS:
        harmless.add("train.pretrained")  # a local copy of the same file
    return {key: value for key, value in departures(plan.recipe, shipped).items() if key not in harmless}


def _recipe_reasons(plan: "Plan") -> list[str]:
    shipped = shipped_recipe(recipe_owner(plan.model, plan.recipe_name), plan.recipe_name, plan.recipe_version)
    planned, reasons = plan.recipe.train.total_steps(plan.cases.train), []
    if shipped is None:
        reasons.append(f"its recipe {plan.recipe_name} is not a shipped one")
    elif planned < (full := shipped.train.total_steps(plan.cases.train)):
        reasons.append(f"shortened to {planned:,} of {full:,} steps")
    if plan.steps_taken < planned:
        reasons.append(f"stopped early, at step {plan.steps_taken:,} of {planned:,}")
    if changed := list(recipe_departures(plan)):
        reasons.append(f"departs from the recipe {plan.recipe_name} in {abridged(changed, most=4)}")
    return reasons


def _weights_reasons(plan: "Plan", facts: Provenance) -> list[str]:
    reasons = []
    if plan.pretrained_digest and (plan.model, plan.pretrained_digest) != _IMAGENET_WEIGHTS:
        reasons.append("started from weights that may have seen these patients")
    options = flatten(
        {"model": plan.recipe.model}
        | {f"{name}.options": section.options for name, section in plan.recipe.extensions.items()}
    )
    if files := [key for key, value in options.items() if _names_weights(value)]:
        reasons.append(f"{abridged(files)} names weights that may have seen these patients")
    elif facts.loads_weights:
        reasons.append("its code sets weights that are not drawn at random, and may have seen these patients")
    return reasons


def _names_weights(value: object) -> bool:
    return any(text.lower().endswith(_WEIGHTS_ENDINGS) for text in texts_in(value))


def _evaluation_reasons(plan: "Plan", facts: Provenance) -> tuple[list[str], list[str]]:
    open_because, other_because = [], []
    for member in facts.members:
        if member:
            open_because += [*member.open_because, *_other_data(member, plan)]
            other_because += member.other_because
        elif plan.declared:
            open_because.append("trained elsewhere")
        else:
            other_because.append("trained elsewhere, perhaps on these patients")
    if len(facts.members) > 1:
        open_because.append("an ensemble")
    if plan.tuned_on_val:
        open_because.append("tuned on the val part")
    if facts.overlap_unknown and not plan.declared:
        other_because.append(UNKNOWN_OVERLAP)
    return open_because, other_because + _changed_by_hand(facts.changed_by_hand)


def _other_data(member: Origin, plan: "Plan") -> list[str]:
    if member.task != plan.task.name:
        return [f"trained on {member.task}"]
    is_same = (member.data_digest, member.test_digest) == (plan.data_digest, plan.test_digest)
    return [] if is_same else [f"trained on another copy or split of {member.task}"]


def _changed_by_hand(keys: list[str]) -> list[str]:
    return [f"{abridged(keys, most=4)} changed by hand, which test scores may have guided"] if keys else []


def _provenance_of_old(plan: "Plan") -> Provenance:
    about_cohort = [caveat for caveat in plan.caveats if caveat.startswith((TOY_DATA, OWN_COHORT, PARTIAL_DATA))]
    return Provenance(cohort_caveats=about_cohort)


def _old_evaluation_reasons(plan: "Plan", facts: Provenance) -> tuple[list[str], list[str]]:
    """It did not store how its members were trained, nor whether a change was the run's or made afterwards."""
    stored = [caveat for caveat in plan.caveats if caveat not in facts.cohort_caveats]
    other_because = _weights_reasons(plan, facts) if plan.ranked else stored or [UNKNOWN_OVERLAP]
    changed = [key for key in plan.recipe_changes if key.startswith(AFTER_TRAINING)]
    return [*stored, "how its weights were trained is not recorded"], other_because + _changed_by_hand(changed)
