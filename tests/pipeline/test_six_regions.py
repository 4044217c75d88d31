"""Tasks with a cavity or a cyst, from the phantoms to the scores."""

from pathlib import Path

import numpy as np
import pytest
import torch

import gliobench
from gliobench import InputError
from gliobench.config.labels import PAEDIATRIC, POST_TREATMENT, SCHEMES
from gliobench.data.phantoms import phantom, phantom_ids, write_phantoms
from gliobench.models.building import build, check_contract
from gliobench.models.heads import HEADS
from gliobench.models.registry import MODELS
from gliobench.runtime.device import Hardware
from gliobench.training.learner import Learner
from gliobench.training.sampling import Sampler
from tests.support import BRIEF, link_case, load


def task_file(folder, labels, cases=30):
    path = folder / f"{labels}.toml"
    path.write_text(f'name = "{labels}-toy"\nphantoms = true\ncases = {cases}\nlabels = "{labels}"\nrecipe = "toy"')
    return path


@pytest.fixture(scope="module")
def with_cavities(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cavities")
    return gliobench.prepare(task_file(folder, "brats2024", 6), cache=folder)


@pytest.mark.parametrize("anatomy", [POST_TREATMENT, PAEDIATRIC])
@pytest.mark.parametrize("head", HEADS.values())
def test_a_head_gives_back_the_map_whose_targets_it_is_given(anatomy, head):
    tissues = torch.from_numpy(phantom(0, anatomy)[1])[None]
    assert tissues.unique().tolist() == list(anatomy.tissues)
    targets = head(anatomy).targets(tissues)
    assert torch.equal(head(anatomy).decide(targets, 0.5), tissues)
    assert torch.equal(head(anatomy).as_regions(targets), HEADS["regions"](anatomy).targets(tissues))


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_every_model_takes_a_step_and_its_default_recipe_fits(with_cavities, model):
    check_contract(model, model.with_recipe().recipe, POST_TREATMENT)
    recipe, hardware = model.with_recipe("toy").recipe, Hardware(torch.device("cpu"), "float32")
    learner = Learner(build(model, recipe, POST_TREATMENT), recipe, hardware)
    batch = Sampler(list(with_cavities.cases.values()), with_cavities.scheme, recipe, 0, hardware).batch(0)
    assert learner.step(batch, recipe.optimizer.lr).isfinite()


def test_the_papers_class_weights_serve_a_task_with_a_further_tissue(tmp_path):
    settings = {"model.head": "labels", "loss.weights": [0.1, 2, 1, 2], "train.steps": 2, "train.validations": 0}
    run = gliobench.run("deepglioseg", task_file(tmp_path, "peds", 5), settings=settings)
    written_out = gliobench.run("deepglioseg", "peds.toml", settings=settings | {"loss.weights": [0.1, 2, 1, 2, 2]})
    assert run.result.weights_digest == written_out.result.weights_digest
    assert run.scores.regions == ["wt", "tc", "et", "netc", "cc", "ed"]
    assert "Cyst" in gliobench.report(run.folder).read_text()


def test_names_after_treatment_give_a_cohort_its_cavity_and_an_adult_model_can_be_evaluated_there(brief_run):
    write_phantoms(Path("made"), phantom_ids(5), SCHEMES["brats2024"])
    for number, case in enumerate(phantom_ids(5)):
        link_case(Path("made", case).resolve(), Path("data"), f"BraTS-GLI-0900{number}-100")
    run = gliobench.run("scenet", "custom", recipe="toy", settings=BRIEF)
    assert (run.result.labels, len(run.scores.regions)) == ("brats2024", 6)
    assert gliobench.verify(run.folder).ok
    evaluated = gliobench.evaluate(brief_run.folder, "custom")
    assert evaluated.result.scores["dice_rc"].mean == 0
    assert not any(np.any(load(path) == 4) for path in (evaluated.folder / "predictions").iterdir())
    with pytest.raises(InputError, match="must segment the same tissues"):
        gliobench.predict([run.folder, brief_run.folder], out="maps")


def test_an_outside_model_is_told_the_anatomy_or_told_how_to_ask(tmp_path):
    source = "import torch\ndef fixed(): return torch.nn.Conv3d(4, 3, 1)\n"
    Path("six.py").write_text(source + "def build(anatomy): return torch.nn.Conv3d(4, len(anatomy.regions), 1)")
    task = task_file(tmp_path, "brats2024", 5)
    assert gliobench.run("six.py", task, settings={"train.steps": 1}).result.params == 5 * 6
    with pytest.raises(InputError, match="parameter `anatomy`"):
        gliobench.run("six.py:fixed", task)


@pytest.mark.slow
@pytest.mark.parametrize(("model", "labels"), [("scenet", "brats2024"), ("deepglioseg", "peds")])
def test_the_papers_models_learn_every_region(tmp_path, model, labels):
    # In the toy recipe's 300 steps, it is chance whether AdamW teaches SCENet to tell NETC from ET.
    run = gliobench.run(model, task_file(tmp_path, labels), settings={"optimizer.name": "muon"})
    assert min(run.result.scores[f"dice_{region}"].mean for region in run.scores.regions) >= 0.7
