from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage

from gliobench.config.recipe import Recipe
from gliobench.data.boxes import Window
from gliobench.inference.normalisation import normalise
from gliobench.runtime.device import Hardware
from gliobench.training import appearance
from gliobench.training.augmentation import to_batch, warp_by_grid, warp_on_cpu
from gliobench.training.sampling import Sampler

CPU = Hardware(torch.device("cpu"), "float32")


def sampler(toy, cases=None, seed=0, augment=None, **data):
    recipe = Recipe(train={"steps": 1}, data={"patch": (24, 32, 28), **data}, augment=augment or {})
    return Sampler([toy.cases[case] for case in cases or ["Toy_000"]], toy.scheme, recipe, seed, CPU)


def patch(source, sample):
    scans, tissues = to_batch([sample], source.recipe.data.patch, CPU)
    return scans[0], tissues[0]


def test_a_sample_depends_on_its_number_and_the_seed_alone(toy):
    first, again, other = (sampler(toy, list(toy.cases), seed) for seed in (0, 0, 1))
    again.sample(3)
    assert torch.equal(first.sample(40).scans, again.sample(40).scans)
    assert not torch.equal(first.sample(40).scans, other.sample(40).scans)


def test_an_epoch_visits_every_case_once(toy):
    source = sampler(toy, list(toy.cases))
    epochs = [[source.sample(30 * epoch + index).scaling.sum().item() for index in range(30)] for epoch in range(2)]
    assert len(set(epochs[0])) == 30
    assert sorted(epochs[0]) == sorted(epochs[1])
    assert epochs[0] != epochs[1]


def test_a_patch_larger_than_the_brain_holds_all_of_it(toy):
    case, source = toy.cases["Toy_000"], sampler(toy, patch=64, tumour_share=0.5)
    brain = np.count_nonzero(case.scans(Window((0, 0, 0), case.summary.shape)))
    assert all(source.sample(index).scans.count_nonzero() == brain for index in range(10))


def test_patches_from_the_whole_volume_reach_beyond_the_brain(toy):
    in_box, anywhere = (
        sum(int(sampler(toy, patch=8, field=field).sample(index).scans.count_nonzero()) for index in range(200))
        for field in ("brain", "volume")
    )
    assert anywhere < 0.8 * in_box


def test_oversampling_finds_the_tumour(toy):
    always, seldom = (
        sum(bool(sampler(toy, patch=8, tumour_share=share).sample(index).tissues.any()) for index in range(40))
        for share in (1, 0)
    )
    assert always == 40
    assert seldom < 30


@pytest.mark.parametrize("stride", [1, 2])
def test_labels_follow_the_scans_through_every_spatial_change(toy, stride):
    spatial = {"warp": {"p": 0.7, "degrees": 30, "zoom": 0.2}, "flip": {"p": 0.5}}
    source = sampler(toy, augment=spatial, stride=stride, tumour_share=1)
    for index in range(12):
        scans, tissues = patch(source, source.sample(index))

        def brightness(shift, axis, scans=scans, tissues=tissues):
            return scans[1][tissues.roll(shift, axis) == 3].mean()

        assert all(brightness(0, 0) > brightness(shift, axis) for shift in (-1, 1) for axis in range(3))


def test_a_warp_is_scipys_rotation_and_zoom(toy):
    source = sampler(toy, augment={"warp": {"p": 1, "degrees": 30, "zoom": 0.2}})
    for index in range(4):
        sample = source.sample(index)
        window, sides = np.array(sample.tissues.shape), np.array(source.recipe.data.patch)
        matrix = sample.warp.numpy()[::-1, ::-1] * window[:, None] / sides
        np.testing.assert_allclose(matrix @ matrix.T, np.linalg.det(matrix) ** (2 / 3) * np.eye(3), atol=1e-5)
        offset = (window - 1) / 2 - matrix @ (sides - 1) / 2
        flair = normalise(sample.scans, sample.scaling)[0, 3].numpy()
        # NaN beyond the window, so that one that is too small fails.
        expected = ndimage.affine_transform(flair, matrix, offset, tuple(sides), order=1, cval=np.nan)
        np.testing.assert_allclose(patch(source, sample)[0][3], expected, atol=1e-3)


@pytest.mark.parametrize("augment", [{}, {"warp": {"p": 1, "degrees": 30, "zoom": 0.2}}])
def test_a_flip_mirrors_the_finished_patch(toy, augment):
    plain, flipping = (sampler(toy, augment=augment | {"flip": {"p": p}}) for p in (0, 0.5))
    for index in range(8):
        sample = flipping.sample(index)
        for flipped, unflipped in zip(patch(flipping, sample), patch(plain, plain.sample(index)), strict=True):
            torch.testing.assert_close(flipped, unflipped.flip(sample.flipped_axes))


def test_the_cpus_warp_is_grid_samples(toy):
    source = sampler(toy, augment={"warp": {"p": 1, "degrees": 180, "zoom": 0.5}}, tumour_share=1)
    for sample in map(source.sample, range(6)):
        scans = torch.empty(2, *source.recipe.data.patch, 4)
        fast, plain = (
            warp(normalise(sample.scans, sample.scaling), sample.tissues, sample.warp, out)
            for warp, out in zip((warp_on_cpu, warp_by_grid), scans, strict=True)
        )
        torch.testing.assert_close(*scans, atol=1e-4, rtol=0)
        assert (fast != plain).sum() <= 2 < plain.count_nonzero()  # a voxel halfway between two may go either way


def test_intensity_noise_and_dropping(toy):
    source = sampler(toy)
    sample = source.sample(0)
    plain, _ = patch(source, sample)
    changed, _ = patch(
        source, replace(sample, intensity=torch.tensor([[1, 2, 1, 1], [0, 0.5, 0, 0]]), dropped_modality=3)
    )
    torch.testing.assert_close(changed, torch.stack([plain[0], 2 * plain[1] + 0.5, plain[2], 0 * plain[3]]))
    noisy, _ = patch(source, replace(sample, noise_sigma=0.1))
    assert (noisy - plain).std() == pytest.approx(0.1, abs=0.003)


def test_each_augmentation_comes_as_often_as_the_recipe_says(toy):
    augment = {
        "flip": {"p": 0.8},
        "intensity": {"p": 0.6, "scale": 0.1, "shift": 0.2},
        "noise": {"p": 0.4, "sigma": 1},
        "drop_modality": {"p": 0.16},
    }
    source = sampler(toy, augment=augment, patch=2)
    samples = [source.sample(index) for index in range(600)]
    happened = [
        [
            len(sample.flipped_axes) / 3,
            sample.intensity is not None,
            sample.noise_sigma,
            sample.dropped_modality is not None,
        ]
        for sample in samples
    ]
    np.testing.assert_allclose(np.mean(happened, axis=0), [0.8, 0.6, 0.4, 0.16], atol=0.06)
    drawn = np.array([sample.intensity for sample in samples if sample.intensity is not None])
    np.testing.assert_allclose([drawn.min((0, 2)), drawn.max((0, 2))], [[0.9, -0.2], [1.1, 0.2]], atol=0.005)


NEWER = {
    "zoom": {"p": 0.5},
    "blur": {"p": 0.5},
    "contrast": {"p": 0.5},
    "low_resolution": {"p": 0.5},
    "gamma": {"p": 0.5},
}


@pytest.mark.parametrize("added", NEWER)
def test_adding_an_augmentation_shifts_no_other(toy, added):
    older = {"flip": {"p": 0.5}, "noise": {"p": 0.5, "sigma": 1}, "drop_modality": {"p": 0.5}}
    without, having = (sampler(toy, augment=older | NEWER | {added: {"p": p}}) for p in (0, 1))

    def draws(sample):
        operands = {operand.numpy().tobytes() for change in sample.changes for operand in change.operands}
        return {sample.flipped_axes, sample.noise_seed, sample.noise_sigma, sample.dropped_modality, *operands}

    pairs = [(without.sample(index), having.sample(index)) for index in range(12)]
    assert all(draws(before) <= draws(after) for before, after in pairs)
    assert sum(not torch.equal(patch(without, before)[0], patch(having, after)[0]) for before, after in pairs) > 8


@pytest.mark.parametrize("sigmas", [(0.5, 0.8, 1), (3, 0.1, 2)])
def test_blur_is_scipys(sigmas):
    scans = torch.randn(6, 9, 12, 4)
    expected, radii = scans.numpy().copy(), [int(3 * sigma + 0.25) for sigma in sigmas]
    expected[..., 2] = ndimage.gaussian_filter(expected[..., 2], sigmas, mode="mirror", radius=radii)
    appearance.blur(2, sigmas, (6, 9, 12)).apply(scans, CPU)
    np.testing.assert_allclose(scans, expected, atol=1e-5)


def test_contrast_and_gamma_by_hand():
    def changed(change):
        scans = torch.tensor([0.0, 1, 2, 5]).view(1, 2, 2, 1) * torch.tensor([1, 1, 1, 0])
        change.apply(scans, CPU)
        return scans.view(4, 4).T

    def standardised(*values):
        return 2 + (np.array(values) - np.mean(values)) / np.std(values) * 3.5**0.5

    stretched = [[1, 1.5, 2, 3.5], [0, 1, 2, 5], [0, 0.5, 2, 5], [0] * 4]
    np.testing.assert_allclose(changed(appearance.contrast([0.5, 1, 1.5, 2])), stretched)
    curved = [standardised(0, 1, 4, 25), [0, 1, 2, 5], standardised(0, 1, 8, 125), [0] * 4]
    np.testing.assert_allclose(changed(appearance.gamma([2, 1, 3, 2], inverted=False)), curved, atol=1e-5)
    inverted = changed(appearance.gamma([2] * 4, inverted=True))
    np.testing.assert_allclose(inverted[0], standardised(-25, -16, -9, 0), atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.int16, torch.float32])
@pytest.mark.parametrize("degrees", [0, 30])
def test_brain_only_clears_the_background_and_nothing_else(toy, degrees, dtype):
    augment = {"warp": {"p": 1, "degrees": degrees}, "noise": {"p": 1, "sigma": 1}}
    source = sampler(toy, augment=augment, patch=64)
    sample = source.sample(0)
    sample = replace(sample, scans=sample.scans.to(dtype))
    (scans, tissues), (masked, same_tissues) = (patch(source, replace(sample, brain_only=on)) for on in (False, True))
    _, brain = patch(source, replace(sample, tissues=sample.scans.any(-1).byte()))
    assert 0.05 < brain.float().mean() < 0.5
    assert torch.equal(masked, scans * brain)
    assert torch.equal(same_tissues, tissues)


def test_oversampling_by_region_meets_the_enhancing_tumour_more_often(toy):
    def centres(by_region):
        source = sampler(toy, patch=1, tumour_share=1, by_region=by_region)
        return np.array([source.sample(index).tissues.item() for index in range(300)])

    tissues = np.array(toy.scheme.tissues)[toy.cases["Toy_000"].tumour()]
    shares = [(tissues == 3).sum() / np.isin(tissues, region).sum() for region in [(1, 2, 3), (1, 3), (3,)]]
    assert (centres(False) == 3).mean() == pytest.approx(shares[0], abs=0.07)
    assert (centres(True) == 3).mean() == pytest.approx(np.mean(shares), abs=0.07)
    assert centres(True).all()
