import numpy as np
import pytest

from gliobench.data.boxes import EMPTY_BOX, Box, Crop, Window, bounding_box, enclosing


@pytest.mark.parametrize("dtype", ["u1", "<i2", ">i2", "f4", "f8"])
def test_bounding_boxes_and_the_box_that_encloses_them(dtype):
    first, second, empty = np.zeros((3, 6, 7, 8), dtype)
    first[1, 5, 2], second[4, 2, 7] = 1, 3
    assert enclosing(*map(bounding_box, (first, empty, second))) == Box((1, 2, 2), (5, 6, 8))
    assert bounding_box(first.T) == Box((2, 5, 1), (3, 6, 2))
    assert bounding_box(empty) == EMPTY_BOX


def test_bounding_box_misses_no_stray_voxel():
    rng = np.random.default_rng(0)
    for _ in range(200):
        volume = np.zeros((12, 45, 5), np.uint8)
        voxels = rng.integers(volume.shape, size=(rng.integers(1, 30), 3))
        volume[*voxels.T] = 1
        assert bounding_box(volume) == Box(tuple(voxels.min(0)), tuple(voxels.max(0) + 1))


def test_a_window_reads_what_slicing_a_padded_volume_does():
    rng = np.random.default_rng(0)
    box = Box((25, 22, 28), (31, 32, 33))
    content = rng.integers(1, 99, box.shape)
    world = np.zeros((70, 70, 70), int)
    world[box.slices] = content
    for _ in range(300):
        window = Window(tuple(rng.integers(10, 38, 3)), tuple(rng.integers(1, 10, 3)), int(rng.integers(1, 4)))
        read = np.zeros(window.shape, int)
        in_window, in_box = window.overlap(box)
        read[in_window] = content[in_box]
        expected = world[
            *(
                slice(start, start + size * window.stride, window.stride)
                for start, size in zip(*window[:2], strict=True)
            )
        ]
        np.testing.assert_array_equal(read, expected)


def test_a_crop_gives_back_any_window_of_its_volume():
    volume = np.zeros((9, 9, 9), np.int16)
    volume[2:5, 3:7, 4:6] = np.arange(1, 25).reshape(3, 4, 2)
    crop = Crop.of(volume)
    assert crop.box == Box((2, 3, 4), (5, 7, 6))
    np.testing.assert_array_equal(crop.within(Window((0, 0, 0), volume.shape)), volume)
    np.testing.assert_array_equal(crop.within(Window((2, 3, 4), (3, 4, 2))), volume[2:5, 3:7, 4:6])
    np.testing.assert_array_equal(crop.within(Window((2, 3, 4), (3, 3, 2), 2)), volume[2:8:2, 3::2, 4:8:2])
    assert not Crop.of(0 * volume).within(Window((0, 0, 0), (2, 2, 2))).any()
