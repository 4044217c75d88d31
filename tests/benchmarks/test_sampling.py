"""A 128³ patch from the cache, cropped, flipped, scaled in intensity and perhaps rotated, on one core."""

import pytest
import torch

from gliobench.config.recipe import Recipe
from gliobench.runtime.allocator import reusing_memory
from gliobench.runtime.device import Hardware
from gliobench.training.augmentation import to_batch
from gliobench.training.sampling import Sampler
from tests.benchmarks import peers

PATCH = (128, 128, 128)
PATCHES = 20
CPU = Hardware(torch.device("cpu"), "float32")

pytestmark = pytest.mark.parametrize("degrees", [0, 15])


@pytest.fixture
def draw(race, degrees, one_core):
    def draw(contender, patch):
        def work():
            for index in range(PATCHES):
                drawn = patch(index)
            return drawn

        return race(f"A patch{', rotated' if degrees else ''}, on one core", contender, work, PATCHES)

    return draw


def check(scans, labels):
    assert (scans.shape[-4:], labels.shape[-3:]) == ((4, *PATCH), PATCH)
    assert 0.6 < scans.std() < 1.1
    assert labels.max() > 0


def sampler(cohort, degrees, hardware=CPU):
    augment = {
        "warp": {"p": 1, "degrees": degrees},
        "flip": {"p": 0.5},
        "intensity": {"p": 1, "scale": 0.1, "shift": 0.1},
    }
    recipe = Recipe(augment=augment, train={"steps": 1})
    return Sampler(list(cohort.cases.values()), cohort.scheme, recipe, 0, hardware)


@pytest.fixture(scope="module")
def nnunet_cache(scans, tmp_path_factory):
    peers.nnunet_preparing(scans, folder := tmp_path_factory.mktemp("nnunet"))()
    return folder


def by_monai(draw, scans, degrees, contender):
    patches = peers.monai_patches(scans, PATCH, degrees)
    with peers.without_metadata():
        patch = draw(contender, lambda index: patches[index % len(patches)])
    check(patch["image"], patch["label"])


def test_monai(draw, scans, degrees):
    by_monai(draw, scans, degrees, "MONAI, cached in memory")


def test_nnunet(draw, nnunet_cache, degrees):
    loader = peers.nnunet_patches(nnunet_cache, PATCH, degrees)
    batch = draw("nnU-Net", lambda _: next(loader))
    check(batch["data"], batch["target"])


def test_monai_with_our_allocator(draw, scans, degrees):
    """It does not do this by itself, but a user could."""
    with reusing_memory():
        by_monai(draw, scans, degrees, "MONAI, also reusing memory")


def test_gliobench(draw, prepared, degrees):
    source = sampler(prepared, degrees)
    with reusing_memory():  # as training does
        check(*draw("gliobench", lambda index: to_batch(source.batch(index), PATCH, CPU)))


def test_floor(draw):
    patch = torch.zeros(4, *PATCH)
    assert draw("floor: writing it once", lambda _: patch.fill_(1)).all()


@pytest.mark.gpu
def test_the_hosts_share(draw, prepared, degrees, hardware):
    with reusing_memory():
        sample = draw("gliobench, the host's share beside a GPU", sampler(prepared, degrees, hardware).sample)
    assert (sample.warp is not None) == bool(degrees)
