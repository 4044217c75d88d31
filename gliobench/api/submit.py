"""`gliobench submit`: the zip for a portal, from trained runs or from label maps made by any tool."""

from collections.abc import Sequence
from pathlib import Path

from gliobench.config.labels import find_scheme
from gliobench.data.cache import CachedCase, cache_folder, prepare_cases
from gliobench.data.cohort import data_folder
from gliobench.errors import InputError
from gliobench.io.archives import Readable
from gliobench.io.files import ABANDONED_SECONDS, PathLike, remove_abandoned_files
from gliobench.portal.editions import OFFICIAL_GEOMETRY, Portal, find_portal
from gliobench.portal.submission import Submission, inspect_maps, official_maps, validation_scans, write_submission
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
        pred_labels: The maps' label scheme, if their values do not show which it is.
        partial: Allow missing cases. The portal then averages over the remaining ones.
        assume_aligned: Treat the maps as aligned with the scans, even if their headers disagree.
    """
    portal, paths, out = find_portal(task), run_folders(sources), Path(out)
    stated = find_scheme(pred_labels) if pred_labels else None
    if out.suffix.lower() != ".zip" or out.is_dir() or any(out.resolve() == path.resolve() for path in paths):
        raise InputError(f"--out is {out}. It must name a .zip file, and not the one that is read.")

    if all(RunFolder(path).is_run for path in paths):
        scans = validation_scans(data_folder(data), portal, partial)
        files = _predict(paths, prepare_cases(scans, cache_folder(cache)), portal, cache_folder(cache), device)
        write_submission(out, files, portal, portal.scheme, assume_aligned, partial)
        return Submission(out, list(files), portal)
    if len(paths) > 1:
        raise InputError("Give run folders only, or one folder of label maps.")

    with official_maps(paths[0], portal, partial) as maps:
        brains = {case.id: case for case in validation_scans(data_folder(data), portal, partial)} if data else None
        scheme = inspect_maps(maps, brains, stated, assume_aligned)
        write_submission(out, maps, portal, scheme, assume_aligned, partial)
    return Submission(out, list(maps), portal)


def _predict(
    runs: list[Path], cases: list[CachedCase], portal: Portal, cache: Path, device: str
) -> dict[str, Readable]:
    """Predict into the cache. Paths hold digests of the weights and scans, so a repeated command resumes."""
    # Imported here so that packing existing label maps does not load torch.
    from gliobench.inference.segmenter import write_predictions
    from gliobench.pipeline.ensemble import Ensemble
    from gliobench.runtime.device import pick_device
    from gliobench.runtime.process_state import process_state_restored

    for prepared in cases:
        geometry = prepared.summary.geometry
        if sorted(geometry.shape) != sorted(OFFICIAL_GEOMETRY.shape):
            raise InputError(f"{prepared.case.id} has {geometry}. The portal needs {OFFICIAL_GEOMETRY}.")
    chosen_device = pick_device(device)
    with process_state_restored(chosen_device):
        ensemble = Ensemble(runs, chosen_device)
        folder = cache / "submissions" / f"{portal.edition}-{ensemble.digest[:16]}"
        remove_abandoned_files(folder, ABANDONED_SECONDS)
        outputs = [
            (prepared, folder / f"{prepared.case.id}-{prepared.summary.sources[:16]}.nii.gz") for prepared in cases
        ]
        write_predictions(
            ensemble, [(prepared, path) for prepared, path in outputs if not path.exists()], portal.scheme
        )
    return {prepared.case.id: path for prepared, path in outputs}
