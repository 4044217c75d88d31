"""From a case's four files to its label map's file, with the same weights. The peer is MONAI's sliding window."""

import shutil
from pathlib import Path
from statistics import fmean

import nibabel as nib
import numpy as np
import pytest
import torch
from monai import transforms as T
from monai.inferers import sliding_window_inference

import gliobench
from gliobench.config.labels import SCHEMES
from gliobench.data.cache import prepare_cases
from gliobench.inference.cost import count_cost
from gliobench.inference.segmenter import write_predictions
from gliobench.models.registry import MODELS
from gliobench.models.weights import save_weights
from gliobench.pipeline.ensemble import Ensemble
from gliobench.pipeline.experiment import Experiment
from tests.benchmarks import peers
from tests.plain import plainly
from tests.support import link_case, load, needs_real_data, run_command

# What the peer does not do is off on our side too. Test-time augmentation would slow both eightfold.
ALIKE = {"data.normalise": "zscore", "infer.flips": False, "post.min_enhancing": 0, "post.min_lesion_share": 0}
ALIKE |= {"infer.blend": "uniform"}
SLIDING_WINDOW = {"infer.tiled": True}


def by_monai(predictor, folder, out):
    """At our precision, over the brain's box where the recipe allows, and with the plain network."""
    recipe, hardware = predictor.recipe, predictor.hardware
    network, stride = plainly(predictor.network).eval(), recipe.data.stride
    reading = T.Compose(peers.monai_loading("image", crop=recipe.infer.field == "brain"))

    @torch.no_grad()
    def predict():
        Path(out).mkdir(exist_ok=True)
        for case in peers.files_of(folder):
            read = reading(case)
            scans = read["image"].as_tensor().to(hardware.device).permute(0, 3, 2, 1)[None]
            with hardware.autocast():
                seen = scans[..., ::stride, ::stride, ::stride]
                logits = sliding_window_inference(seen, recipe.data.patch, 1, network, recipe.infer.overlap).float()
            if stride > 1:
                grown = [(side - 1) * stride + 1 for side in logits.shape[2:]]
                logits = torch.nn.functional.interpolate(logits, grown, mode="trilinear", align_corners=True)
            if logits.shape[1] == 4:
                labels = torch.tensor([0, 1, 2, 4], device=hardware.device)[logits[0].argmax(0)]
            else:
                whole, core, enhancing = logits[0] > 0
                labels = torch.where(enhancing, 4, torch.where(core, 1, 2 * whole))
            source, inside = nib.load(case["image"][0]), labels.byte().cpu().numpy().T
            volume, start = np.zeros(source.shape, "uint8"), read.get("foreground_start_coord", (0, 0, 0))
            volume[*(slice(low, low + side) for low, side in zip(start, inside.shape, strict=True))] = inside
            nib.save(nib.Nifti1Image(volume, source.affine), Path(out, f"{case['case']}.nii.gz"))

    return predict


def by_gliobench(ensemble, cohort, out):
    def predict():
        shutil.rmtree("fresh", ignore_errors=True)
        cases = prepare_cases([prepared.case for prepared in cohort.cases.values()], Path("fresh"))
        targets = [(prepared, Path(out, f"{prepared.case.id}.nii.gz")) for prepared in cases]
        write_predictions(ensemble, targets, SCHEMES["brats"])

    return predict


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    return tmp_path_factory.mktemp("maps")


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("model", "contender"),
    [
        *((model, contender) for model in ("scenet", "deepglioseg", "dynunet") for contender in ("MONAI", "gliobench")),
        ("scenet", "gliobench, in one pass"),
    ],
)
def test_predicting(race, scans, device, maps, narrowing, model, contender):
    """Untrained weights at full size. `gliobench` uses the same windows as the peer, and must give the same labels."""
    on_gpu = device.type == "cuda"
    for source in sorted(scans.iterdir())[: 4 if on_gpu else 1]:
        link_case(source, Path("data"), source.name)
    cohort, out = gliobench.prepare("custom"), maps / model / contender
    out.parent.mkdir(exist_ok=True)
    save_weights(Experiment.of(model, "custom", None, narrowing, seed=0).network(), Path("net.safetensors"))
    settings = ALIKE | narrowing | ({} if "one pass" in contender else SLIDING_WINDOW)
    ensemble = Ensemble("net.safetensors", device, settings, model)
    ours = contender.startswith("gliobench")
    work = by_gliobench(ensemble, cohort, out) if ours else by_monai(next(iter(ensemble)), Path("data"), out)
    rounds = 2 if on_gpu or model == "deepglioseg" else 1  # on a CPU, the others take minutes
    race(f"Predicting a case with {model}", contender, work, len(cohort.cases), rounds=rounds, on_device=True)
    for case in cohort.cases if contender == "gliobench" else ():
        brain = load(f"data/{case}/{case}_t1.nii.gz") > 0
        own, theirs = (load(folder / f"{case}.nii.gz")[brain] for folder in (out, maps / model / "MONAI"))
        assert (own == theirs).mean() > 0.95  # untrained, many voxels are within rounding of the threshold


@pytest.mark.gpu
@pytest.mark.parametrize("model", ["scenet", "deepglioseg", "dynunet"])
def test_floor(floor, narrowing, model, prepared):
    recipe, first = (
        MODELS[model].with_recipe(settings=ALIKE | narrowing | SLIDING_WINDOW).recipe,
        next(iter(prepared.cases.values())),
    )
    sides = first.summary.field(recipe.infer.field).shape
    floor(f"Predicting a case with {model}", count_cost(MODELS[model], recipe, sides=sides, infer=recipe.infer).macs)


@pytest.fixture(scope="module")
def trained(scans, tmp_path_factory):
    """A narrow SCENet that sees what `paper` sees, 128 mm anywhere in the brain's box, at 2 mm."""
    folder = tmp_path_factory.mktemp("trained")
    settings = {"data.patch": 64, "data.tumour_share": 0, "train.batch": 1, "train.steps": 200, "train.validations": 0}
    settings |= {"train.ema": 0}  # its average would reach back over half of so short a run
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        run = gliobench.run(
            "scenet", "custom", data=scans, recipe="quick", out=folder / "run", settings=settings | ALIKE
        )
    for case, part in (line.split(",") for line in (run.folder / "split.csv").read_text().splitlines()[1:]):
        if part != "train":
            link_case(scans / case, folder / "unseen", case)
    return folder


@needs_real_data
@pytest.mark.parametrize("contender", ["MONAI", "gliobench"])
def test_one_pass_with_trained_weights(race, trained, device, contender):
    cohort = gliobench.prepare("custom", data=trained / "unseen")
    ensemble = Ensemble(trained / "run", device, {"infer.tiled": False})
    ours = contender == "gliobench"
    work = (
        by_gliobench(ensemble, cohort, "maps") if ours else by_monai(next(iter(ensemble)), trained / "unseen", "maps")
    )

    def dice(_):
        summary = gliobench.score("maps", trained / "unseen", pred_labels="brats").summary
        means = [summary[f"dice_{region}"].mean for region in ("wt", "tc", "et")]
        assert means[0] > 0.5
        return "Dice {:.3f} (WT {:.3f}, TC {:.3f}, ET {:.3f})".format(fmean(means), *means)

    race(
        "Predicting in one pass, not by sliding window, with trained weights",
        contender,
        work,
        len(cohort.cases),
        rounds=2,
        note=dice,
    )


@needs_real_data
@pytest.mark.parametrize("cases", [1, 100])
def test_the_command(race, trained, scans, cases):
    sources = sorted(scans.iterdir())
    for index in range(cases):
        link_case(sources[index % len(sources)], Path("links"), f"case{index}")
    shutil.copytree("links", "data")
    printed = race(
        "Predicting a case with those weights, by the command",
        f"gliobench, {cases} at once",
        lambda: run_command("predict", trained / "run", "--out=maps", "--set=infer.tiled=false"),
        cases,
        rounds=1,
    )
    assert printed.startswith(f"Wrote {cases} label map")
    for folder in ("data", "cache"):
        shutil.rmtree(folder)
