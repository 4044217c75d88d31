"""Labels are stated or proved. Where they could mean two things, or fit another reading far better, scoring stops."""

import json
import shutil
from itertools import permutations
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

import gliobench
from gliobench import InputError
from gliobench.cli import main
from gliobench.config.labels import SCHEMES, find_scheme
from gliobench.data.label_maps import encode_label_map
from gliobench.data.phantoms import phantom, phantom_geometry
from tests.support import REAL, load, needs_real_data, save

AUDIT = "enhancing=1,necrosis=2,oedema=3"
SWAP = np.array([0, 2, 1, 3, 3], "uint8")


def tumour(oedema, enhancing, necrosis):
    labels = np.zeros((48, 48, 48), np.uint8)
    labels[14:34, 14:34, 14:34], labels[18:30, 18:30, 18:30], labels[21:27, 21:27, 21:27] = oedema, enhancing, necrosis
    return labels


def score(case, prediction, truth, **options):
    save(Path(f"pred/{case}.nii.gz"), prediction)
    save(Path(f"truth/{case}.nii.gz"), truth)
    return gliobench.score("pred", "truth", **options)


def dice(scores):
    return [scores.summary[f"dice_{region}"].mean for region in ("wt", "tc", "et")]


def describe(**labels):
    Path("truth").mkdir(exist_ok=True)
    Path("truth/dataset.json").write_text(json.dumps({"labels": {"background": 0, **labels}}))


@pytest.mark.parametrize("text", ["Enhancing = 1, Necrosis = 2, Edema = 3", "ED=3;ET=1;NCR=2", "et=1 netc=2 snfh=3"])
def test_a_scheme_can_be_written_out_in_any_usual_way(text):
    assert find_scheme(text).name == AUDIT
    assert find_scheme("oedema=4,cyst=3,non-enhancing=2,enhancing=1") == SCHEMES["peds"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("enhancing=1,oedema=2", "no value for necrosis"),
        ("enhancing=1,necrosis=1,oedema=2", "to both enhancing and necrosis"),
        ("enhancing=1,core=2,oedema=3", "Unknown tissue 'core'"),
        ("enhancing=1,necrosis=2,oedema=300", "from 0 to 255"),
        ("enhancing=1,necrosis=2,oedema=x", "Cannot read"),
        (f"{AUDIT},cavity=4,cyst=5", "both a cavity and a cyst"),
    ],
)
def test_a_faulty_scheme_names_its_fault(text, message):
    with pytest.raises(InputError, match=message):
        find_scheme(text)


@pytest.mark.parametrize("numbers", [*permutations((1, 2, 3)), (64, 128, 255)], ids=str)
def test_every_numbering_scores_the_same_once_stated(numbers):
    oedema, enhancing, necrosis = numbers
    text = f"oedema={oedema},enhancing={enhancing},necrosis={necrosis}"
    missed_enhancing = tumour(oedema, necrosis, necrosis)
    assert dice(score("a", missed_enhancing, tumour(*numbers), pred_labels=text, truth_labels=text)) == [1, 1, 0]
    describe(edema=oedema, enhancing=enhancing, necrosis=necrosis)
    assert dice(gliobench.score("pred", "truth")) == [1, 1, 0]


def test_a_tissue_may_have_two_values_as_in_brats_2015():
    labels = "necrosis=1,oedema=2,non-enhancing=3,enhancing=4"
    assert gliobench.score_arrays(tumour(2, 4, 1), tumour(2, 4, 3), labels=labels)["dice_tc"] == 1


def test_a_childs_map_without_a_cyst():
    missed_enhancing, truth = tumour(4, 2, 2), tumour(4, 1, 2)
    assert dice(score("BraTS-PED-00001-000", missed_enhancing, truth)) == [1, 1, 0]
    for folder in ("pred", "truth"):
        Path(folder, "BraTS-PED-00001-000.nii.gz").rename(Path(folder, "child.nii.gz"))
    with pytest.raises(InputError, match=r"enhancing around the oedema\.\nThey fit peds"):
        gliobench.score("pred", "truth")
    describe(ET=1, NET=2, Cyst=3, Edema=4)
    assert dice(gliobench.score("pred", "truth")) == [1, 1, 0]


def test_a_childs_map_without_a_4_could_be_of_either_edition():
    with pytest.raises(InputError, match=r"(?s)brats2023.*peds.*--truth-labels"):
        score("BraTS-PED-00001-000", tumour(2, 3, 1), tumour(2, 3, 1))
    assert gliobench.score("pred", "truth", protocol="brats2023-peds").labels.startswith("brats2023 ")
    assert gliobench.score("pred", "truth", protocol="brats2024-peds").labels.startswith("peds ")


def test_the_childrens_download_of_2023_is_not_read_as_that_of_2024():
    for number in range(40):
        save(Path(f"truth/BraTS-PED-{number:05d}-000.nii"), tumour(2, 3, 1))
    with pytest.raises(InputError, match=r"has any oedema\.\nThey fit brats2023"):
        gliobench.score("truth", "truth", protocol="brats2024-peds")


def test_a_cavity_is_no_enhancing_tumour(capsys):
    cavity = tumour(2, 4, 4)
    scores = score("BraTS-GLI-00005-100", tumour(2, 0, 0), cavity)
    assert (scores.protocol, dice(scores), scores.summary["dice_rc"].mean) == ("brats2024", [1, 1, 1], 0)
    main(["score", "pred", "truth"])
    assert "3 enhancing, 4 cavity).\nProtocol brats2024" in capsys.readouterr().out
    with pytest.raises(InputError, match=r"They fit brats2024") as caught:
        score("BraTS-GLI-00005-100", tumour(2, 3, 4), tumour(2, 3, 4), truth_labels="brats2023")
    assert "mix" not in str(caught.value)


def test_a_later_protocol_states_the_labels_whatever_the_names_say():
    labels = tumour(2, 3, 4)
    assert score("BraTS2021_00000", labels, labels, protocol="brats2024").summary["dice_rc"].mean == 1
    with pytest.raises(InputError, match=r"They fit brats \("):
        score("BraTS2021_00000", tumour(2, 4, 1), tumour(2, 3, 1), protocol="brats2024")
    with pytest.raises(InputError, match="has a cyst, which the protocol brats2024 does not score"):
        gliobench.score("pred", "truth", protocol="brats2024", truth_labels="peds")


def test_a_dataset_json_that_is_half_understood_is_not_passed_over():
    describe(ET=1, inner=2, outer=4)
    with pytest.raises(InputError, match=r"dataset\.json.*has no value for necrosis or oedema"):
        score("a", tumour(4, 1, 2), tumour(4, 1, 2))


def test_a_stated_scheme_that_a_whole_folder_contradicts_by_its_shapes():
    for case in "abc":
        save(Path(f"truth/{case}.nii.gz"), tumour(1, 3, 2))
    with pytest.raises(InputError, match=r"necrosis around the oedema\.\nThey fit nnunet"):
        gliobench.score("truth", "truth", truth_labels="brats2023")


@pytest.mark.parametrize(
    ("case", "kind"), [("BraTS-MET-00001-000", "metastases"), ("BraTS-MEN-00001-000", "meningioma")]
)
def test_other_tumours_get_no_lesion_rule_of_glioma(case, kind):
    assert dice(score(case, tumour(2, 3, 1), tumour(2, 3, 1))) == [1, 1, 1]
    for protocol in ("brats2023", "brats2024", "brats2026-goat"):
        with pytest.raises(InputError, match=kind):
            gliobench.score("pred", "truth", protocol=protocol)


@pytest.mark.parametrize("dtype", [bool, "uint8", "float32"])
def test_binary_masks_are_no_label_maps(dtype):
    mask = (tumour(2, 4, 1) == 4).astype(dtype)
    with pytest.raises(InputError, match="binary masks"):
        gliobench.score_arrays(np.roll(mask, 5), mask, labels="brats")


def test_our_header_counts_only_while_the_voxels_are_those_that_we_wrote():
    _, tissues = phantom(0)
    case, geometry = "BraTS-GLI-00000-000.nii.gz", phantom_geometry()
    for folder, content in (("truth", tissues), ("pred", SWAP[tissues])):
        Path(folder).mkdir()
        Path(folder, case).write_bytes(encode_label_map(content, geometry, SCHEMES["brats2023"]))
    assert gliobench.score("pred", "truth").summary["dice_tc"].mean < 0.5  # a bad prediction, but truly ours
    image = nib.load(f"truth/{case}")
    nib.save(nib.Nifti1Image(SWAP[load(f"truth/{case}")], image.affine, image.header), f"pred/{case}")
    with pytest.raises(InputError, match="They fit nnunet"):
        gliobench.score("pred", "truth")


@pytest.fixture(scope="module")
def clean_pairs(tmp_path_factory):
    """The real `clean` pairs under names and labels of 2023, each in a folder of its own, and once more swapped."""
    root = tmp_path_factory.mktemp("clean")
    files = (sorted((REAL / "pairs/clean" / side).iterdir()) for side in ("predictions", "truth"))
    for number, paths in enumerate(zip(*files, strict=True)):
        prediction, truth = (np.minimum(load(path), 3).astype("uint8")[40:200, 20:220] for path in paths)
        kinds = {"truth": truth, "right": prediction, "swapped": SWAP[prediction], "binary": np.uint8(prediction > 0)}
        for kind, labels in kinds.items():
            save(root / kind / f"BraTS-GLI-{number:05d}-000.nii", labels)
    return root


@needs_real_data
def test_every_real_prediction_is_accepted_as_it_is_and_refused_when_renumbered(clean_pairs):
    for truth in (clean_pairs / "truth").iterdir():
        gliobench.score(clean_pairs / "right" / truth.name, truth)
        for kind, message in (("swapped", "fit nnunet|binary masks"), ("binary", "binary masks")):
            with pytest.raises(InputError, match=message):
                gliobench.score(clean_pairs / kind / truth.name, truth)


@needs_real_data
def test_a_folder_with_one_file_swapped(clean_pairs, caplog):
    shutil.copytree(clean_pairs / "right", "pred")
    shutil.copy(clean_pairs / "swapped/BraTS-GLI-00005-000.nii", "pred")
    with pytest.raises(InputError, match=r"do not fit their reference maps: BraTS-GLI-00005-000\."):
        gliobench.score("pred", clean_pairs / "truth")
    assert len(gliobench.score("pred", clean_pairs / "truth", pred_labels="brats2023").cases) == 16
    assert "BraTS-GLI-00005-000" in caplog.text
    with pytest.raises(InputError, match="They fit nnunet"):
        gliobench.score(clean_pairs / "swapped", clean_pairs / "truth", pred_labels="brats2023")


@needs_real_data
@pytest.mark.parametrize(
    ("pairs", "options"),
    [
        ("pairs/weak", {}),
        ("pairs/noisy", {"pred_labels": "brats2023"}),
        ("later-pairs/paediatric", {"pred_labels": "peds", "truth_labels": "peds"}),
        ("later-pairs/post-treatment", {"protocol": "brats2021"}),
    ],
)
def test_no_poor_real_prediction_is_taken_for_a_renumbered_one(pairs, options, caplog):
    assert gliobench.score(REAL / pairs / "predictions", REAL / pairs / "truth", **options).cases
    assert caplog.text == ""
