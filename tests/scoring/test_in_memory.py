import subprocess
import sys

import numpy as np
import pytest
import torch

import gliobench
from gliobench import InputError
from tests.support import BRATS_REGIONS, reference_scores

ORDER = ("wt", "tc", "et")


def tumour(seed, shape=(9, 10, 11)):
    return np.random.default_rng(seed).choice([0, 1, 2, 4], shape)


def masks(labels, order=ORDER):
    return np.stack([np.isin(labels, BRATS_REGIONS[region]) for region in order], axis=-4)


PREDICTED, TRUE = np.stack([tumour(seed) for seed in range(3)]), np.stack([tumour(seed) for seed in range(3, 6)])
FORMS = {
    "maps": lambda maps: maps,
    "channel": lambda maps: maps[:, None],
    "list": list,
    "masks": masks,
    "list of masks": lambda maps: list(torch.tensor(masks(maps))),
    "float masks": lambda maps: torch.tensor(masks(maps), dtype=torch.float16),
}


@pytest.mark.parametrize("truth_form", FORMS)
@pytest.mark.parametrize("prediction_form", FORMS)
def test_every_form_of_a_batch_scores_as_medpy_does(prediction_form, truth_form):
    rows = gliobench.score_arrays(FORMS[prediction_form](PREDICTED), FORMS[truth_form](TRUE), spacing_mm=(1, 2, 3))
    assert rows == [pytest.approx(reference_scores(*pair, (1, 2, 3))) for pair in zip(PREDICTED, TRUE, strict=True)]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.float64, torch.int8, torch.uint16])
def test_tensors_of_any_type(dtype):
    tensor = torch.tensor(PREDICTED[0]).to(dtype).requires_grad_(dtype.is_floating_point)
    assert gliobench.score_arrays(tensor, TRUE[0]) == gliobench.score_arrays(PREDICTED[0], TRUE[0])


def test_named_channels_may_have_any_order_and_others_must_nest():
    monai, expected = ("tc", "wt", "et"), gliobench.score_arrays(PREDICTED[0], TRUE[0])
    assert gliobench.score_arrays(masks(PREDICTED[0]), TRUE[0]) == expected
    assert gliobench.score_arrays(masks(PREDICTED[0], monai), masks(TRUE[0], monai), regions=monai) == expected
    for truth in (masks(TRUE, monai), TRUE):
        with pytest.raises(InputError, match="MONAI's order"):
            gliobench.score_arrays(masks(PREDICTED, monai), truth)


def test_predicted_regions_that_do_not_nest_are_painted():
    only_enhancing = masks(TRUE[0]) * np.array([0, 0, 1])[:, None, None, None]
    row = gliobench.score_arrays(only_enhancing, TRUE[0], regions=ORDER)
    assert row == gliobench.score_arrays(TRUE[0] * (TRUE[0] == 4), TRUE[0])


def test_six_regions():
    truth = np.random.default_rng(0).integers(5, size=(8, 8, 8))
    prediction = np.roll(truth, 1)
    channels = np.stack([np.isin(prediction, values) for values in ((1, 2, 3), (1, 3), 3, 1, 2, 4)])
    expected = gliobench.score_arrays(prediction, truth, protocol="brats2024")
    assert gliobench.score_arrays(channels, truth, protocol="brats2024") == expected


@pytest.mark.parametrize(
    ("prediction", "truth", "options", "message"),
    [
        (masks(TRUE[0]), masks(TRUE[0]), {}, "masks of one case, or a batch"),
        (list(TRUE > 0), list(TRUE > 0), {}, "binary masks"),
        ((TRUE > 0)[:, None] * 1.0, (TRUE > 0)[:, None] * 1.0, {}, "binary masks"),
        (masks(TRUE[0]), (TRUE[0] > 0) * 1, {}, "binary masks"),
        (masks(TRUE) * 0.7, TRUE, {}, "Threshold"),
        (np.eye(5)[TRUE].transpose(0, 4, 1, 2, 3), TRUE, {}, "argmax"),
        (masks(TRUE), TRUE, {"regions": ("wt", "wt", "et")}, "each of wt, tc, et once"),
        (TRUE[:2], TRUE, {}, "as many cases"),
        (TRUE[0, 0], TRUE[0, 0], {}, "has shape"),
        (TRUE.clip(max=3), TRUE, {}, "pred_labels="),
    ],
)
def test_what_is_refused(prediction, truth, options, message):
    with pytest.raises(InputError, match=message):
        gliobench.score_arrays(prediction, truth, **options)


def test_arrays_need_neither_torch_nor_pandas():
    program = (
        "import sys, gliobench, numpy as np; gliobench.score_arrays(*np.full((2, 2, 3, 3, 3), 2))\n"
        "sys.exit('torch' in sys.modules or 'pandas' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
