import re
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

import gliobench
from gliobench import InputError
from gliobench.data.boxes import Window
from gliobench.data.cache_format import DamagedEntryError, read_array, read_scans, read_summary
from gliobench.inference.normalisation import normalise
from tests.support import BRATS_AFFINE, MODALITIES, REAL, load, needs_real_data, rewrite, save


def whole(case):
    return case.scans(Window((0, 0, 0), case.summary.shape))


def originals(case):
    return np.stack([load(path).T for path in case.case.scans.values()], axis=-1)


def test_any_window_holds_the_scans_own_voxels(toy):
    rng = np.random.default_rng(0)
    case = toy.cases["Toy_001"]
    padded = np.pad(originals(case), [(100, 100)] * 3 + [(0, 0)])
    for _ in range(30):
        start, shape, stride = rng.integers(-25, 50, 3), rng.integers(1, 30, 3), int(rng.integers(1, 4))
        expected = padded[
            *(slice(first + 100, first + 100 + size * stride, stride) for first, size in zip(start, shape, strict=True))
        ]
        np.testing.assert_array_equal(case.scans(Window(tuple(start), tuple(shape), stride)), expected)


@pytest.mark.parametrize(
    "convert",
    [lambda voxels: voxels, lambda voxels: voxels * np.float32(0.37), lambda voxels: (voxels - 500) * (voxels != 0)],
)
@pytest.mark.parametrize("scheme", ["zscore", "clipped-zscore"])
def test_normalisation_is_the_plain_formula(cohort, scheme, convert):
    rewrite(cohort / "Toy_000/Toy_000_t2.nii.gz", convert)
    case = gliobench.prepare("custom", data=cohort).cases["Toy_000"]
    expected = originals(case).astype(float)
    np.testing.assert_array_equal(whole(case), expected)
    for scan in np.moveaxis(expected, -1, 0):
        values = scan[scan != 0]
        if scheme == "clipped-zscore":
            values = values.clip(*np.percentile(values, [1, 99]))
        scan[scan != 0] = (values - values.mean()) / values.std()
    normalised = normalise(torch.from_numpy(whole(case)), torch.tensor(case.summary.scalings[scheme]))
    np.testing.assert_allclose(normalised[0].movedim(0, -1), expected, atol=1e-5)


def test_scans_that_cover_different_parts_lose_nothing(cohort):
    rewrite(cohort / "Toy_000/Toy_000_t1.nii.gz", lambda voxels: voxels * (np.indices(voxels.shape)[0] > 12))
    rewrite(cohort / "Toy_000/Toy_000_t2.nii.gz", lambda voxels: voxels * (np.indices(voxels.shape)[2] < 32))
    case = gliobench.prepare("custom", data=cohort).cases["Toy_000"]
    np.testing.assert_array_equal(whole(case), originals(case))


def test_an_entry_is_a_safetensors_file(toy):
    case = toy.cases["Toy_001"]
    arrays, scans = safetensors.numpy.load_file(case.path), originals(case)
    np.testing.assert_array_equal(arrays["voxels"], scans[scans.any(-1)])
    np.testing.assert_array_equal(arrays["tumour"], load(case.case.label).T[case.summary.tumour.slices])


def test_a_cached_case_is_reused_until_its_files_change(cohort):
    first = gliobench.prepare("custom", data=cohort)
    written = {case_id: case.path.stat().st_mtime_ns for case_id, case in first.cases.items()}
    rewrite(cohort / "Toy_002/Toy_002_t1.nii.gz", lambda voxels: voxels * 2)
    first.cases["Toy_004"].path.write_bytes(b"damaged")
    second = gliobench.prepare("custom", data=cohort)
    assert [case_id for case_id, case in second.cases.items() if case.path.stat().st_mtime_ns != written[case_id]] == [
        "Toy_002",
        "Toy_004",
    ]
    assert second.digest != first.digest


def test_whole_numbers_stored_as_floats_are_the_same_data(cohort):
    before = gliobench.prepare("custom", data=cohort).digest
    for kind in (*MODALITIES, "seg"):
        rewrite(cohort / f"Toy_000/Toy_000_{kind}.nii.gz", lambda voxels: voxels.astype("float32"))
    assert gliobench.prepare("custom", data=cohort).digest == before


def test_every_bad_case_is_reported_at_once(cohort):
    rewrite(cohort / "Toy_000/Toy_000_t1.nii.gz", lambda voxels: np.where(voxels, voxels, np.nan))
    rewrite(cohort / "Toy_001/Toy_001_t2.nii.gz", np.zeros_like)
    rewrite(cohort / "Toy_002/Toy_002_flair.nii.gz", lambda voxels: voxels[1:])
    rewrite(cohort / "Toy_003/Toy_003_seg.nii.gz", lambda voxels: voxels * 5)
    save(cohort / "Toy_004/Toy_004_seg.nii.gz", load(cohort / "Toy_004/Toy_004_seg.nii.gz"), BRATS_AFFINE)
    with pytest.raises(InputError, match="cannot be used") as caught:
        gliobench.prepare("custom", data=cohort)
    for fault in (
        "t1.nii.gz holds NaN",
        "t2.nii.gz is empty",
        "flair.nii.gz is not on the grid",
        "the label 10, which is in: Toy_003",
        "origin (0, 239, 0)",
    ):
        assert fault in str(caught.value)


@needs_real_data
@pytest.mark.parametrize("edition", ["brats2020", "brats2021", "brats2023"])
def test_real_scans_are_cached_whole_in_under_15_mb(edition):
    (case,) = gliobench.prepare(edition, data=REAL / "scans", partial=True).cases.values()
    np.testing.assert_array_equal(whole(case), originals(case))
    np.testing.assert_array_equal(case.tumour(), load(case.case.label).T[case.summary.tumour.slices])
    assert case.path.stat().st_size < 15e6


@pytest.mark.parametrize("seed", range(12))
def test_damage_anywhere_in_an_entry_is_found_and_mended(phantoms, seed):
    def contents(cached):
        window = Window.spanning(cached.summary.brain, 1)
        return cached.summary, cached.scans(window).tobytes(), cached.tumour().tobytes(), cached.brain_mask().tobytes()

    def prepared():
        return gliobench.prepare("custom", data=phantoms / "Toy_000").cases["Toy_000"]

    before = prepared()
    expected, content = contents(before), bytearray(before.path.read_bytes())
    start, stop = [(0, 3000), (3000, len(content)), (len(content) - 12_000, len(content))][seed % 3]
    content[np.random.default_rng(seed).integers(start, stop)] ^= 1
    before.path.write_bytes(content)
    assert contents(before if seed % 2 else prepared()) == expected  # while a run goes on, or before the next


def test_a_file_that_changes_under_a_run_is_noticed(cohort):
    cached = gliobench.prepare("custom", data=cohort).cases["Toy_000"]
    rewrite(cached.case.label, lambda labels: labels)
    cached.check_unchanged()
    rewrite(cached.case.label, np.flip)
    for use in (cached.check_unchanged, cached.tumour):
        with pytest.raises(InputError, match="Toy_000 have changed since this command began"):
            use()


@pytest.mark.skipif(not Path("/proc/thread-self/io").exists(), reason="needs Linux's count of the bytes read")
def test_voxels_come_through_reads_which_let_other_threads_run(toy):
    """Python releases the interpreter lock around a read, but cannot around a page fault of a mapped file."""

    def bytes_read():
        return int(re.search(r"rchar: (\d+)", Path("/proc/thread-self/io").read_text())[1])

    case = toy.cases["Toy_001"]
    for read, stored in (
        (lambda: whole(case), 8 * case.summary.brain_voxels),
        (case.tumour, case.tumour().size),
        (case.brain_mask, case.brain_mask().size // 8),
    ):
        before = bytes_read()
        read()
        assert bytes_read() - before >= stored


def test_a_damaged_header_or_a_cut_entry_never_gives_other_voxels(phantoms):
    case = gliobench.prepare("custom", data=phantoms / "Toy_000").cases["Toy_000"]
    window, content = Window.spanning(case.summary.brain, 8), case.path.read_bytes()

    def contents():
        arrays = [read_array(case.path, case.summary, name) for name in ("mask", "tumour")]
        arrays.append(read_scans(case.path, case.summary, window, ()))
        return read_summary(case.path), [(array.shape, array.dtype, array.tobytes()) for array in arrays]

    expected, header_end = contents(), 8 + int.from_bytes(content[:8], "little")
    places = [*range(8), *range(header_end - 450, header_end)]
    flipped = (content[:at] + bytes([content[at] ^ bit]) + content[at + 1 :] for at in places for bit in (1, 8))
    for damaged in chain(flipped, (content[:length] for length in (0, 5, 100, header_end, len(content) - 1))):
        case.path.write_bytes(damaged)
        with suppress(DamagedEntryError):
            assert contents() == expected
