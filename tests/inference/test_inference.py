import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import torch

import gliobench
from gliobench import Contract, InputError
from gliobench.config.labels import ADULT
from gliobench.config.recipe import Infer, Post, Recipe
from gliobench.data.boxes import Window
from gliobench.inference.normalisation import normalise
from gliobench.inference.postprocessing import postprocess
from gliobench.inference.segmenter import Predictor, segment
from gliobench.inference.sliding_window import (
    one_pass,
    sliding_window,
    volume_inference,
    window_starts,
    with_test_time_augmentation,
)
from gliobench.models.heads import HEADS
from gliobench.models.registry import find_model
from gliobench.runtime.device import Hardware
from tests.support import load

CPU = Hardware(torch.device("cpu"), "float32")


class Pointwise(torch.nn.Module):
    """Each voxel's answer depends on that voxel alone, so any misplaced block shows."""

    def __init__(self, logits, head="regions"):
        super().__init__()
        self.contract = Contract(head, side_multiple=8)
        self.logits = logits

    def forward(self, x):
        assert not any(side % 8 for side in x.shape[2:])
        return self.logits(x)


def predictor(network, stride=1, **infer):
    return Predictor(
        network, Recipe(train={"steps": 1}, data={"patch": (16, 24, 32), "stride": stride}, infer=infer), CPU
    )


def normalised(case):
    scans = case.scans(Window((0, 0, 0), case.summary.shape))
    return normalise(torch.from_numpy(scans), torch.tensor(case.summary.scalings["zscore"]))[0].numpy()


@pytest.mark.parametrize("shape", [(3, 30, 17), (16, 16, 16), (33, 9, 40)])
def test_one_pass_and_sliding_window_put_each_voxel_back(shape):
    scans = torch.randn(1, 4, *shape)
    for forward in (torch.sigmoid, with_test_time_augmentation(torch.sigmoid)):
        torch.testing.assert_close(one_pass(forward, scans, 8), scans.sigmoid())
        torch.testing.assert_close(sliding_window(forward, scans, (8, 16, 12), 0.5), scans.sigmoid())


def test_sliding_window_starts_by_hand():
    assert window_starts(240, 128, 0) == [0, 112]
    assert window_starts(240, 128, 0.5) == [0, 56, 112]
    assert window_starts(128, 128, 0.5) == [0]


def test_gaussian_blending_by_hand():
    """Two windows of 8 on a line of 12. The first says 0 throughout, and the second 1."""
    line = torch.arange(12.0).view(1, 1, 1, 1, 12)
    blended = sliding_window(lambda window: 0 * window + window.min() / 4, line, (1, 1, 8), 0.5, gaussian=True)
    first, second = (np.exp(-((np.arange(4, 8) - centre) ** 2) / 2) for centre in (4, 8))
    np.testing.assert_allclose(blended.flatten(), [0] * 4 + [*second / (first + second)] + [1] * 4, atol=1e-6)


@pytest.mark.parametrize("head", ["regions", "labels"])
def test_logits_can_be_averaged_in_place_of_probabilities(head):
    torch.manual_seed(0)
    activation, logits = HEADS[head](ADULT).probabilities, 2 * torch.randn(1, 4, 2, 2, 2)
    settings = Infer(tiled=True, flips=True, average="logits")
    predict = volume_inference(lambda _: activation(logits), Contract(head), (2, 2, 2), settings)
    expected = activation(logits.mean((2, 3, 4), keepdim=True)).expand_as(logits)  # flips bring each voxel everywhere
    torch.testing.assert_close(predict(torch.zeros_like(logits)), expected)


def test_deepgliosegs_eight_blocks_lie_where_the_paper_puts_them():
    recipe, corners = find_model("deepglioseg").with_recipe("paper").recipe, []

    def note_corner(block):
        corners.append(np.unravel_index(int(block.flatten()[0]), (155, 240, 240)))
        return block

    volume = torch.arange(155 * 240 * 240.0).view(1, 1, 155, 240, 240)  # each voxel holds its own position
    stitched = sliding_window(note_corner, volume, recipe.data.patch, recipe.infer.overlap)
    assert corners == [(z, y, x) for z in (0, 27) for y in (0, 112) for x in (0, 112)]
    torch.testing.assert_close(stitched, volume, rtol=1e-6, atol=0)


def test_test_time_augmentation_averages_all_eight_views():
    def mark_a_corner(scans):
        marked = torch.zeros_like(scans)
        marked[..., 0, 0, 0] = 1
        return marked

    assert with_test_time_augmentation(mark_a_corner)(torch.zeros(1, 1, 2, 2, 2)).flatten().tolist() == [1 / 8] * 8


@pytest.mark.parametrize(
    "infer", [{}, {"tiled": True, "flips": True}, {"tiled": True, "overlap": 0, "field": "volume"}]
)
def test_a_case_is_segmented_in_place(toy, infer):
    case = toy.cases["Toy_001"]
    _, t1ce, t2, flair = normalised(case)
    expected = np.select([t1ce > 1, t2 > 1, flair > 1], [3, 1, 2])
    network = Pointwise(lambda x: 100 * (x[:, [3, 2, 1]] - 1))
    np.testing.assert_array_equal(segment([predictor(network, **infer)], case), expected)


@pytest.mark.parametrize("stride", [2, 3])
def test_a_strided_prediction_lands_on_the_voxels_that_it_saw(toy, stride):
    case = toy.cases["Toy_001"]
    seen = tuple(slice(start, None, stride) for start in case.summary.brain.start)
    network = Pointwise(lambda x: 1e4 * (x[:, [3, 3, 3]] - 1))
    np.testing.assert_array_equal(segment([predictor(network, stride)], case)[seen] > 0, normalised(case)[3][seen] > 1)


def test_an_ensemble_averages_probabilities_across_kinds_of_head(toy):
    def constant(values, head):
        return predictor(Pointwise(lambda x: values.view(1, -1, 1, 1, 1).expand(-1, -1, *x.shape[2:]), head))

    case = toy.cases["Toy_000"]
    oedema = constant(torch.tensor([0.6, 0.45, 0.1]).logit(), "regions")
    enhancing = constant(torch.tensor([0.1, 0.1, 0.1, 0.7]).log(), "labels")  # as regions: 0.9, 0.8, 0.7
    decided = [segment(members, case).max() for members in ([oedema], [enhancing], [oedema, enhancing])]
    assert decided == [2, 3, 1]  # the mean is 0.75, 0.625, 0.4


def test_post_processing_by_hand():
    def processed(**rules):
        tissues = np.array([[[2, 2, 3, 3, 0, 0, 3, 0, 1, 1]]], np.uint8)
        postprocess(tissues, Post(**rules))
        return tissues.ravel().tolist()

    assert processed(min_enhancing=3) == [2, 2, 3, 3, 0, 0, 3, 0, 1, 1]
    assert processed(min_enhancing=4) == [2, 2, 1, 1, 0, 0, 1, 0, 1, 1]
    assert processed(min_lesion_share=0.5, min_enhancing=3) == [2, 2, 1, 1, 0, 0, 0, 0, 1, 1]


def test_predict_repeats_the_runs_own_maps(brief_run, phantoms):
    case = next(iter(brief_run.scores.cases))
    written = gliobench.predict([brief_run.folder], data=phantoms / case, out="maps")
    assert written == {case: Path(f"maps/{case}.nii.gz")}
    assert written[case].read_bytes() == (brief_run.folder / "predictions" / f"{case}.nii.gz").read_bytes()


def test_a_scan_in_another_orientation_gets_the_same_map_on_its_own_grid(brief_run, phantoms):
    turn = nib.orientations.ornt_transform(*map(nib.orientations.axcodes2ornt, ("LPS", "SRA")))
    Path("turned").mkdir()
    for path in phantoms.glob("Toy_000/*"):
        nib.save(nib.load(path).as_reoriented(turn), Path("turned", path.name))
    (plain,) = gliobench.predict(brief_run.folder, data=phantoms / "Toy_000", out="a").values()
    (turned,) = gliobench.predict(brief_run.folder, data="turned", out="b").values()
    expected = nib.load(plain).as_reoriented(turn)
    assert load(plain).any()
    np.testing.assert_array_equal(load(turned), expected.get_fdata())
    np.testing.assert_array_equal(nib.load(turned).affine, expected.affine)


def test_predict_overwrites_nothing_that_it_did_not_write(brief_run, cohort):
    Path("maps").mkdir()
    shutil.copy(cohort / "Toy_002/Toy_002_seg.nii.gz", "maps/Toy_002.nii.gz")
    with pytest.raises(InputError, match="did not write it"):
        gliobench.predict(brief_run.folder, data=cohort, out="maps")
    with pytest.raises(InputError, match="was scored on"):
        gliobench.predict(brief_run.folder, data=cohort, out=brief_run.folder / "predictions")
