"""The cache: each case is read and checked once, and read again whenever its files or its entry have changed."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from gliobench.config.arrays import Array
from gliobench.config.labels import MODALITIES
from gliobench.data.boxes import Window
from gliobench.data.cache_format import CaseSummary, DamagedEntryError, pack, read_array, read_scans, read_summary
from gliobench.data.discovery import Case
from gliobench.data.loading import load_case
from gliobench.data.problems import Problem, refuse_cases
from gliobench.errors import InputError
from gliobench.io.files import ABANDONED_SECONDS, PathLike, atomic_write, digest, remove_abandoned_files
from gliobench.runtime.allocator import reusing_memory
from gliobench.runtime.progress import track
from gliobench.runtime.workers import map_ahead

CACHE_VERSION = 3
_LARGEST_TUMOUR_SHARE = 0.9

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CachedCase:
    case: Case
    path: Path
    summary: CaseSummary

    def scans(self, window: Window, flipped_axes: tuple[int, ...] = ()) -> Array:
        """(D, H, W, 4) raw intensities, zero outside the brain."""
        return self._read(partial(read_scans, self.path, self.summary, window, flipped_axes))

    def brain_mask(self) -> Array:
        """Within `summary.brain`, where any of the scans is not 0."""
        packed = self._read(partial(read_array, self.path, self.summary, "mask"))
        return np.unpackbits(packed, axis=-1, count=self.summary.brain.shape[-1]).view(bool)

    def tumour(self) -> Array:
        """The label file's values within `summary.tumour`."""
        return self._read(partial(read_array, self.path, self.summary, "tumour"))

    def check_unchanged(self) -> None:
        """Raise an error if the case's files no longer hold the voxels that they held when it was prepared."""
        self._check_same(_prepare(self.case, self.path.parent))

    def _read(self, read: Callable[[], Array]) -> Array:
        with suppress(DamagedEntryError):
            return read()
        log.warning(f"The cache entry of {self.case.id} is damaged or gone. Making it again from the case's files.")
        self._check_same(_prepare(self.case, self.path.parent, afresh=True))
        try:
            return read()
        except DamagedEntryError:
            raise InputError(f"{self.path} does not read back as it was written. Give another --cache.") from None

    def _check_same(self, now: "CachedCase | list[str]") -> None:
        voxels = {"scans_digest", "label_digests"}
        if isinstance(now, list) or now.summary.model_dump(include=voxels) != self.summary.model_dump(include=voxels):
            raise InputError(
                f"The scans or labels of {self.case.id} have changed since this command began.\n"
                "Restore them, and the same command carries on. To score a finished run against corrected labels, "
                "use `gliobench evaluate`."
            )


def cache_folder(given: PathLike | None) -> Path:
    return Path(given or os.environ.get("GLIOBENCH_CACHE") or "cache").expanduser()


def prepare_cases(cases: list[Case], cache: Path) -> list[CachedCase]:
    prepared, problems = try_preparing(cases, cache)
    refuse_cases(problems)
    return prepared


@reusing_memory()
def try_preparing(cases: list[Case], cache: Path, jobs: int | None = None) -> tuple[list[CachedCase], list[Problem]]:
    """Check and cache every case that is not cached yet. Processes may share a cache."""
    remove_abandoned_files(cache, ABANDONED_SECONDS)
    outcomes = list(track(map_ahead(partial(_prepare, cache=cache), cases, jobs), "Preparing", len(cases)))
    problems = [
        Problem("unusable", cause, case.id)
        for case, outcome in zip(cases, outcomes, strict=True)
        if isinstance(outcome, list)
        for cause in outcome
    ]
    return [outcome for outcome in outcomes if isinstance(outcome, CachedCase)], problems


def _prepare(case: Case, cache: Path, afresh: bool = False) -> CachedCase | list[str]:
    """The cached case, or a list of everything that is wrong with it."""
    files = list(dict.fromkeys([*case.scans.values(), *([case.label] if case.label else [])]))
    if missing := [f"{file} does not exist, or is a link to nothing." for file in files if not file.is_file()]:
        return missing
    absent = [modality for modality in MODALITIES if modality not in case.scans]
    cache_key = [[str(file.resolve()) for file in (*case.scans.values(), *files)], case.channels, *absent]
    path = cache / f"{digest(cache_key)[:32]}.safetensors"
    stats = [file.stat() for file in files]
    sources = digest([CACHE_VERSION, [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]])
    with suppress(DamagedEntryError):
        if not afresh and (summary := read_summary(path)).sources == sources:
            return CachedCase(case, path, summary)
    loaded = load_case(case)
    if isinstance(loaded, list):
        return loaded
    parts, summary = pack(loaded, sources)
    if np.count_nonzero(loaded.tumour.voxels) > _LARGEST_TUMOUR_SHARE * summary.brain_voxels:
        return [
            f"{case.label} covers the whole brain, so it is a brain mask or a map of healthy tissue, and no tumour."
        ]
    # An entry that a power cut has torn fails its checksums and is made again, so waiting for the disk gains nothing.
    with atomic_write(path, flush=False) as draft, draft.open("wb") as file:
        file.writelines(parts)
    return CachedCase(case, path, summary)
