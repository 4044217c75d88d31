import gliobench
from gliobench.cli import options
from gliobench.cli.display import print_table


def profile(
    model: options.Model,
    /,
    *,
    recipe: options.Recipe = None,
    settings: options.Settings = None,
    device: options.Device = "auto",
    counts_only: bool = False,
    json: bool = False,
) -> None:
    """Count a model's parameters and multiply-accumulates (MACs), and time it.

    Args:
        counts_only: Leave out latency, memory and the table of modules, which require running the network.
        json: Print one JSON object, with exact integers.
    """
    changes = options.parse_settings(settings)
    cost = gliobench.profile(model, recipe=recipe, settings=changes, device=device, counts_only=counts_only)
    if json:
        print(cost.model_dump_json(indent=2))
        return
    patch = "x".join(map(str, cost.patch))
    passes = "1 pass" if cost.passes_per_case == 1 else f"{cost.passes_per_case:,} passes"
    print(f"Model        {cost.model}, recipe {cost.recipe}")
    print(f"Options      {', '.join(f'{key}={value}' for key, value in cost.options.items()) or 'none'}")
    print(f"Parameters   {cost.params:,}")
    print(f"GMACs        {_giga(cost.macs)} for one 4x128x128x128 input")
    if cost.macs_per_patch != cost.macs:
        print(f"             {_giga(cost.macs_per_patch)} for one patch of {patch}")
    print(f"             {_giga(cost.macs_per_case)} for a typical BraTS case, in {passes}")
    if measured := cost.measured:
        print(f"Latency      {measured.latency_ms:,.1f} ms per patch on {measured.hardware}, {measured.precision}")
        print(f"Peak memory  {measured.peak_memory_bytes / 2**30:.2f} GiB")
    if cost.modules:
        print()
        rows = ([module.name, f"{module.params:,}", _giga(module.macs, 2)] for module in cost.modules)
        print_table(["Module", "Parameters", "GMACs a patch"], rows, numeric=True)
    if cost.published:
        print()
        rows = (
            [
                figure.name,
                f"{figure.params / 1e6:g}",
                f"{figure.our_params / 1e6:.3f}",
                _giga(figure.macs),
                _giga(figure.our_macs),
            ]
            for figure in cost.published
        )
        print_table(["Published", "M parameters", "Ours", "GMACs", "Ours"], rows, numeric=True)
    print("\nA MAC is one multiply-accumulate. The papers call these FLOPs.")


def _giga(macs: int, decimals: int = 1) -> str:
    return f"{macs / 1e9:.{decimals}f}"
