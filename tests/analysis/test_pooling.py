"""Sets of runs that differ in one thing each: only true repeats pool, and only equal conditions share a table."""

import random
from itertools import combinations
from typing import NamedTuple

import pytest

from gliobench.analysis.pooling import leaderboard_rows
from gliobench.analysis.tables import division_tables
from gliobench.config.recipe import Recipe
from gliobench.config.schema import flatten, nest
from gliobench.io.files import digest
from gliobench.reporting.leaderboard import record_of
from gliobench.results.origins import origins_of
from gliobench.results.record import PartSizes
from gliobench.results.shipped_recipes import shipped_recipe
from gliobench.scoring.table import Scores


class Trial(NamedTuple):
    """What was done, in the test's own terms. The expected outcome is worked out from this alone."""

    seed: int = 0
    machine: str = "float32"
    fold: int = 0
    model: str = "net"
    code: str = "a"
    width: int = 8
    name: str | None = None
    recipe: str = "common"
    version: int = 2
    setting: tuple[str, object] | None = None
    stops_early: bool = False
    pretrained: str | None = None
    scans: str = "a"
    split: str = "a"
    maps: str = "a"
    protocol: str = "brats2021"
    afterwards: str = ""


CHOICES = {
    "seed": [0, 1, 2],
    "machine": ["float32", "bfloat16"],
    "fold": [0, 1],
    "model": ["net", "rival"],
    "code": ["a", "b"],
    "width": [8, 16],
    "name": [None, "Mine"],
    "recipe": ["common", "quick"],
    "version": [1, 2],
    "setting": [None, ("train.recompute", True), ("train.batch", 160), ("train.steps", 3), ("optimizer.lr", 1.0)],
    "stops_early": [False, True],
    "pretrained": [None, "a", "b"],
    "scans": ["a", "b"],
    "split": ["a", "b"],
    "maps": ["a", "b"],
    "protocol": ["brats2021", "brats2019"],
    "afterwards": ["", "tuned", "by hand", "ensemble", "declared", "undeclared"],
}
FROM_ELSEWHERE = ("declared", "undeclared")


def expected_division(trial):
    if trial.afterwards in FROM_ELSEWHERE:
        return "open" if trial.afterwards == "declared" else "other"
    if trial.pretrained or trial.afterwards == "by hand":
        return "other"
    is_changed = trial.setting not in (None, ("train.recompute", True))
    return "open" if is_changed or trial.stops_early or trial.afterwards else "closed"


def make_record(template, trial):
    changes = {"model.width": trial.width} | dict([trial.setting] if trial.setting else [])
    if trial.stops_early:
        changes["train.stop_below"] = 0.5
    shipped = flatten(shipped_recipe("", trial.recipe, trial.version).model_dump())
    recipe = Recipe.parse(nest(shipped | changes | {"train.precision": trial.machine}), "recipe")
    cases = {f"c{trial.fold}-{index}": {"dice_wt": random.Random(f"{trial}{index}").random()} for index in range(2)}
    record = template.replace(
        model=trial.model,
        model_digest=trial.code,
        given_name=trial.name,
        pretrained_digest=trial.pretrained,
        recipe_name=trial.recipe,
        recipe_version=trial.version,
        recipe_changes=changes,
        recipe=recipe,
        fold=trial.fold,
        seed=trial.seed,
        protocol=trial.protocol,
        cases=PartSizes(train=8, val=0, test=2, missing=0),
        data_digest=trial.scans + trial.maps,
        split_digest=f"{trial.split}{trial.fold}",
        test_digest=f"{trial.maps}{trial.fold}",
        provenance=template.provenance.replace(cohort_cases=10, reference_digest=trial.maps),
        steps=1 if trial.stops_early else recipe.train.steps,
        weights_digest=digest(trial),
        scores=Scores("", cases).summary,
        per_case=cases,
    )
    return evaluated(record, trial.afterwards) if trial.afterwards else record


def evaluated(record, how):
    (origin,) = origins_of(record)
    members = [None] if how in FROM_ELSEWHERE else [origin, origin.replace(seed=99)] if how == "ensemble" else [origin]
    facts = record.provenance.replace(members=members, changed_by_hand=["infer.threshold"] if how == "by hand" else [])
    return record.replace(
        evaluates=[record.weights_digest] * len(members),
        provenance=facts,
        tuned_on_val=how == "tuned",
        declared=how == "declared",
    )


def are_repeats(one, other):
    """Nothing says how weights from elsewhere were trained, and an ensemble's seeds are what it consists of."""
    free = {"machine"} if one.afterwards == "ensemble" else {"machine", "seed"}
    differing = {key for key in Trial._fields if getattr(one, key) != getattr(other, key)}
    return differing <= free and one.afterwards not in FROM_ELSEWHERE


@pytest.fixture(scope="module")
def template(brief_run):
    return record_of(brief_run)


@pytest.mark.parametrize("seed", range(25))
def test_only_repeats_pool_and_only_equal_conditions_are_ranked_together(template, seed):
    generator = random.Random(seed)
    base = Trial(**{key: generator.choice(values) for key, values in CHOICES.items() if generator.random() < 0.25})
    trials = list(dict.fromkeys(base._replace(**{key: value}) for key, values in CHOICES.items() for value in values))
    generator.shuffle(trials)
    records = [make_record(template, trial) for trial in trials]
    trial_of = {digest(trial): trial for trial in trials}
    assert [record.division for record in records] == list(map(expected_division, trials))

    rows = leaderboard_rows(records)
    pooled = [[trial_of[record.weights_digest] for record in row.records] for row in rows]
    for row, members in zip(rows, pooled, strict=True):
        repeats = {members[0], *(trial for trial in trials if are_repeats(members[0], trial))}
        assert set(members) <= repeats
        assert row.seeds == sorted({trial.seed for trial in repeats})
        assert len(members) + row.reruns == len(repeats)
    assert sum(len(row.records) + row.reruns for row in rows) == len(trials)

    tables = division_tables(rows)
    shared = {
        (table.division, frozenset(trial_of[row.first.weights_digest] for row in pair))
        for table in tables
        for pair in combinations(table.rows, 2)
    }
    for (one, *_), (other, *_) in combinations(pooled, 2):
        divisions, pair = {expected_division(one), expected_division(other)}, frozenset([one, other])
        same_test = all(getattr(one, key) == getattr(other, key) for key in ("fold", "maps", "protocol"))
        same_training = all(getattr(one, key) == getattr(other, key) for key in ("recipe", "version", "scans", "split"))
        assert (("closed", pair) in shared) == (divisions == {"closed"} and same_test and same_training)
        assert bool({("closed", pair), ("open", pair)} & shared) == ("other" not in divisions and same_test)


def cross_validations(records):
    return [row for row in leaderboard_rows(records) if len(row.folds) > 1]


def test_a_rerun_of_one_fold_adds_no_seed_to_its_cross_validation(template):
    trials = [*(Trial(fold=fold) for fold in range(5)), Trial(machine="bfloat16")]
    (row,) = cross_validations([make_record(template, trial) for trial in trials])
    assert (row.seeds, row.cases, row.reruns, row.spread) == ([0], 10, 1, None)


def test_five_folds_evaluated_on_one_private_cohort_are_five_rows(template):
    records = [make_record(template, Trial(fold=fold, afterwards="tuned")).replace(per_case=None) for fold in range(5)]
    assert len(cross_validations(records)) == 1
    elsewhere = [record.replace(data_digest="another cohort") for record in records]
    assert [row.cases for row in leaderboard_rows(elsewhere)] == [2] * 5


def test_folds_from_elsewhere_pool_only_under_one_name_and_with_one_attempt_each(template):
    def folds(**changes):
        return [make_record(template, Trial(fold=fold, afterwards="declared", **changes)) for fold in range(5)]

    assert len(cross_validations(folds(name="Mine"))) == 1
    assert not cross_validations(folds())
    assert not cross_validations([*folds(name="Mine"), folds(name="Mine", machine="bfloat16")[0]])
