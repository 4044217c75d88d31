"""Tests that run on every registered model, so a new model is covered as soon as it is registered."""

from pathlib import Path

import pytest
import torch

import gliobench
from gliobench.inference.cost import count_cost
from gliobench.inference.segmenter import Predictor
from gliobench.models.building import build, check_contract, head_of
from gliobench.models.outputs import logits_of
from gliobench.models.registry import MODELS, find_model, with_variants
from gliobench.models.weights import load_weights, save_weights
from gliobench.runtime.device import Hardware

CPU = torch.device("cpu")
# Parameters and GMACs for one 4x128x128x128 input. SCENet's ablations are in its own tests.
EXACT = {
    "scenet": (102_237_831, 1286.537),
    "scenet-plain": (56_394_963, 899.250),
    "scenet-scer": (88_227_747, 1278.399),
    "scenet-csam": (57_719_991, 900.895),
    "scenet-aspp": (69_080_019, 905.743),
    "scenet-scer-csam": (89_552_775, 1280.044),
    "scenet-scer-aspp": (100_912_803, 1284.891),
    "scenet-table4": (143_446_191, 1544.062),
    "deepglioseg": (6_323_108, 55.147),
    "deepglioseg-baseline": (6_323_108, 55.147),
    "deepglioseg-epc": (6_323_108, 55.147),
    "deepglioseg-dpc": (6_323_108, 55.147),
    "deepglioseg-cnn": (4_019_588, 36.163),
    "deepglioseg-epc-cnn": (5_557_588, 48.306),
    "deepglioseg-dpc-cnn": (4_785_108, 43.004),
    "deepglioseg-transformer": (6_202_276, 46.632),
    "deepglioseg-no-position": (4_881_316, 55.147),
    "deepglioseg-pooling": (5_847_268, 53.201),
    "deepglioseg-channel-tokens": (1_415_651_780, 113.091),
}
EXACT_PARAMETERS = {
    "unet3d": (19_076_387, 1959.4),
    "nnunet": (31_198_991, 482.7),
    "nnunet-resenc": (102_353_167, 722.9),
}
# Of MONAI's networks and of the authors' own code.
REFERENCE = {
    "attention-unet": (5_910_443, 100.8),
    "attention-unet-wide": (23_628_611, 395.7),
    "unetr": (102_468_147, 183.6),
    "transbts": (32_987_588, 325.4),
    "vt-unet": (20_757_084, 163.5),
    "vt-unet-s": (11_794_428, 99.8),
    "vt-unet-t": (5_386_908, 51.3),
    "segresnet": (4_702_227, 148.0),
    "segresnet-wide": (18_798_627, 584.6),
    "swin-unetr": (62_191_941, 771.6),
    "dynunet": (31_192_035, 482.7),
    "mednext": (5_551_043, 127.5),
    "mednext-b": (10_510_979, 165.7),
    "mednext-m": (17_533_635, 242.6),
    "mednext-l": (61_726_883, 492.4),
}
# Variants that only change a size are covered by their counts.
RUNNABLE = [
    name for name in with_variants(MODELS) if not name.startswith(("vt-unet-", "mednext-")) and "wide" not in name
]


def counted(name):
    model = find_model(name)
    cost = count_cost(model, model.with_recipe().recipe)
    return cost.params, cost.macs / 1e9


@pytest.mark.parametrize("name", EXACT)
def test_exact_counts(name):
    params, gmacs = counted(name)
    assert (params, round(gmacs, 3)) == EXACT[name]


@pytest.mark.parametrize("name", EXACT_PARAMETERS)
def test_exact_parameter_counts(name):
    params, gmacs = counted(name)
    assert (params, round(gmacs, 1)) == EXACT_PARAMETERS[name]


@pytest.mark.parametrize("name", REFERENCE)
def test_counts_are_within_one_percent_of_the_reference(name):
    assert counted(name) == pytest.approx(REFERENCE[name], rel=0.01)


def test_every_model_has_counts_to_meet():
    assert MODELS.keys() <= {*EXACT, *EXACT_PARAMETERS, *REFERENCE}


@pytest.mark.parametrize(
    ("name", "recipe"), [(name, recipe) for name in MODELS for recipe in MODELS[name].recipe_tables()]
)
def test_every_recipe_fits_its_model(name, recipe):
    model = MODELS[name]
    chosen = model.with_recipe(recipe).recipe
    check_contract(model, chosen)
    if recipe in ("common", "nnunet"):
        with torch.device("meta"):
            assert len(head_of(build(model, chosen)).channels) == 3


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in MODELS else pytest.mark.slow) for name in RUNNABLE]
)
def test_the_contract(name):
    torch.manual_seed(0)
    model = find_model(name)
    recipe = model.with_recipe("toy").recipe
    exact, mixed = Hardware(CPU, "float32"), Hardware(CPU, "bfloat16")
    network = exact.place(build(model, recipe))
    scans = torch.randn(2, 4, *recipe.data.patch).contiguous(memory_format=torch.channels_last_3d)

    scales = logits_of(network(scans))
    assert scales[0].shape == (2, len(head_of(network).channels), *recipe.data.patch)
    sum((logits * torch.randn_like(logits)).mean() for logits in scales).backward()
    trained = {key: parameter.grad for key, parameter in network.named_parameters() if parameter.requires_grad}
    assert [key for key, gradient in trained.items() if gradient is None or not gradient.isfinite().all()] == []

    with torch.no_grad():
        probabilities = Predictor(network.eval(), recipe, exact).forward(scans)
        assert torch.equal(Predictor(network, recipe, exact).forward(scans), probabilities)
        error = (Predictor(network, recipe, mixed).forward(scans) - probabilities).abs()
        assert 0 < error.mean() < 0.01
        save_weights(network, Path("weights.safetensors"))
        loaded = exact.place(build(model, recipe)).eval()
        load_weights(loaded, Path("weights.safetensors"))
        assert torch.equal(Predictor(loaded, recipe, exact).forward(scans), probabilities)


@pytest.mark.parametrize("name", MODELS)
def test_fvcores_modules_add_up_to_our_total(name, monkeypatch):
    monkeypatch.setattr("gliobench.inference.profiling.TIMING_SECONDS", 0)
    cost = gliobench.profile(name, recipe="toy", device="cpu")
    assert sum(module.macs for module in cost.modules) == pytest.approx(cost.macs_per_patch, rel=1e-3)
    assert sum(module.params for module in cost.modules) == cost.params
    assert cost.measured.latency_ms > 0


def test_a_case_costs_one_pass_per_window_and_flip():
    cost = gliobench.profile("deepglioseg", counts_only=True)
    assert (cost.passes_per_case, cost.macs_per_case) == (64, 64 * cost.macs)


def test_published_costs_stand_beside_our_count_of_the_same_configuration():
    published = gliobench.profile("scenet", recipe="toy", counts_only=True).published
    assert [figure.params for figure in published] == [228_368_000, 114_840_000, 125_446_000]
    assert [round(figure.our_macs / 1e9, 3) for figure in published] == [2762.302, 1409.538, 1535.921]
    small = gliobench.profile("mednext", counts_only=True).published[0]
    assert (small.params, small.our_params) == (5_600_000, 5_551_043)


def test_dynunets_deep_supervision_adds_monais_heads_and_changes_no_prediction():
    model = find_model("dynunet")
    plain, supervised = (
        build(model, model.with_recipe(recipe, {"model.width": 2, "model.levels": 4}).recipe)
        for recipe in ("common", "nnunet")
    )
    assert not supervised.load_state_dict(plain.state_dict(), strict=False).unexpected_keys
    scans = torch.randn(1, 4, 16, 16, 16)
    scales = supervised(scans)
    assert [logits.shape[2] for logits in scales] == [16, 8, 4]
    enlarged = torch.stack([torch.nn.functional.interpolate(logits, 16) for logits in scales], dim=1)
    assert torch.equal(enlarged, type(plain).forward(supervised, scans))
    assert torch.equal(supervised.eval()(scans), plain.eval()(scans))
