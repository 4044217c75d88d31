"""The training behind each network of a run, an evaluation or an ensemble."""

from gliobench.config.recipe import HARDWARE_KEYS
from gliobench.config.schema import flatten
from gliobench.io.files import digest
from gliobench.results.provenance import Origin
from gliobench.results.record import Plan
from gliobench.results.redaction import without_paths


def origins_of(plan: Plan) -> list[Origin | None]:
    """None stands for a network whose training is not known."""
    if plan.evaluates:
        return plan.provenance.members if plan.provenance else [None] * len(plan.evaluates)
    verdict = plan.verdict
    origin = Origin(
        method=method_digest(plan),
        task=plan.task.name,
        data_digest=plan.data_digest,
        split_digest=plan.split_digest,
        test_digest=plan.test_digest,
        fold=plan.fold,
        seed=plan.seed,
        samples=plan.steps_taken * plan.recipe.train.batch,
        open_because=verdict.open_because,
        other_because=verdict.other_because,
    )
    return [origin]


def method_digest(plan: Plan) -> str:
    """The same for every fold and seed of one experiment, on any hardware.

    Values that are the default are left out, so that it stays the same when a release adds a key.
    """
    plan = without_paths(plan)
    recipe = flatten(plan.recipe.model_dump(mode="json", exclude_defaults=True))
    settings = {key: value for key, value in recipe.items() if key not in HARDWARE_KEYS} | plan.recipe_changes
    code = [plan.model, plan.variant, plan.model_digest, plan.pretrained_digest]
    return digest([code, plan.recipe_name, plan.recipe_version, settings])
