import gzip
import tracemalloc

import nibabel as nib
import numpy as np
import pytest

from gliobench import InputError
from gliobench.io.nifti import read_volume, write_volume
from tests.support import BRATS_AFFINE, load, save

VOXELS = np.arange(3 * 4 * 5).reshape(3, 4, 5)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint16", "float32", "float64"])
def test_reads_what_nibabel_wrote(tmp_path, name, dtype):
    np.testing.assert_array_equal(read_volume(save(tmp_path / name, VOXELS.astype(dtype))).voxels.T, VOXELS)


def test_honours_extensions_scaling_and_byte_order(tmp_path):
    image = nib.Nifti1Image(VOXELS.astype(">i2"), BRATS_AFFINE, nib.Nifti1Header(endianness=">"), dtype="int16")
    image.header.set_slope_inter(0.5, 3)
    image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"x" * 3000))
    nib.save(image, tmp_path / "a.nii.gz")
    np.testing.assert_array_equal(read_volume(tmp_path / "a.nii.gz").voxels.T, VOXELS * 0.5 + 3)


def test_writes_the_geometry_exactly_and_none_of_the_text(tmp_path):
    oblique = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.1, 0.2, 0.3) * [0.9, 1.1, 3], [4.5, -7.25, 9])
    image = nib.Nifti1Image(VOXELS.astype("int16"), oblique)
    image.set_qform(oblique, code=1)
    image.header["descrip"] = image.header["db_name"] = "patient's name"
    nib.save(image, tmp_path / "scan.nii.gz")
    scan = read_volume(tmp_path / "scan.nii.gz")
    write_volume(tmp_path / "map.nii.gz", scan.voxels.astype("uint8"), scan.geometry)

    before, after = nib.load(tmp_path / "scan.nii.gz"), nib.load(tmp_path / "map.nii.gz")
    for form in ("get_qform", "get_sform"):
        np.testing.assert_equal(getattr(after, form)(coded=True), getattr(before, form)(coded=True))
    np.testing.assert_array_equal(load(tmp_path / "map.nii.gz"), VOXELS)
    assert b"patient" not in gzip.decompress((tmp_path / "map.nii.gz").read_bytes())


@pytest.mark.parametrize("axes", ["RAS", "PSL", "IRA"])
def test_another_orientation_comes_back_to_the_same_voxels(tmp_path, axes):
    original = nib.Nifti1Image(VOXELS.astype("int16"), BRATS_AFFINE @ np.diag([1, 2, 3, 1]))
    turn = nib.orientations.ornt_transform(*map(nib.orientations.axcodes2ornt, ("LPS", axes)))
    nib.save(original, tmp_path / "lps.nii")
    nib.save(original.as_reoriented(turn), tmp_path / "turned.nii")
    lps, turned = read_volume(tmp_path / "lps.nii"), read_volume(tmp_path / "turned.nii")
    np.testing.assert_array_equal(turned.on_grid(lps.geometry), lps.voxels)
    np.testing.assert_array_equal(turned.geometry.to_brats_axes(turned.voxels), lps.voxels)
    np.testing.assert_array_equal(turned.geometry.from_brats_axes(lps.voxels), turned.voxels)
    assert turned.geometry.spacing_mm[turned.geometry.brats_order].tolist() == [3, 2, 1]


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.6, 0.999])
def test_a_truncated_file_is_named(tmp_path, name, kept):
    path = save(tmp_path / name, np.random.default_rng(0).integers(99, size=(20, 20, 20), dtype="int16"))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=f"{name} is truncated"):
        read_volume(path)


def test_no_more_is_unpacked_than_the_header_promises(tmp_path):
    small = save(tmp_path / "a.nii", VOXELS.astype("uint8")).read_bytes()
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(small + bytes(2**26), 1))
    tracemalloc.start()
    with pytest.raises(InputError, match="corrupt"):
        read_volume(tmp_path / "a.nii.gz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20


def test_an_enormous_volume_is_refused_from_its_header(tmp_path):
    header = nib.Nifti1Header()
    header.set_data_shape((30000, 30000, 30000))
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock))
    with pytest.raises(InputError, match="the limit is"):
        read_volume(tmp_path / "a.nii.gz")


@pytest.mark.parametrize(
    "repack",
    [
        lambda raw: b"".join(gzip.compress(raw[start : start + 1000]) for start in range(0, len(raw), 1000)),
        lambda raw: gzip.compress(raw[:352]) + gzip.compress(raw[352:]) + gzip.compress(b""),
        lambda raw: gzip.compress(raw) + bytes(512),
        lambda raw: gzip.compress(raw) + b"sent by a PACS",
        lambda raw: gzip.compress(raw + bytes(10_000)),
    ],
    ids=["bgzip", "three members", "zeros after", "text after", "bytes after the voxels"],
)
def test_gzip_files_that_nibabel_reads(tmp_path, repack):
    voxels = np.random.default_rng(0).integers(999, size=(30, 20, 20), dtype="int16")
    packed = bytearray(repack(save(tmp_path / "a.nii", voxels).read_bytes()))
    (tmp_path / "a.nii.gz").write_bytes(packed)
    np.testing.assert_array_equal(read_volume(tmp_path / "a.nii.gz").voxels.T, voxels)
    packed[len(packed) // 2] ^= 1
    (tmp_path / "a.nii.gz").write_bytes(packed)
    with pytest.raises(InputError, match="corrupt"):
        read_volume(tmp_path / "a.nii.gz")


@pytest.mark.parametrize("name", ["two.nii", "two.nii.gz"])
def test_nifti_2(tmp_path, name):
    nib.save(nib.Nifti2Image(VOXELS.astype("int16"), BRATS_AFFINE), tmp_path / name)
    grid = read_volume(save(tmp_path / "one.nii", VOXELS.astype("int16"))).geometry
    np.testing.assert_array_equal(read_volume(tmp_path / name).on_grid(grid).T, VOXELS)


def in_unit(path, unit, per_mm):
    image = nib.Nifti1Image(VOXELS.astype("int16"), np.diag([per_mm] * 3 + [1]) @ BRATS_AFFINE @ np.diag([1, 2, 5, 1]))
    image.header.set_xyzt_units(unit, "sec")
    nib.save(image, path)
    return read_volume(path)


@pytest.mark.parametrize(("unit", "per_mm"), [("meter", 0.001), ("micron", 1000), ("unknown", 1)])
def test_any_unit_becomes_millimetres_and_is_written_back_as_it_was(tmp_path, unit, per_mm):
    volume = in_unit(tmp_path / "a.nii", unit, per_mm)
    assert volume.geometry.spacing_mm.tolist() == [5, 2, 1]
    assert volume.on_grid(in_unit(tmp_path / "mm.nii", "mm", 1).geometry) is not None
    write_volume(tmp_path / "map.nii.gz", volume.voxels, volume.geometry)
    assert nib.load(tmp_path / "map.nii.gz").header.get_xyzt_units()[0] == unit


@pytest.mark.parametrize(("unit", "per_mm"), [("mm", 0.001), ("mm", 1000), ("meter", 1), ("micron", 1)])
def test_voxels_that_no_scanner_has_are_refused(tmp_path, unit, per_mm):
    with pytest.raises(InputError, match=r"0\.1 to 10 mm"):
        in_unit(tmp_path / "a.nii", unit, per_mm)
