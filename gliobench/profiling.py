"""What a model costs: counted for a patch and for a whole case, by module, and measured on this machine."""

import time
import warnings
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

import torch
from torch import nn

from gliobench.boxes import Box, Window
from gliobench.cost import COUNTED_SIDES, count
from gliobench.files import PathLike
from gliobench.hardware import Hardware, fastest_precision, pick_device
from gliobench.inference.segmenter import Predictor
from gliobench.labels import MODALITIES
from gliobench.models.building import build, check_contract, parts_of
from gliobench.recipe import Recipe
from gliobench.registry import Model, find_model
from gliobench.schema import Frozen, Table

# (z, y, x) of a BraTS volume, and of a typical brain's box in one.
CASE_SIDES = {"volume": (155, 240, 240), "brain": (140, 172, 140)}
TIMING_SECONDS = 3
_PRODUCTS = {"addmm", "bmm", "_convolution", "convolution", "einsum", "linear", "matmul", "mm"}


class Counted(Frozen):
    name: str
    params: int
    macs: int


class Published(Counted):
    """A figure from a paper, which `name` cites, and our count of the configuration that it describes."""

    our_params: int
    our_macs: int


class Measured(Frozen):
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
    """For a typical BraTS case, under the recipe's stride, tiling and flips."""
    published: list[Published]
    measured: Measured | None
    modules: list[Counted]
    """For one patch, by fvcore."""


def profile(
    model: str,
    *,
    recipe: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    counts_only: bool = False,
) -> Profile:
    """The cost of `model` as `recipe` sizes and runs it. `counts_only` leaves out what takes running it."""
    entry, chosen_device = find_model(model), pick_device(device)
    named = entry.recipe(recipe, settings)
    chosen, data = named.recipe, named.recipe.data
    check_contract(entry, chosen, training=False)
    field = Window.spanning(Box((0, 0, 0), CASE_SIDES[chosen.infer.field]), data.stride)
    standard, case = count(entry, chosen), count(entry, chosen, field.shape, chosen.infer)
    one_tile = chosen.infer.model_copy(update={"tiled": True, "flips": False})

    measured, modules = None, []
    if not counts_only:
        precision = chosen.train.precision if chosen.train.precision != "auto" else fastest_precision(chosen_device)
        hardware = Hardware(chosen_device, precision)
        network = hardware.place(build(entry, chosen)).eval().requires_grad_(False)
        scans = torch.randn(1, len(MODALITIES), *data.patch, device=chosen_device)
        measured = _measure(Predictor(network, chosen, hardware), scans)
        with hardware.autocast():
            modules = by_module(network, scans)
    return Profile(
        model=entry.name,
        recipe=named.name,
        options=chosen.model,
        params=standard.params,
        macs=standard.macs,
        patch=data.patch,
        macs_per_patch=standard.macs
        if data.patch == COUNTED_SIDES
        else count(entry, chosen, data.patch, one_tile).macs,
        passes_per_case=case.passes,
        macs_per_case=case.macs,
        published=[_beside_ours(entry, chosen, figure) for figure in entry.tables.get("published", [])],
        measured=measured,
        modules=modules,
    )


def _beside_ours(model: Model, recipe: Recipe, figure: Table) -> Published:
    ours = count(model, recipe.model_copy(update={"model": figure.get("model", {})}))
    params, macs = round(figure["params"]), round(figure["macs"])
    return Published(name=figure["source"], params=params, macs=macs, our_params=ours.params, our_macs=ours.macs)


@torch.no_grad()
def _measure(predictor: Predictor, scans: torch.Tensor) -> Measured:
    """The median of the passes that fit in a few seconds. The first warms up, unless it is the only one."""
    hardware, seconds = predictor.hardware, list[float]()
    least = 4 if hardware.device.type == "cuda" else 1  # a GPU's first pass is mostly start-up
    while len(seconds) < least or (sum(seconds) < TIMING_SECONDS and len(seconds) < 20):
        started = time.perf_counter()
        predictor.forward(scans).flatten()[0].item()
        seconds.append(time.perf_counter() - started)
    return Measured(
        hardware=hardware.describe(),
        precision=hardware.precision,
        latency_ms=round(1000 * median(seconds[1:] or seconds), 2),
        peak_memory_bytes=hardware.peak_memory_bytes(),
    )


@torch.no_grad()
def by_module(network: nn.Module, scans: torch.Tensor) -> list[Counted]:
    """fvcore's count for each part of `network`, of the same operations as our total, so that they add up to it."""
    with warnings.catch_warnings(action="ignore"):  # it is built on torch.jit, which has much to say
        from fvcore.nn import FlopCountAnalysis
        from fvcore.nn.flop_count import _DEFAULT_SUPPORTED_OPS

        handles = {
            name: how for name, how in _DEFAULT_SUPPORTED_OPS.items() if name.removeprefix("aten::") in _PRODUCTS
        }
        analysis = FlopCountAnalysis(network, scans).clear_op_handles()
        analysis.set_op_handle(**handles, **{"aten::scaled_dot_product_attention": _attention_macs})
        macs = analysis.unsupported_ops_warnings(False).uncalled_modules_warnings(False).by_module()
    rows, listed = [], set[nn.Parameter]()
    for name, part in parts_of(network):
        parameters = set(part.parameters())
        if parameters - listed or (macs[name] and not parameters):  # some networks hold a module under two names
            rows.append(Counted(name=name, params=sum(each.numel() for each in parameters), macs=int(macs[name])))
        listed |= parameters
    return rows


def _attention_macs(inputs: Sequence[Any], _: object) -> int:
    """fvcore does not know fused attention: queries by keys, then weights by values."""
    queries, keys, values = (torch.Size(each.type().sizes()) for each in inputs[:3])
    return queries[:-1].numel() * keys[-2] * (keys[-1] + values[-1])
