"""Training time per sample, loading included, by each default recipe. The peer is MONAI's loop on the plain network.

A CPU takes patches of 64³: at 128³ the peer would need eight times the memory for its maps, more than 24 GiB.
"""

import time
from itertools import chain, repeat

import pytest
import torch
from monai.data import ThreadDataLoader
from monai.losses import DiceLoss
from torch.nn import functional as F
from torch.utils.data import RandomSampler

from gliobench.inference.cost import count_cost
from gliobench.pipeline.experiment import Experiment
from gliobench.runtime.allocator import reusing_memory
from gliobench.runtime.device import Hardware
from gliobench.training.augmentation import to_batch
from gliobench.training.learner import Learner
from gliobench.training.optimizers import build_optimizer
from gliobench.training.sampling import Sampler
from tests.benchmarks import peers
from tests.plain import plainly

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("model", ["scenet", "deepglioseg", "dynunet"])]


def regions(labels):
    return torch.cat((labels > 0, (labels > 0) & (labels != 2), labels > 2), dim=1).float()


def weighted_dice(logits, labels):
    targets = F.one_hot(labels[:, 0].long().clamp(max=3), 4).movedim(-1, 1)
    probabilities, weights = logits.softmax(1), logits.new_tensor([0.1, 2, 1, 2])
    overlap, size = (maps.sum((0, 2, 3, 4)) @ weights for maps in (probabilities * targets, probabilities + targets))
    return 1 - (2 * overlap + 1e-5) / (size + 1e-5)


def dice(logits, labels, **options):
    return DiceLoss(sigmoid=True, smooth_nr=1, smooth_dr=1, **options)(logits, regions(labels))


LOSSES = {
    "scenet": lambda logits, labels: dice(logits, labels, squared_pred=True),
    "deepglioseg": weighted_dice,
    "dynunet": lambda logits, labels: (
        dice(logits, labels) + F.binary_cross_entropy_with_logits(logits, regions(labels))
    ),
}
# The augmentations that `peers.monai_patches` does, with DeepGlioSeg's rotation.
AUGMENT = {"flip.p": 0.5, "intensity.p": 1, "intensity.scale": 0.1, "noise.p": 0, "drop_modality.p": 0}


@pytest.fixture
def experiment(model, device, narrowing):
    settings = {"data.patch": 128 if device.type == "cuda" else 64, "data.field": "brain", "data.tumour_share": 0}
    settings |= {"augment.warp.p": int(model == "deepglioseg"), "augment.warp.axis_p": 1}
    settings |= {f"augment.{key}": value for key, value in AUGMENT.items()}
    return lambda changes: Experiment.of(model, "custom", None, settings | narrowing | changes, seed=0)


def group_of(model, recipe):
    return f"Training {model}, a sample of {recipe.data.patch[0]}³ in a batch of {recipe.train.batch}"


@pytest.fixture
def train(race, model, device):
    steps = 10 if device.type == "cuda" else 1

    def train(contender, recipe, step, note=None):
        torch.backends.cudnn.benchmark = True
        for _ in range(max(2, steps // 2)):
            step().item()
        group = group_of(model, recipe)
        losses = race(
            group,
            contender,
            lambda: [step() for _ in range(steps)],
            steps * recipe.train.batch,
            rounds=5 if device.type == "cuda" else 2,
            note=note,
            on_device=True,
        )
        assert 0 < losses[-1] < 3

    return train


@pytest.mark.parametrize("mixed", [False, True])
def test_monai(train, experiment, model, mixed, scans, hardware):
    if hardware.device.type == "cuda" and hardware.precision != "float32" and not mixed:
        pytest.skip("float32 is no peer on a GPU")
    if mixed and hardware.precision == "float32":
        pytest.skip("this hardware has no 16-bit arithmetic")
    chosen = experiment({})
    recipe, network = chosen.method.recipe, plainly(chosen.network()).to(hardware.device)
    optimizer, autocast = (
        build_optimizer(network, recipe.optimizer),
        hardware if mixed else Hardware(hardware.device, "float32"),
    )
    scaler = torch.amp.GradScaler(enabled=autocast.precision == "float16")
    degrees = recipe.augment.warp.degrees * recipe.augment.warp.p
    patches = peers.monai_patches(scans, recipe.data.patch, degrees, hardware.device)
    order = RandomSampler(patches, num_samples=25 * recipe.train.batch)
    batches = chain.from_iterable(repeat(ThreadDataLoader(patches, batch_size=recipe.train.batch, sampler=order)))

    def step():
        batch = next(batches)
        with autocast.autocast():
            logits = network(batch["image"])
        loss = LOSSES[model](logits.float(), batch["label"])
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        return loss.detach()

    with peers.without_metadata():
        train(f"MONAI, {'autocast' if mixed else 'float32'}", recipe, step)


@pytest.mark.parametrize("option", ["", "recompute", "compile"])
def test_gliobench(train, experiment, model, option, prepared, hardware):
    if option == "compile" and (hardware.device.type, model) not in [("cuda", "scenet"), ("cuda", "deepglioseg")]:
        pytest.skip("compiling takes minutes, and is for the papers' networks on a GPU")
    chosen = experiment({f"train.{option}": True} if option else {})
    recipe = chosen.method.recipe
    learner = Learner(chosen.network(), recipe, hardware)
    batches = Sampler(list(prepared.cases.values()), prepared.scheme, recipe, 0, hardware).batches(range(100))
    moments = []

    def step():
        asked = time.perf_counter()
        samples = next(batches)
        moments.append((asked, time.perf_counter() - asked))
        return learner.step(samples, recipe.optimizer.lr)

    def waiting(_):
        timed = moments[len(moments) // 2 :]
        return f"{sum(waited for _, waited in timed) / (time.perf_counter() - timed[0][0]):.1%} waiting for data"

    with reusing_memory():  # as `Trainer` does
        train(f"gliobench, train.{option}" if option else "gliobench", recipe, step, waiting)


def test_floor(floor, experiment, model):
    chosen = experiment({})
    recipe = chosen.method.recipe
    forward = count_cost(chosen.method.model, recipe, sides=recipe.data.patch).macs
    floor(group_of(model, recipe), 3 * forward)  # backward is twice forward


def test_both_sides_have_the_same_loss(experiment, model, prepared, device):
    chosen, exact = experiment({"data.patch": 64}), Hardware(device, "float32")
    recipe, network = chosen.method.recipe, chosen.network().eval()
    samples = Sampler(list(prepared.cases.values()), prepared.scheme, recipe, 0, exact).batch(0)
    scans, tissues = to_batch(samples, recipe.data.patch, exact)
    with torch.no_grad():
        theirs = LOSSES[model](plainly(network).to(device)(scans.contiguous()), tissues[:, None])
    assert Learner(network, recipe, exact).step(samples, 0).item() == pytest.approx(theirs.item(), abs=1e-3)
