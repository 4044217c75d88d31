import gliobench
from gliobench.cli import options


def profile(
    model: options.Model,
    /,
    *,
    recipe: options.Recipe = None,
    settings: options.Settings = None,
    json: bool = False,
) -> None:
    """Count a model's parameters and multiply-accumulates (MACs).

    Args:
        json: Print one JSON object, with exact integers.
    """
    cost = gliobench.profile(model, recipe=recipe, settings=options.parse_settings(settings))
    if json:
        print(cost.model_dump_json(indent=2))
        return
    print(f"Model       {cost.model} ({', '.join(f'{key}={value}' for key, value in cost.options.items())})")
    print(f"Parameters  {cost.params:,}")
    print(f"GMACs       {cost.macs / 1e9:.1f} for one {'x'.join(map(str, cost.input))} input")
