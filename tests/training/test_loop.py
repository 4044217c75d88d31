import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import gliobench
from gliobench import InputError
from gliobench.pipeline import planned_run, stages
from gliobench.training import loop
from gliobench.training.checkpoints import encode
from gliobench.training.learner import Learner
from tests.support import BRIEF

SETTINGS = BRIEF | {"train.steps": 9, "train.validations": 3, "augment.noise.p": 1, "augment.noise.sigma": 0.1}


@pytest.fixture
def train(cohort, monkeypatch):
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(loop, "MAX_CHECKPOINT_SHARE", float("inf"))

    def train(out, **settings):
        return gliobench.run(
            "scenet", "custom", data=cohort, recipe="toy", out=out, device="cpu", settings=SETTINGS | settings
        )

    return train


def logged(folder):
    return [json.loads(line) for line in Path(folder, "log.jsonl").read_text().splitlines()]


def before_step(monkeypatch, step, act):
    """Call `act` with the learner just before it takes its `step`-th step from now."""
    calls, real = [], Learner.step

    def counted(learner, *arguments):
        calls.append(None)
        if len(calls) == step:
            act(learner)
        return real(learner, *arguments)

    monkeypatch.setattr(Learner, "step", counted)
    return calls


def interrupt(_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("optimizer", ["adamw", "muon", "ranger", "sgd"])
def test_a_resumed_run_ends_with_the_same_bits(train, monkeypatch, optimizer):
    settings = {"optimizer.name": optimizer}
    unbroken = train("unbroken", **settings)
    calls = before_step(monkeypatch, 5, interrupt)
    with pytest.raises(KeyboardInterrupt):
        train("broken", **settings)
    resumed = train("broken", **settings)
    assert len(calls) == 5 + 5  # steps 1 to 4 are not taken again
    assert resumed.result.weights_digest == unbroken.result.weights_digest
    assert [(line["step"], line["loss"]) for line in logged("broken")] == [
        (line["step"], line["loss"]) for line in logged("unbroken")
    ]


def test_a_resumed_run_keeps_its_precision_on_other_hardware(train, monkeypatch):
    monkeypatch.setattr(planned_run, "fastest_precision", lambda _: "float32")
    before_step(monkeypatch, 2, interrupt)
    with pytest.raises(KeyboardInterrupt):
        train("run")
    monkeypatch.setattr(planned_run, "fastest_precision", lambda _: "bfloat16")
    assert train("run").result.recipe.train.precision == "float32"


def test_divergence_stops_and_leaves_the_last_good_checkpoint(train, monkeypatch):
    before_step(monkeypatch, 3, lambda learner: learner.network.head.bias.data.fill_(torch.nan))
    with pytest.raises(InputError, match="diverged by step 3"):
        train("run")
    state = torch.load("run/checkpoint.pt", weights_only=True)
    assert state["progress"]["step"] == 2
    assert all(value.isfinite().all() for value in state["learner"]["network"].values())


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:-1],
        lambda content: content[: len(content) // 2] + bytes(range(200)) + content[len(content) // 2 + 200 :],
        lambda content: bytes(encode({"weights": torch.ones(1)})),
    ],
    ids=["empty", "half", "one byte short", "changed in the middle", "of something else"],
)
def test_a_damaged_checkpoint_is_explained_and_nothing_is_lost(train, monkeypatch, damage):
    settings = {"train.steps": 3, "train.validations": 0}
    before_step(monkeypatch, 3, interrupt)
    with pytest.raises(KeyboardInterrupt):
        train("run", **settings)
    checkpoint, lines = Path("run/checkpoint.pt"), logged("run")
    good = checkpoint.read_bytes()
    checkpoint.write_bytes(damage(good))
    with pytest.raises(InputError, match=r"checkpoint\.pt is damaged"):
        train("run", **settings)
    assert (checkpoint.read_bytes(), logged("run")) == (damage(good), lines)
    checkpoint.write_bytes(good)
    assert train("run", **settings).result.steps == 3


@pytest.mark.parametrize("keep", ["last", "best"])
def test_the_moving_average_is_validated_and_kept_and_does_not_steer_training(train, monkeypatch, keep):
    settings = {"schedule.warmup": 0, "schedule.hold": 1, "train.steps": 3, "train.keep": keep}
    validated = []

    def validate(predictor, *_):
        validated.append(predictor.network.head.weight.detach().clone())
        return len(validated) / 10

    monkeypatch.setattr(stages, "validation_dice", validate)
    train("plain", **settings)
    train("averaged", **settings, **{"train.ema": 0.5})
    first, second, third, *averages = validated
    torch.testing.assert_close(averages, [first, (first + 2 * second) / 3, (first + 2 * second + 4 * third) / 7])
    assert torch.equal(load_file("averaged/model.safetensors")["head.weight"], averages[-1])


def test_the_best_weights_are_kept_and_patience_ends_the_run(train, monkeypatch):
    constant_rate = {"schedule.warmup": 0, "schedule.hold": 1}
    two_steps = train("two", **constant_rate, **{"train.steps": 2})
    dice = iter([0.2, 0.6, 0.5, 0.6])
    monkeypatch.setattr(stages, "validation_dice", lambda *_: next(dice))
    result = train(
        "best", **constant_rate, **{"train.validations": 9, "train.keep": "best", "train.patience": 2}
    ).result
    assert (result.steps, result.weights_step) == (4, 2)
    assert result.weights_digest == two_steps.result.weights_digest


def test_a_low_epoch_loss_ends_the_run(train):
    assert train("never", **{"train.stop_below": 1e-3}).result.steps == 9
    stopped = train("soon", **{"train.stop_below": 100, "train.batch": 1}).result
    assert stopped.steps == stopped.cases.train


def test_gradient_accumulation_gives_the_loss_of_the_whole_batch(train):
    settings = {"augment.noise.p": 0, "train.precision": "float32", "train.steps": 3}
    train("whole", **settings)
    train("pieces", **settings, **{"train.pieces": 2})
    assert [line["loss"] for line in logged("pieces")] == pytest.approx(
        [line["loss"] for line in logged("whole")], rel=1e-3
    )


def test_validation_dice_is_what_scoring_the_val_part_gives(train, cohort):
    run = train("run", **{"train.steps": 20})
    (case,) = [line.split(",")[0] for line in Path("run/split.csv").read_text().splitlines() if line.endswith(",val")]
    paths = gliobench.predict(run.folder, data=cohort / case, out="val")
    scores = gliobench.score(paths[case], cohort / case / f"{case}_seg.nii.gz").cases[case]
    assert scores["dice_wt"] > 0
    assert logged("run")[-1]["val_dice"] == pytest.approx(
        sum(scores[f"dice_{region}"] for region in ("wt", "tc", "et")) / 3
    )


def test_tensorboard_gets_what_the_log_does(cohort):
    run = gliobench.run("scenet", "custom", data=cohort, recipe="toy", settings=SETTINGS, tensorboard=True)
    events = EventAccumulator(str(run.folder / "tensorboard")).Reload()
    assert [(event.step, event.value) for event in events.Scalars("loss")] == [
        (line["step"], pytest.approx(line["loss"])) for line in logged(run.folder)
    ]
    assert len(events.Scalars("val_dice")) == 3
