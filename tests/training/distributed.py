"""Trains each run in the JSON file `sys.argv[1]`, alone or under torchrun, and saves its losses and weight updates."""

import json
import sys
from functools import partial
from pathlib import Path

import torch

import gliobench
from gliobench.pipeline.experiment import Experiment
from gliobench.runtime import distributed
from gliobench.runtime.device import Hardware, pick_device
from gliobench.training.learner import Learner
from gliobench.training.sampling import Sampler


def learn(model, settings, steps, dtype, cohort, device):
    experiment = Experiment.of(model, "toy", None, settings, seed=0)
    recipe, hardware = experiment.method.recipe, Hardware(device, "float32")
    network = experiment.network().to(getattr(torch, dtype))
    network.register_forward_pre_hook(lambda _, scans: scans[0].to(getattr(torch, dtype)))
    learner = Learner(network, recipe, hardware)
    # Plain descent, since Adam would hide a gradient of the wrong size.
    learner.optimizer = torch.optim.SGD([{"params": group["params"]} for group in learner.optimizer.param_groups])
    before = {name: value.clone() for name, value in learner.network.state_dict().items()}
    sampler = Sampler(list(cohort.cases.values()), cohort.scheme, recipe, 0, hardware)
    losses = [
        sum(distributed.all_gather(learner.step(sampler.batch(step), 0.1).item())) / distributed.world_size()
        for step in range(steps)
    ]
    updates = [(value - before[name]).flatten().cpu() for name, value in learner.network.state_dict().items()]
    return {"losses": losses, "updates": torch.cat(updates)}


if __name__ == "__main__":
    request = json.loads(Path(sys.argv[1]).read_text())
    device = pick_device(request["device"])
    torch.backends.cudnn.allow_tf32 = False
    graphs, aot_eager = [], torch._dynamo.lookup_backend("aot_eager")
    torch.compile = partial(
        torch.compile, backend=lambda graph, inputs: graphs.append(graph.code) or aot_eager(graph, inputs)
    )
    with distributed.process_group(device):
        cohort = distributed.rank_zero_first(lambda: gliobench.prepare("toy", data=request["data"]))
        outcomes = {name: learn(*arguments, cohort, device) for name, arguments in request["runs"].items()}
        outcomes["graphs"] = graphs
        torch.save(outcomes, f"rank{distributed.rank()}.pt")
