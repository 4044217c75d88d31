"""`gliobench submit`: the zip for a portal, from trained runs or from label maps made by any tool."""

from collections.abc import Sequence
from pathlib import Path

from gliobench.config.labels import LabelScheme, find_scheme
from gliobench.data.cache import CachedCase, cache_folder, prepare_cases
from gliobench.data.cohort import data_folder
from gliobench.data.discovery import label_maps_in
from gliobench.errors import InputError
from gliobench.io.archives import Readable
from gliobench.io.files import ABANDONED_SECONDS, PathLike, remove_abandoned_files
from gliobench.portal.editions import Portal, find_portal
from gliobench.portal.submission import (
    Submission,
    gap_in,
    inspect_maps,
    maps_by_case,
    warn_of_other_tissues,
    write_submission,
)
from gliobench.portal.validation_sets import validation_set, wrong_download
from gliobench.results.folder import RunFolder
from gliobench.results.run import run_folders


def submit(
    sources: PathLike | Sequence[PathLike],
    task: str,
    *,
    out: PathLike,
    data: PathLike | None = None,
    pred_labels: str | None = None,
    partial: bool = False,
    assume_aligned: bool = False,
    cache: PathLike | None = None,
    device: str = "auto",
) -> Submission:
    """Write the zip for the validation set of the edition `task`.

    Args:
        sources: Run folders, which predict as an ensemble; or one folder or archive of label maps.
        data: The validation scans. Runs need them. With label maps, each tumour is checked to lie in the brain.
            Where an edition has no official list, they also say which cases it has, and give each map its header.
        pred_labels: The maps' label scheme, if their values do not show which it is.
        partial: Allow missing cases. Portals until 2024 leave them out of the mean, and later ones score them 0.
        assume_aligned: Treat the maps as aligned with the scans, even if their headers disagree.
    """
    portal, paths, out = find_portal(task), run_folders(sources), Path(out)
    stated = find_scheme(pred_labels) if pred_labels else None
    if out.suffix.lower() != ".zip" or out.is_dir() or any(out.resolve() == path.resolve() for path in paths):
        raise InputError(f"--out is {out}. It must name a .zip file, and not the one that is read.")

    are_runs = all(RunFolder(path).is_run for path in paths)
    if len(paths) > 1 and not are_runs:
        raise InputError("Give run folders only, or one folder of label maps.")

    if are_runs:
        expected = validation_set(portal, data_folder(data))
        if gap := gap_in(data_folder(data), expected.scans, expected, partial):
            raise InputError("\n".join(gap))
        cases = prepare_cases(list(expected.scans.values()), cache_folder(cache))
        files, scheme = _predict(paths, cases, portal, cache_folder(cache), device)
        write_submission(out, files, expected, portal.scheme, assume_aligned)
    else:
        with label_maps_in(paths[0]) as maps:
            expected = validation_set(portal, data_folder(data) if data else None, maps)
            files = maps_by_case(maps, paths[0], expected, partial)
            scheme = inspect_maps(files, expected, stated, assume_aligned)
            warn_of_other_tissues(scheme, portal)
            write_submission(out, files, expected, scheme, assume_aligned)
    return Submission(out, list(files), portal, expected.describe_coverage(len(files)), scheme)


def _predict(
    runs: list[Path], cases: list[CachedCase], portal: Portal, cache: Path, device: str
) -> tuple[dict[str, Readable], LabelScheme]:
    """Predict into the cache, in the portal's labels. Also returns the scheme that the runs were trained on.

    Paths hold digests of the weights and scans, so a repeated command resumes.
    """
    # Imported here so that packing existing label maps does not load torch.
    from gliobench.inference.segmenter import write_predictions
    from gliobench.pipeline.ensemble import Ensemble
    from gliobench.runtime.device import pick_device
    from gliobench.runtime.process_state import process_state_restored

    for prepared in cases:
        geometry = prepared.summary.geometry
        if sorted(geometry.shape) != sorted(portal.grid.shape):
            raise InputError(wrong_download(prepared.case.id, geometry, portal))
    chosen_device = pick_device(device)
    with process_state_restored(chosen_device):
        ensemble = Ensemble(runs, chosen_device)
        ensemble.check_skulls(cases)
        warn_of_other_tissues(ensemble.scheme, portal)
        folder = cache / "submissions" / f"{portal.edition}-{ensemble.digest[:16]}"
        remove_abandoned_files(folder, ABANDONED_SECONDS)
        outputs = [
            (prepared, folder / f"{prepared.case.id}-{prepared.summary.sources[:16]}.nii.gz") for prepared in cases
        ]
        write_predictions(
            ensemble, [(prepared, path) for prepared, path in outputs if not path.exists()], portal.scheme
        )
    return {prepared.case.id: path for prepared, path in outputs}, ensemble.scheme
