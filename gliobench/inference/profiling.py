"""What a model costs: counted for a patch and for a whole case, by module, and measured on this machine."""

import time
import warnings
from collections.abc import Sequence
from statistics import median
from typing import Any

import torch
from torch import nn

from gliobench.config.labels import MODALITIES
from gliobench.config.recipe import Recipe
from gliobench.config.schema import Frozen, Table
from gliobench.data.boxes import Box, Window
from gliobench.inference.cost import COUNTED_SIDES, count_cost
from gliobench.inference.segmenter import Predictor
from gliobench.models.building import build, check_contract, parts_of
from gliobench.models.registry import Method, Model
from gliobench.runtime.device import Hardware, fastest_precision, reset_peak_memory

# (z, y, x) of a BraTS volume, and of a typical brain's box in one.
CASE_SIDES = {"volume": (155, 240, 240), "brain": (140, 172, 140)}
TIMING_SECONDS = 3
_PRODUCTS = {"addmm", "bmm", "_convolution", "convolution", "einsum", "linear", "matmul", "mm"}


class ModuleCost(Frozen):
    name: str
    params: int
    macs: int


class PublishedCost(ModuleCost):
    """A figure from a paper, which `name` cites, and our count of the configuration that it describes."""

    our_params: int
    our_macs: int


class Timing(Frozen):
    """One forward pass over one patch."""

    hardware: str
    precision: str
    latency_ms: float
    peak_memory_bytes: int


class Profile(Frozen):
    model: str
    recipe: str
    options: Table
    params: int
    macs: int
    """For one 4x128x128x128 input."""
    patch: tuple[int, ...]
    macs_per_patch: int
    passes_per_case: int
    macs_per_case: int
    """For a typical BraTS case, under the recipe's stride, sliding window and test-time augmentation."""
    published: list[PublishedCost]
    measured: Timing | None
    modules: list[ModuleCost]
    """For one patch, by fvcore."""


def profile_method(method: Method, device: torch.device, counts_only: bool) -> Profile:
    model, recipe, data = method.model, method.recipe, method.recipe.data
    check_contract(model, recipe, training=False)
    field = Window.spanning(Box((0, 0, 0), CASE_SIDES[recipe.infer.field]), data.stride)
    standard, case = count_cost(model, recipe), count_cost(model, recipe, sides=field.shape, infer=recipe.infer)
    one_window = recipe.infer.replace(tiled=True, flips=False)

    measured, modules = None, []
    if not counts_only:
        precision = recipe.train.precision if recipe.train.precision != "auto" else fastest_precision(device)
        hardware = Hardware(device, precision)
        reset_peak_memory(device)
        torch.backends.cudnn.benchmark = recipe.infer.tiled  # as in predicting
        network = hardware.place(build(model, recipe)).eval().requires_grad_(False)
        scans = torch.randn(1, len(MODALITIES), *data.patch, device=device)
        measured = _measure(Predictor(network, recipe, hardware), scans)
        with hardware.autocast():
            modules = by_module(network, scans)
    return Profile(
        model=model.name,
        recipe=method.recipe_name,
        options=recipe.model,
        params=standard.params,
        macs=standard.macs,
        patch=data.patch,
        macs_per_patch=standard.macs
        if data.patch == COUNTED_SIDES
        else count_cost(model, recipe, sides=data.patch, infer=one_window).macs,
        passes_per_case=case.passes,
        macs_per_case=case.macs,
        published=[_with_our_count(model, recipe, figure) for figure in model.tables.get("published", [])],
        measured=measured,
        modules=modules,
    )


def _with_our_count(model: Model, recipe: Recipe, figure: Table) -> PublishedCost:
    ours = count_cost(model, recipe.replace(model=figure.get("model", {})))
    params, macs = round(figure["params"]), round(figure["macs"])
    return PublishedCost(name=figure["source"], params=params, macs=macs, our_params=ours.params, our_macs=ours.macs)


@torch.no_grad()
def _measure(predictor: Predictor, scans: torch.Tensor) -> Timing:
    """The median time of the passes that fit in a few seconds. The first is a warm-up, unless it is the only one."""
    hardware, seconds = predictor.hardware, list[float]()
    min_passes = 4 if hardware.device.type == "cuda" else 1  # a GPU's first pass is mostly start-up
    while len(seconds) < min_passes or (sum(seconds) < TIMING_SECONDS and len(seconds) < 20):
        started = time.perf_counter()
        predictor.forward(scans).flatten()[0].item()
        seconds.append(time.perf_counter() - started)
    return Timing(
        hardware=hardware.describe(),
        precision=hardware.precision,
        latency_ms=round(1000 * median(seconds[1:] or seconds), 2),
        peak_memory_bytes=hardware.peak_memory_bytes(),
    )


@torch.no_grad()
def by_module(network: nn.Module, scans: torch.Tensor) -> list[ModuleCost]:
    """fvcore's count for each part of `network`. It counts the same operations as our total, so the parts add up."""
    with warnings.catch_warnings(action="ignore"):  # fvcore traces with torch.jit, which warns a lot
        from fvcore.nn import FlopCountAnalysis
        from fvcore.nn.flop_count import _DEFAULT_SUPPORTED_OPS

        handles = {
            name: handle for name, handle in _DEFAULT_SUPPORTED_OPS.items() if name.removeprefix("aten::") in _PRODUCTS
        }
        analysis = FlopCountAnalysis(network, scans).clear_op_handles()
        analysis.set_op_handle(**handles, **{"aten::scaled_dot_product_attention": _attention_macs})
        macs = analysis.unsupported_ops_warnings(False).uncalled_modules_warnings(False).by_module()
    rows, listed = [], set[nn.Parameter]()
    for name, part in parts_of(network):
        parameters = set(part.parameters())
        if parameters - listed or (macs[name] and not parameters):  # some networks hold a module under two names
            rows.append(
                ModuleCost(name=name, params=sum(weight.numel() for weight in parameters), macs=int(macs[name]))
            )
        listed |= parameters
    return rows


def _attention_macs(inputs: Sequence[Any], _: object) -> int:
    """fvcore does not know fused attention: queries by keys, then weights by values."""
    queries, keys, values = (torch.Size(operand.type().sizes()) for operand in inputs[:3])
    return queries[:-1].numel() * keys[-2] * (keys[-1] + values[-1])
