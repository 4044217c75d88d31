"""Our nnU-Net against the one from PyPI: networks, loss, optimiser, augmentations and inference."""

from pathlib import Path

import numpy as np
import pytest
import torch

import gliobench
from gliobench.data.boxes import Window
from gliobench.inference.normalisation import normalise
from gliobench.models.building import build
from gliobench.models.registry import find_model
from gliobench.models.weights import load_weights
from gliobench.runtime.device import Hardware
from gliobench.training import appearance
from gliobench.training.augmentation import to_batch
from gliobench.training.learner import Learner
from gliobench.training.optimizers import learning_rate_factor
from gliobench.training.sampling import Sampler
from tests import nnunet_peer as peer
from tests.support import REAL, load, needs_real_data

pytestmark = [peer.needs_nnunet, pytest.mark.filterwarnings("ignore::DeprecationWarning")]

CPU = Hardware(torch.device("cpu"), "float32")
MODELS = ["nnunet", "nnunet-resenc"]
SIDES = (20, 26, 32)


def recipe_of(model="nnunet", **settings):
    return find_model(model).with_recipe("nnunet", settings).recipe


def sampler(toy, recipe):
    return Sampler(list(toy.cases.values()), toy.scheme, recipe, 0, CPU)


def their_augmentation(trainer):
    rotation, as_2d, _, axes = trainer.configure_rotation_dummyDA_mirroring_and_inital_patch_size()
    patch, scales = trainer.configuration_manager.patch_size, trainer._get_deep_supervision_scales()
    regions = trainer.label_manager.foreground_regions
    return trainer.get_training_transforms(patch, rotation, scales, axes, as_2d, [True] * 4, regions=regions).transforms


def their_targets(trainer, tissues):
    *_, to_regions, downsample = their_augmentation(trainer)
    labels = torch.from_numpy(peer.LABEL_OF_TISSUE[tissues.numpy()])
    by_sample = [downsample(**to_regions(segmentation=sample[None]))["segmentation"] for sample in labels]
    return [torch.stack(scale) for scale in zip(*by_sample, strict=True)]


def relative_error(ours, theirs):
    ours, theirs = (torch.cat([tensor.detach().flatten() for tensor in tensors]) for tensors in (ours, theirs))
    return float((ours - theirs).norm() / theirs.norm())


@pytest.mark.parametrize("model", MODELS)
def test_the_full_size_networks_have_the_same_parameters_and_start_alike(model, monkeypatch):
    torch.manual_seed(0)
    ours, theirs = build(find_model(model), recipe_of(model)), peer.trainer(peer.plans(model), monkeypatch).network
    for own, other in peer.paired_parameters(ours, theirs):
        if own.ndim == 1:
            assert torch.equal(own, other)
        else:
            assert own.std().item() == pytest.approx(other.std().item(), rel=5 / own.numel() ** 0.5)


@pytest.mark.parametrize("model", MODELS)
def test_the_same_logits_loss_gradients_and_steps(model, toy, monkeypatch):
    """In float64, where rounding cannot tip a leaky ReLU. Both sides compute the loss in float32."""
    torch.manual_seed(0)
    patch = (64, 32, 32)
    recipe = recipe_of(model, **{"model.width": 2, "data.patch": patch})
    network, trainer = (
        build(find_model(model), recipe).double(),
        peer.trainer(peer.plans(model, 2, 6, patch), monkeypatch),
    )
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)  # or a residual block's branch would count for nothing
    peer.give_weights(network, trainer.network.double())
    network.register_forward_pre_hook(lambda _, inputs: inputs[0].double())
    learner, pairs = Learner(network, recipe, CPU), peer.paired_parameters(network, trainer.network)
    gradients = []
    learner.optimizer.register_step_pre_hook(lambda *_: gradients.append([own.grad.clone() for own, _ in pairs]))

    for step in (0, 125_000, 249_999):
        samples, before = sampler(toy, recipe).batch(step), [other.detach().clone() for _, other in pairs]
        scans, tissues = to_batch(samples, patch, CPU)
        assert relative_error(network(scans), trainer.network(scans.double())) < 1e-5
        trainer.lr_scheduler.step(step // trainer.num_iterations_per_epoch)
        their_loss = trainer.train_step({"data": scans.double(), "target": their_targets(trainer, tissues)})["loss"]
        loss = learner.step(
            samples, recipe.optimizer.lr * learning_rate_factor(recipe.schedule, step, recipe.train.steps)
        )
        assert loss.item() - 1 == pytest.approx(their_loss, abs=1e-5)  # theirs is -Dice, and ours 1 - Dice
        theirs = [torch.zeros_like(other) if other.grad is None else other.grad for _, other in pairs]
        assert relative_error(gradients[-1], theirs) < 1e-4
        updates = [
            [weight - old for weight, old in zip(side, before, strict=True)] for side in zip(*pairs, strict=True)
        ]
        used = [index for index, (_, other) in enumerate(pairs) if other.grad is not None]
        assert len(used) == len(pairs) - 2  # the coarsest head counts for nothing
        assert relative_error(*([side[index] for index in used] for side in updates)) < 1e-4
        peer.give_weights(network, trainer.network)


@pytest.fixture
def theirs(monkeypatch):
    """Their trainer, and its augmentations in order, for patches of `SIDES`."""
    trainer = peer.trainer(peer.plans(width=1, levels=3, patch=SIDES), monkeypatch)
    names = ["spatial", "noise", "blur", "brightness", "contrast", "low_resolution", "inverted_gamma", "gamma"]
    return dict(zip(names, their_augmentation(trainer), strict=False)) | {"trainer": trainer}


def test_the_recipe_has_their_settings(theirs):
    recipe, trainer, spatial = recipe_of(), theirs["trainer"], theirs["spatial"]
    augment, (group,) = recipe.augment, trainer.optimizer.param_groups
    assert recipe.train.steps == trainer.num_epochs * trainer.num_iterations_per_epoch
    assert (recipe.optimizer.weight_decay, recipe.optimizer.momentum) == (group["weight_decay"], group["momentum"])
    assert recipe.data.tumour_share == 1 - round(2 * (1 - trainer.oversample_foreground_percent)) / 2
    assert (augment.warp.p, np.radians(augment.warp.degrees)) == pytest.approx(
        (spatial.p_rotation, spatial.rotation[1])
    )
    assert (augment.zoom.p, augment.zoom.field_of_view) == (spatial.p_scaling, spatial.scaling)
    ours = {
        "noise": (augment.noise.p, 1, (0, augment.noise.sigma)),
        "blur": (augment.blur.p, augment.blur.modality_p, augment.blur.sigma),
        "brightness": (augment.intensity.p, 1, (1 - augment.intensity.scale, 1 + augment.intensity.scale)),
        "contrast": (augment.contrast.p, 1, augment.contrast.factor),
        "low_resolution": (augment.low_resolution.p, augment.low_resolution.modality_p, augment.low_resolution.scale),
        "inverted_gamma": (augment.gamma.inverted_p, 1, augment.gamma.exponent),
        "gamma": (augment.gamma.p, 1, augment.gamma.exponent),
    }
    ranges = ["noise_variance", "blur_sigma", "multiplier_range", "contrast_range", "scale", "gamma", "gamma"]
    for (name, settings), attribute in zip(ours.items(), ranges, strict=True):
        transform = theirs[name].transform
        drawn = getattr(transform, attribute)
        bounds = getattr(drawn, "contrast_range", drawn)
        assert settings == (theirs[name].apply_probability, transform.p_per_channel, bounds), name


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", ["blur", "contrast", "low_resolution", "inverted_gamma", "gamma"])
def test_each_change_of_appearance_for_their_parameters(theirs, toy, name, seed):
    torch.manual_seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    scans = to_batch(sampler(toy, recipe_of(**{"data.patch": SIDES})).batch(seed), SIDES, CPU)[0][0]
    transform = theirs[name].transform
    transform.p_per_channel = 1
    drawn = transform.get_parameters(image=scans)
    expected = transform.apply({"image": scans.contiguous()}, **drawn)["image"]
    assert not torch.allclose(scans, expected, atol=0.01)
    if name == "blur":
        changes = [appearance.blur(modality, sigmas, SIDES) for modality, sigmas in enumerate(drawn["sigmas"])]
    elif name == "low_resolution":
        scales = drawn["scales"][:, 0].tolist()
        changes = [appearance.low_resolution(modality, scale, SIDES) for modality, scale in enumerate(scales)]
    elif name == "contrast":
        changes = [appearance.contrast(drawn["multipliers"].tolist())]
    else:
        changes = [appearance.gamma(drawn["gamma"].tolist(), inverted=name == "inverted_gamma")]
    for change in changes:
        change.apply(scans.movedim(0, -1), CPU)
    torch.testing.assert_close(scans, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("index", range(3))
def test_rotation_zoom_and_brightness_for_our_parameters(theirs, toy, index, monkeypatch):
    on = {f"augment.{name}.p": 1 for name in ("warp", "zoom", "intensity")}
    recipe = find_model("nnunet").with_recipe("toy", on | {"data.patch": SIDES, "augment.warp.degrees": 30}).recipe
    recipe = recipe.replace(augment=recipe.augment.replace(intensity=recipe_of().augment.intensity.replace(p=1)))
    sample = sampler(toy, recipe.replace(data=recipe.data.replace(tumour_share=1))).sample(index)
    matrix = sample.warp.numpy()[::-1, ::-1] * np.array(sample.tissues.shape)[:, None] / SIDES
    monkeypatch.setattr("batchgeneratorsv2.transforms.spatial.spatial.create_affine_matrix_3d", lambda *_: matrix)
    theirs["spatial"].p_rotation = 1
    window = {
        "image": normalise(sample.scans, sample.scaling)[0].contiguous(),
        "segmentation": sample.tissues[None].short(),
    }
    brightness = {"apply_to_channel": range(4), "multipliers": sample.intensity[0]}
    expected = theirs["brightness"].transform.apply(theirs["spatial"](**window), **brightness)
    scans, tissues = to_batch([sample], SIDES, CPU)
    torch.testing.assert_close(scans[0], expected["image"], atol=1e-3, rtol=0)
    # They interpolate each label's mask, and we take the nearest voxel, which differs only along boundaries.
    assert (tissues != expected["segmentation"]).sum() < 0.15 * tissues.count_nonzero()


@needs_real_data
def test_the_same_normalisation_where_a_scan_is_zero_inside_the_brain():
    from nnunetv2.preprocessing.normalization.default_normalization_schemes import ZScoreNormalization

    (case,) = gliobench.prepare("custom", data=REAL / "scans/brats2018/Brats18_2013_3_1").cases.values()
    raw, kind = case.scans(Window.spanning(case.summary.brain, 1)), recipe_of().data.normalise
    assert raw.any(-1).sum() - raw.all(-1).sum() > 10_000
    ours = normalise(torch.from_numpy(raw), torch.tensor(case.summary.scalings[kind]), kind=kind)[0]
    mask = np.where(raw.any(-1), 0, -1)
    theirs = [ZScoreNormalization(True, {}).run(scan.astype(np.float32), mask) for scan in np.moveaxis(raw, -1, 0)]
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.slow
@needs_real_data
@pytest.mark.parametrize(("model", "flips"), [("nnunet", True), ("nnunet-resenc", False)])
def test_the_same_label_map_from_a_real_case(model, flips, monkeypatch):
    """From the four files to the label map's, with a narrow network that has begun to learn."""
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

    case, patch, size = (
        REAL / "scans/brats2018/Brats18_TCIA02_370_1",
        (96, 96, 96),
        {"model.width": 4, "model.levels": 3},
    )
    brief = {"data.stride": 1, "train.steps": 150, "train.validations": 0, "optimizer.lr": 0.02, "infer.tiled": False}
    weights = (
        gliobench.run(model, "custom", data=case.parent, recipe="quick", settings=size | brief).folder
        / "model.safetensors"
    )
    settings = size | {"data.patch": patch, "infer.flips": flips, "train.precision": "float32"}
    ours = gliobench.predict(weights, model=model, recipe="nnunet", settings=settings, data=case, out="ours")[case.name]

    network = build(find_model(model), recipe_of(model, **size))
    load_weights(network, weights)
    peer.export(network, trainer := peer.trainer(peer.plans(model, 4, 3, patch), monkeypatch))
    peer.link_scans(case, Path("scans"))
    predictor = nnUNetPredictor(use_mirroring=flips, device=torch.device("cpu"), allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(trainer.output_folder_base, ["all"])
    Path("theirs").mkdir()
    predictor.predict_from_files_sequential("scans", "theirs")

    brain = load(case / f"{case.name}_t1.nii.gz") != 0  # we mark no tumour outside it
    own, other = load(ours)[brain], load(f"theirs/{case.name}.nii.gz")[brain]
    print(f"{np.count_nonzero(own != other)} voxels differ, of {np.count_nonzero(other)} in the tumour")
    assert np.count_nonzero(other) > 10_000
    assert np.count_nonzero(own != other) <= 20
