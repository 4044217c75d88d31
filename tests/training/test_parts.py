import math

import pytest
import torch
from monai.losses import DiceLoss
from torch import nn
from torch.nn import functional as F

from gliobench.config.labels import ADULT, PAEDIATRIC
from gliobench.config.recipe import Loss, Optimizer, Schedule
from gliobench.models.heads import HEADS
from gliobench.models.registry import find_model
from gliobench.training.losses import output_weights, segmentation_loss, supervised_loss
from gliobench.training.optimizers import build_optimizer, learning_rate_factor


def test_dice_loss_by_hand():
    # Every probability is 0.5 on four voxels, of which 3, 2 and 1 are in the three regions.
    tissues = torch.arange(4, dtype=torch.uint8).view(1, 1, 1, 4)
    loss = segmentation_loss(
        torch.zeros(1, 3, 1, 1, 4), tissues, HEADS["regions"](ADULT), Loss(squared=True, cross_entropy=2)
    )
    assert loss == pytest.approx(1 - (4 / 5 + 3 / 4 + 2 / 3) / 3 + 2 * math.log(2))


@pytest.mark.parametrize("squared", [False, True])
def test_the_loss_agrees_with_monai(squared):
    torch.manual_seed(0)
    logits, tissues = torch.randn(2, 4, 5, 6, 7), torch.randint(4, (2, 5, 6, 7))
    dice = DiceLoss(softmax=True, to_onehot_y=True, squared_pred=squared, smooth_nr=1, smooth_dr=1)
    torch.testing.assert_close(
        segmentation_loss(logits, tissues.byte(), HEADS["labels"](ADULT), Loss(squared=squared, cross_entropy=1)),
        dice(logits, tissues[:, None]) + F.cross_entropy(logits, tissues),
    )


def test_deepgliosegs_generalised_dice_by_hand():
    settings = find_model("deepglioseg").with_recipe("paper").recipe.loss
    # Two samples of four voxels: four background, two oedema, one each of necrosis and enhancing; p = 1/4 throughout.
    tissues = torch.tensor([[0, 0, 0, 0], [2, 2, 1, 3]], dtype=torch.uint8).view(2, 1, 1, 4)

    def loss(**changes):
        return segmentation_loss(
            torch.zeros(2, 4, 1, 1, 4), tissues, HEADS["labels"](ADULT), settings.model_copy(update=changes)
        )

    weighted_truth = 0.1 * 4 + 2 * 1 + 1 * 2 + 2 * 1
    assert loss() == pytest.approx(1 - 2 * weighted_truth / 4 / (5.1 * 2 + weighted_truth), abs=1e-5)
    assert loss(weights=()) == pytest.approx(1 - 2 * 2 / (8 + 8), abs=1e-5)
    # Background, WT, TC and ET have 4, 4, 2 and 1 voxels, and p = 1/4, 3/4, 1/2 and 1/4.
    overlap, size = 0.1 * 1 + 3 + 2 * 1 + 2 * 0.25, 0.1 * 6 + 10 + 2 * 6 + 2 * 3
    assert loss(nested=True, weights=(0.1, 1, 2, 2)) == pytest.approx(1 - 2 * overlap / size, abs=1e-5)


def test_transbts_sums_batch_dice_over_the_tumour_labels():
    torch.manual_seed(0)
    logits, tissues = torch.randn(2, 4, 5, 6, 7), torch.randint(4, (2, 5, 6, 7))
    theirs = DiceLoss(include_background=False, softmax=True, to_onehot_y=True, batch=True, reduction="sum")
    settings = find_model("transbts").with_recipe("paper").recipe.loss
    torch.testing.assert_close(
        segmentation_loss(logits, tissues.byte(), HEADS["labels"](ADULT), settings), theirs(logits, tissues[:, None])
    )


@pytest.mark.parametrize(
    ("setting", "outputs", "weights"),
    [
        (False, 3, [1, 0, 0]),
        (True, 3, [4 / 7, 2 / 7, 1 / 7]),
        ([8, 4, 2, 1, 0], 5, [8 / 15, 4 / 15, 2 / 15, 1 / 15, 0]),
        ([8, 4, 2, 1, 0], 1, [1]),
        ([3, 1], 3, [0.75, 0.25, 0]),
    ],
)
def test_the_weights_of_deep_supervision(setting, outputs, weights):
    assert output_weights(Loss(deep_supervision=setting), outputs) == pytest.approx(weights)


@pytest.mark.parametrize("head", [kind(anatomy) for kind in HEADS.values() for anatomy in (ADULT, PAEDIATRIC)])
def test_a_coarse_output_is_held_to_the_nearest_labels(head):
    torch.manual_seed(0)
    tissues = torch.tensor(head.anatomy.tissues, dtype=torch.uint8)[
        torch.randint(len(head.anatomy.tissues), (2, 4, 6, 8))
    ]
    fine, coarse = (torch.randn(2, len(head.channels), *sides) for sides in [(4, 6, 8), (2, 3, 4)])
    settings = Loss(cross_entropy=1, deep_supervision=True)
    expected = 2 / 3 * segmentation_loss(fine, tissues, head, settings)
    expected += 1 / 3 * segmentation_loss(coarse, tissues[:, 1::2, 1::2, 1::2], head, settings)
    for output in ([fine, coarse], {"logits": (fine, coarse), "other": None}):
        torch.testing.assert_close(supervised_loss(output, tissues, head, settings), expected)


def test_sgd_has_nesterov_momentum_also_after_an_overflow_in_its_first_step():
    layer = nn.Linear(1, 1, bias=False)
    nn.init.ones_(layer.weight)
    optimizer = build_optimizer(layer, Optimizer(name="sgd", lr=0.1, momentum=0.5))
    scaler = torch.amp.GradScaler("cpu")
    for gradient in (math.inf, 2, 4):
        scaler.scale(gradient * layer.weight.sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    assert layer.weight.item() == pytest.approx(1 - 0.1 * (2 + 0.5 * 2) - 0.1 * (4 + 0.5 * 5))


@pytest.mark.parametrize(("name", "expected"), [("adamw", 1 - 0.1 * 0.5), ("adam", 1 - 0.1)])
def test_weight_decay_is_decoupled_or_a_penalty(name, expected):
    layer = nn.Linear(1, 1, bias=False)
    nn.init.ones_(layer.weight).grad = torch.zeros(1, 1)
    build_optimizer(layer, Optimizer(name=name, lr=0.1, weight_decay=0.5)).step()
    assert layer.weight.item() == pytest.approx(expected)


def test_the_learning_rate_schedule_by_hand():
    rates = [learning_rate_factor(Schedule(warmup=0.25, hold=0.5), step, 8) for step in range(8)]
    assert rates == pytest.approx([0.5, 1, 1, 1, 1, 0.853553, 0.5, 0.146447], abs=1e-6)
    assert learning_rate_factor(Schedule(hold=1), 7, 8) == 1
    assert learning_rate_factor(Schedule(decay="polynomial"), 6, 8) == pytest.approx(0.25**0.9)
    stairs = [learning_rate_factor(Schedule(stairs=2), step, 6) for step in range(6)]
    assert stairs == pytest.approx([1, 1, 1, 0.5, 0.5, 0.5])


def test_ranger_is_radam_with_lookahead_and_centred_gradients():
    torch.manual_seed(0)
    layer = nn.Linear(5, 3, bias=False).double()
    optimizer = build_optimizer(layer, Optimizer(name="ranger", lr=0.1))
    fast = slow = layer.weight.detach().clone()
    mean = square = 0
    for t in range(1, 20):
        layer.weight.grad = torch.randn_like(fast)
        gradient = layer.weight.grad - layer.weight.grad.mean(1, keepdim=True)
        optimizer.step()

        mean, square = 0.95 * mean + 0.05 * gradient, 0.999 * square + 0.001 * gradient**2
        rho = 1999 - 2 * t * 0.999**t / (1 - 0.999**t)
        update = mean / (1 - 0.95**t)
        if rho > 5:
            rectifier = (1 - 0.999**t) * (rho - 4) * (rho - 2) * 1999 / (1995 * 1997 * rho)
            update = update * math.sqrt(rectifier) / (square.sqrt() + 1e-5)
        fast = fast - 0.1 * update
        if t % 6 == 0:
            fast = slow = (slow + fast) / 2
        torch.testing.assert_close(layer.weight.detach(), fast)
