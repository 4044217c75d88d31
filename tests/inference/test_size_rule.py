import numpy as np
import pytest
from scipy import ndimage

from gliobench.config.labels import KNOWN_REGIONS
from gliobench.config.recipe import LesionSizes, Post
from gliobench.inference.postprocessing import postprocess


def after(tissues, **sizes):
    result = np.array(tissues, np.uint8, ndmin=3)
    postprocess(result, Post(min_lesion_mm3=sizes))
    return result


@pytest.mark.parametrize(
    ("sizes", "tissues", "expected"),
    [
        ({"et": 2}, [2, 3, 2, 3, 3], [2, 1, 2, 3, 3]),
        ({"tc": 2}, [2, 3, 2, 1, 3], [2, 2, 2, 1, 3]),
        ({"wt": 2}, [3, 0, 2, 1, 4], [0, 0, 2, 1, 4]),
        ({"et": 2, "tc": 2, "wt": 2}, [3, 0, 2, 3, 0], [0, 0, 2, 2, 0]),
        ({"netc": 2}, [3, 1, 3, 0, 1, 0, 2, 1, 0, 1, 1], [3, 3, 3, 0, 0, 0, 2, 2, 0, 1, 1]),
        ({"rc": 2}, [2, 4, 2, 0, 4, 0, 4, 4], [2, 2, 2, 0, 0, 0, 4, 4]),
        ({"cc": 2, "ed": 2}, [1, 5, 1, 2, 1], [1, 1, 1, 1, 1]),
    ],
)
def test_worked_by_hand(sizes, tissues, expected):
    assert after(tissues, **sizes).ravel().tolist() == expected


@pytest.mark.parametrize("region", KNOWN_REGIONS)
def test_exactly_the_small_lesions_leave_and_no_hole_is_left(region):
    assert region in LesionSizes.model_fields
    rng = np.random.default_rng(0)
    tissues = rng.choice(6, (12, 13, 14), p=[0.88, *[0.024] * 5]).astype(np.uint8)
    inside = np.isin(tissues, KNOWN_REGIONS[region].tissues)
    lesions, _ = ndimage.label(inside, np.ones((3, 3, 3)))
    is_small = inside & (np.bincount(lesions.ravel()) < 2)[lesions]
    assert is_small.any()
    assert (inside & ~is_small).any()
    result = after(tissues, **{region: 2})
    np.testing.assert_array_equal(np.isin(result, KNOWN_REGIONS[region].tissues), inside & ~is_small)
    np.testing.assert_array_equal(result != tissues, is_small)
    if region != "wt":
        assert result[is_small & ndimage.binary_dilation((tissues != 0) & ~inside)].all()


def test_thin_tumours():
    rng = np.random.default_rng(0)
    for _ in range(300):
        tissues = 2 * (rng.random(rng.permutation([1, *rng.integers(1, 12, 2)])) < 0.4)
        lesions, _ = ndimage.label(tissues, np.ones((3, 3, 3)))
        np.testing.assert_array_equal(after(tissues, wt=2), tissues * (np.bincount(lesions.ravel()) >= 2)[lesions])
