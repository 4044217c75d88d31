"""What nnU-Net and MONAI need beside the scans: their label scheme, their lists of cases, and the commands to run."""

import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from gliobench.config.labels import KNOWN_REGIONS, SCHEMES, LabelScheme
from gliobench.config.task import Task
from gliobench.data.cohort import Cohort
from gliobench.data.exported_cases import label_path, scan_paths
from gliobench.data.splits import Split
from gliobench.errors import InputError

_CHANNELS = {"0": "T1", "1": "T1ce", "2": "T2", "3": "FLAIR"}
_NNUNET_DATASET = re.compile(r"Dataset(\d{3})_.+")
_NNUNET_MODEL = "nnUNetTrainer__nnUNetPlans__3d_fullres"


class Layout(NamedTuple):
    folder: Path
    """The data set's own, which holds `imagesTr` and `labelsTr`."""
    scheme: LabelScheme
    documents: Mapping[str, object]
    """The JSON files of `folder`, by name."""
    commands: list[str]
    predictions: Path
    """Where the framework's label maps will be."""
    advice: str


def nnunet_layout(task: Task, cohort: Cohort, splits: Sequence[Split], out: Path) -> Layout:
    """`out` is the data set if it is named like one, and otherwise holds nnU-Net's three folders."""
    folder = out if _NNUNET_DATASET.fullmatch(out.name) else out / "nnUNet_raw" / f"Dataset001_{task.name}"
    number = folder.name.removeprefix("Dataset")[:3]
    if namesakes := [other for other in folder.parent.glob(f"Dataset{number}*") if other != folder and folder == out]:
        raise InputError(f"{namesakes[0]} has the number {number} already, and nnU-Net goes by that. Choose another.")
    roots = {"nnUNet_raw": folder.parent}
    for name in ("nnUNet_preprocessed", "nnUNet_results"):
        roots[name] = Path((folder == out and os.environ.get(name)) or folder.parent.parent / name)

    # nnU-Net needs consecutive labels. Where the reference maps have them, its predictions then read just as they do.
    scheme = next(
        scheme
        for scheme in (cohort.scheme, *SCHEMES.values())
        if scheme.anatomy == cohort.scheme.anatomy
        and [value for value, _ in scheme.meanings] == list(range(len(scheme.anatomy.tissues)))
    )
    anatomy = scheme.anatomy
    regions = {
        KNOWN_REGIONS[region].title.lower().replace(" ", "_"): sorted(
            scheme.values[tissue] for tissue in anatomy.tissues_of(region)
        )
        for region, _ in anatomy.painting
    }
    orientations = {cached.summary.geometry.axes.tobytes() for cached in cohort.cases.values()}
    description = {
        "name": task.name,
        "channel_names": _CHANNELS,
        "labels": {"background": 0, **regions},
        "regions_class_order": [scheme.values[tissue] for _, tissue in anatomy.painting],
        "numTraining": len(cohort.cases),
        "file_ending": ".nii.gz",
        # nibabel places voxels as gliobench does. ITK may choose the header's other transform.
        "overwrite_image_reader_writer": "NibabelIO" if len(orientations) == 1 else "NibabelIOWithReorient",
    }
    # nnU-Net knows a fold by its position, so one that a partial cohort lacks stays in the list, empty.
    folds: list[dict[str, list[str]]] = [{"train": [], "val": []} for _ in range(splits[-1].fold + 1)]
    for split in splits:
        folds[split.fold] = {"train": split.cases("train"), "val": split.cases("test")}

    commands = [
        *(f"export {name}={shlex.quote(str(root))}" for name, root in roots.items()),
        f"nnUNetv2_plan_and_preprocess -d {int(number)} -c 3d_fullres --verify_dataset_integrity",
        *(f"nnUNetv2_train {int(number)} 3d_fullres {split.fold}" for split in splits),
    ]
    advice = (
        "nnU-Net's validation folds are the test parts, so choose nothing by them: "
        "no --val_best, and no nnUNetv2_find_best_configuration."
    )
    documents = {"splits_final.json": folds, "dataset.json": description}
    return Layout(folder, scheme, documents, commands, roots["nnUNet_results"] / folder.name / _NNUNET_MODEL, advice)


def monai_layout(task: Task, cohort: Cohort, splits: Sequence[Split], out: Path) -> Layout:
    # For adults that is `brats`, which MONAI's ConvertToMultiChannelBasedOnBratsClasses expects.
    scheme = next(scheme for scheme in SCHEMES.values() if scheme.anatomy == cohort.scheme.anatomy)
    labels = {str(value): tissue.word for value, tissue in scheme.meanings}
    description = {"name": task.name, "modality": _CHANNELS, "labels": labels}

    def entries(cases: list[str], **keys: int) -> list[dict[str, object]]:
        return [{"image": scan_paths(case), "label": label_path(case), **keys} for case in cases]

    def sections(split: Split) -> dict[str, object]:
        lists = {"training": split.cases("train"), "validation": split.cases("val"), "test": split.cases("test")}
        return {**description, "fold": split.fold, **{name: entries(cases) for name, cases in lists.items()}}

    documents = {f"datalist_fold{split.fold}.json": sections(split) for split in splits}
    # One list with `fold` keys cannot say that a case is in no fold, or that a copy of a test scan is left out.
    tested = [entry for split in splits for entry in entries(split.cases("test"), fold=split.fold)]
    if len(splits) == 1:
        documents = {"datalist.json": sections(splits[0])}
    elif all(len(split.parts) == len(tested) == len(cohort.cases) for split in splits):
        documents["datalist.json"] = {**description, "training": tested}

    predictions = out / "predictions"
    advice = (
        f"Train with {', '.join(documents)}, whose paths start at {out}. The held-out fold is the test part, so "
        f"choose no checkpoint by it. Save each test case's label map, on its scan's grid, in {predictions}."
    )
    return Layout(out, scheme, {**documents, "dataset.json": description}, [], predictions, advice)


FRAMEWORKS: dict[str, Callable[[Task, Cohort, Sequence[Split], Path], Layout]] = {
    "nnunet": nnunet_layout,
    "monai": monai_layout,
}
