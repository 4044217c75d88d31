import shutil
import tarfile
import zipfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

import gliobench
from gliobench import InputError
from gliobench.cli import main
from gliobench.inference import segmenter
from gliobench.portal import submission
from tests.portal.validator import COUNTS, validate, validation_ids
from tests.support import BRATS_AFFINE, BRIEF, MODALITIES, REAL, load, needs_real_data, save

FIRST = validation_ids("brats2021")[0]


def tumour(necrosis=1, oedema=2, enhancing=4):
    """100 voxels of necrosis, 200 of oedema and 300 enhancing, on one side."""
    labels = np.zeros((240, 240, 155), np.uint8, order="F")
    labels[60:70, 100:110, 70], labels[60:70, 100:110, 71:73], labels[60:70, 100:110, 73:76] = (
        necrosis,
        oedema,
        enhancing,
    )
    return labels


def map_in_zip(name, archive="out.zip"):
    with zipfile.ZipFile(archive) as opened:
        return load(opened.extract(f"{name}.nii.gz", "unpacked"))


def submit(edition="brats2021", source="maps", **options):
    return gliobench.submit(source, edition, out="out.zip", partial=True, **options)


@pytest.mark.parametrize("edition", COUNTS)
def test_a_whole_edition_from_nnunets_output(edition):
    original = save(Path("one.nii.gz"), tumour(2, 1, 3)).resolve()
    Path("maps").mkdir()
    for case in validation_ids(edition):
        Path("maps", f"{case.lower()}_pred.nii.gz").symlink_to(original)
    Path("maps/dataset.json").write_text("{}")
    gliobench.submit("maps", edition, out="out.zip", pred_labels="nnunet")
    assert len(validation_ids(edition)) == COUNTS[edition]
    expected = {1: 100, 2: 200, 3 if edition == "brats2023" else 4: 300}
    assert validate("out.zip", edition) == {f"{case}.nii.gz": expected for case in validation_ids(edition)}


def test_the_same_voxels_however_stored_give_the_same_bytes(capsys):
    save(Path("maps", f"{FIRST}.nii.gz"), tumour())
    main(["submit", "maps", "brats2021", "--out", "out.zip", "--partial"])
    assert "probably closed" in capsys.readouterr().out
    first = Path("out.zip").read_bytes()
    Path("other").mkdir()
    nib.save(
        nib.as_closest_canonical(nib.Nifti1Image(tumour().astype("float32"), BRATS_AFFINE)), f"other/{FIRST[-5:]}.nii"
    )
    submit(source=shutil.make_archive("theirs", "zip", "other"))
    assert Path("out.zip").read_bytes() == first
    np.testing.assert_array_equal(map_in_zip(FIRST), tumour())


@pytest.mark.parametrize("affine", [None, np.eye(4), np.diag([-1, -1, 1, 1])], ids=["none", "identity", "lost origin"])
def test_a_header_that_could_hide_a_mirror_image_needs_assume_aligned(affine):
    save(Path("maps", f"{FIRST}.nii.gz"), tumour(), affine)
    with pytest.raises(InputError, match="--assume-aligned"):
        submit()
    submit(assume_aligned=True)
    validate("out.zip", "brats2021", count=1)
    np.testing.assert_array_equal(map_in_zip(FIRST), tumour())


def test_a_tumour_outside_the_brain_is_refused():
    brain = np.zeros((240, 240, 155), np.int16, order="F")
    brain[50:150, 50:150, 50:100] = 1
    for modality in MODALITIES:
        save(Path("scans", f"{FIRST}_{modality}.nii.gz"), brain)
    save(Path("maps", f"{FIRST}.nii.gz"), tumour())
    assert submit(data="scans").cases == [FIRST]
    save(Path("maps", f"{FIRST}.nii.gz"), tumour()[::-1])
    with pytest.raises(InputError, match="100% of the tumour lies outside the brain"):
        submit(data="scans")


def test_what_is_refused_leaves_the_last_zip_alone(monkeypatch):
    Path("out.zip").write_text("the last one")
    save(Path("maps", f"{FIRST}.nii.gz"), tumour(enhancing=3))
    with pytest.raises(InputError, match="lacks 218 of the 219"):
        gliobench.submit("maps", "brats2021", out="out.zip")
    with pytest.raises(InputError, match="--pred-labels"):
        submit()
    with pytest.raises(InputError, match="never renamed"):
        submit("brats2023")
    monkeypatch.setattr(submission, "encode_label_map", lambda *_: b"spoilt")
    with pytest.raises(RuntimeError, match="fails its own check"):
        submit(pred_labels="brats2023")
    shutil.copy(f"maps/{FIRST}.nii.gz", "maps/BraTS2021_00000.nii.gz")
    with pytest.raises(InputError, match="not validation cases of brats2021: BraTS2021_00000"):
        submit()
    assert Path("out.zip").read_text() == "the last one"
    assert sorted(path.name for path in Path().iterdir()) == ["maps", "out.zip"]


def test_stray_and_missing_maps_are_listed_together():
    for name in ("BraTS20_Validation_001", "pred_1"):
        save(Path("maps", f"{name}.nii.gz"), tumour())
    with pytest.raises(InputError, match=r"(?s)pred_1.*Name them like.*lacks 124 .*BraTS20_Validation_002"):
        gliobench.submit("maps", "brats2020", out="out.zip")


@needs_real_data
def test_runs_trained_under_other_labels_predict_2023_and_resume(cohort, monkeypatch):
    coarse = BRIEF | {"data.stride": 4, "infer.threshold": 0.2}
    runs = [
        gliobench.run("scenet", "custom", data=cohort, recipe="toy", settings=coarse, seed=seed).folder
        for seed in (0, 1)
    ]
    made = submit("brats2023", runs, data=REAL / "scans")
    assert made.cases == ["BraTS-GLI-00001-000"]
    validate("out.zip", "brats2023", count=1)
    (plain,) = gliobench.predict(runs, data=REAL / "scans/brats2023/BraTS-GLI-00001-000", out="maps").values()
    assert load(plain).any()
    np.testing.assert_array_equal(map_in_zip(made.cases[0]), np.minimum(load(plain), 3))

    first = Path("out.zip").read_bytes()
    monkeypatch.setattr(segmenter, "segment", None)  # nothing is predicted twice
    submit("brats2023", runs, data=REAL / "scans")
    assert Path("out.zip").read_bytes() == first


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_check_finds_everything_at_once(kind):
    cases = validation_ids("brats2021")
    good = save(Path("maps/deep", f"{cases[0][-5:]}.nii.gz"), tumour().astype("float32"))
    for name in (f"{cases[0]}.nii.gz", f"{cases[1]}_seg.nii.gz", "BraTS2021_00000.nii.gz"):
        shutil.copy(good, Path("maps", name))
    save(Path("maps", f"{cases[2]}.nii"), tumour())
    save(Path("maps", f"{cases[3]}.nii.gz"), tumour(enhancing=3), np.eye(4))
    save(Path("maps", f"{cases[4]}.nii.gz"), tumour()[:, :, :150] / 8)
    save(Path("maps", f"{cases[5]}.nii.gz"), tumour(), BRATS_AFFINE + np.eye(4, k=3) * 1e-4)
    Path("maps", f"{cases[6]}.nii.gz").write_bytes(good.read_bytes()[:500])
    for name in ("README.txt", ".DS_Store", "._x.nii.gz", "~lock"):
        Path("maps", name).write_text("text")

    archive = shutil.make_archive("theirs", kind, "maps")
    problems = gliobench.check("brats2021", zip=archive).problems
    expected = [
        ("rejected", "a second file", cases[0][-5:]),
        ("rejected", "not that of a validation case", "_seg"),
        ("rejected", "not that of a validation case", "00000"),
        ("rejected", "does not end in .nii.gz", cases[2]),
        ("rejected", "does not end in .nii.gz", "README"),
        ("rejected", "truncated", cases[6]),
        ("scored wrongly", "label 3 counts as background", cases[3]),
        ("scored wrongly", "axes RAS", cases[3]),
        ("scored wrongly", "240x240x150", cases[4]),
        ("scored wrongly", "probabilities", cases[4]),
        ("scored wrongly", "origin (0.0001", cases[5]),
    ]
    for outcome, cause, name in expected:
        assert any(
            problem.outcome == outcome and cause in problem.cause and name in problem.name for problem in problems
        ), cause
    assert len(problems) == len(expected) + 219 - 5
    with pytest.raises(SystemExit, match="not fit to upload"):
        main(["check", "brats2021", "--zip", archive, "--partial"])


def test_check_knows_each_editions_enhancing_label():
    save(Path("maps/any-prefix-00001-000.nii.gz"), tumour())
    (problem,) = gliobench.check("brats2023", zip=shutil.make_archive("a", "zip", "maps"), partial=True).problems
    assert "label 4 counts as background" in problem.cause
    save(Path("maps/any-prefix-00001-000.nii.gz"), tumour(enhancing=3))
    assert gliobench.check("brats2023", zip=shutil.make_archive("a", "zip", "maps"), partial=True).ok


def test_an_empty_or_damaged_archive():
    tarfile.open("empty.tar", "w").close()
    assert gliobench.check("brats2021", zip="empty.tar", partial=True).problems[0].cause == "it holds no files"
    Path("a.zip").write_text("not one")
    with pytest.raises(InputError, match="neither a zip nor a tar"):
        gliobench.check("brats2021", zip="a.zip")
