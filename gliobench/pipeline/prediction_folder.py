"""The folder that `predict` writes to, where nothing that a person has made or changed is ever replaced."""

import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from gliobench.config.labels import KNOWN_REGIONS, Anatomy, LabelScheme
from gliobench.data.cache import CachedCase
from gliobench.data.discovery import Case
from gliobench.data.file_names import PROBABILITIES
from gliobench.data.label_maps import encode_label_map, signature_of
from gliobench.data.resampling import to_own_grid
from gliobench.errors import InputError, bulleted
from gliobench.inference.segmenter import Prediction
from gliobench.io.files import ABANDONED_SECONDS, file_digest, remove_abandoned_files, write_atomically
from gliobench.io.nifti import encode_volume, read_volume
from gliobench.pipeline.ensemble import Ensemble
from gliobench.reporting.picture import picture
from gliobench.results.folder import RunFolder, prediction_path
from gliobench.results.volumes import VOLUMES_FILE, read_volumes_table, record_volumes, volumes_ml

_SCANS_KEY = "gliobench scans"  # in a picture: digests of the files that it shows


@dataclass(frozen=True)
class PredictionFolder:
    path: Path
    scheme: LabelScheme
    anatomy: Anatomy
    with_volumes: bool
    with_pictures: bool

    def map_of(self, case: str) -> Path:
        return prediction_path(self.path, case)

    def picture_of(self, case: str) -> Path:
        return self.path / f"{case}.png"

    def probabilities_of(self, case: str, region: str) -> Path:
        return prediction_path(self.path / PROBABILITIES, f"{case}_{region}")

    def check(self, cases: Sequence[Case]) -> None:
        """Refuse now what would have to be refused once the cases are predicted."""
        run = RunFolder(self.path.resolve().parent)
        if run.is_run and self.path.resolve() == run.predictions:
            raise InputError(f"{self.path} holds the predictions that a run was scored on. Give another --out.")
        if self.path.is_file():
            raise InputError(f"--out is {self.path}, which is a file. It must name a folder.")
        if self.with_volumes:
            read_volumes_table(self.path / VOLUMES_FILE)
        _refuse([problem for case in cases for problem in self._problems(case.id)])
        remove_abandoned_files(self.path, ABANDONED_SECONDS)

    def check_same_patient(self, case: Case) -> None:
        """A name that comes from the files, like `scan`, may be the last patient's too."""
        if self.map_of(case.id).exists() and self._pictured_scans(case.id).isdisjoint(_scan_digests(case)):
            raise InputError(
                f"{self.map_of(case.id)} may be another patient's. Name this one with --name, or give another --out."
            )

    def check_older_maps(self, cases: Sequence[CachedCase], ensemble: Ensemble) -> None:
        """A map from before headers held a checksum is known to be untouched only if it is predicted again."""
        problems = []
        for cached in cases:
            path = self.map_of(cached.case.id)
            if path.exists() and (signature := signature_of(old := read_volume(path))) and signature.is_intact is None:
                again = ensemble.label_map(cached, signature.scheme)
                if not np.array_equal(old.voxels, again):
                    problems.append(f"{path} differs from this prediction, and may have been corrected by hand.")
        _refuse(problems)

    def write(self, prediction: Prediction) -> None:
        case, geometry, tissues = prediction.case.case, prediction.case.summary.geometry, prediction.tissues()
        on_own_grid, path = to_own_grid(tissues, geometry), self.map_of(case.id)
        content = encode_label_map(on_own_grid, geometry, self.scheme)
        _refuse(self._problems(case.id))  # again, since someone may have been correcting maps meanwhile
        if not (path.exists() and path.read_bytes() == content):
            self._remove_companions(case.id)
        write_atomically(path, content)

        volumes = volumes_ml(on_own_grid, geometry, self.anatomy)
        if self.with_volumes:
            record_volumes(self.path / VOLUMES_FILE, case.id, volumes)
        for region in prediction.brain_probabilities:
            encoded = encode_volume(prediction.probabilities(region), geometry, f"gliobench probability of {region}")
            write_atomically(self.probabilities_of(case.id, region), encoded)
        if self.with_pictures:
            png, notes = io.BytesIO(), PngInfo()
            notes.add_text(_SCANS_KEY, " ".join(_scan_digests(case)))
            picture(prediction.case, tissues, self.anatomy, volumes).save(png, "png", pnginfo=notes)
            write_atomically(self.picture_of(case.id), png.getvalue())

    def _problems(self, case: str) -> list[str]:
        problems, path = [], self.map_of(case)
        if path.exists():
            signature = signature_of(read_volume(path))
            if signature is None:
                problems.append(f"{path} exists, and gliobench did not write it.")
            elif signature.is_intact is False:
                problems.append(f"{path} has been edited since gliobench wrote it.")
        if self.with_pictures and self.picture_of(case).exists() and not self._pictured_scans(case):
            problems.append(f"{self.picture_of(case)} exists, and gliobench did not write it.")
        return problems

    def _pictured_scans(self, case: str) -> set[str]:
        with suppress(OSError), Image.open(self.picture_of(case)) as image:
            return set(image.info.get(_SCANS_KEY, "").split())
        return set()

    def _remove_companions(self, case: str) -> None:
        """The picture and probabilities of a map that is replaced would contradict the new one."""
        if self._pictured_scans(case):
            self.picture_of(case).unlink()
        for region in KNOWN_REGIONS:
            self.probabilities_of(case, region).unlink(missing_ok=True)


def _scan_digests(case: Case) -> list[str]:
    return [file_digest(path)[:16] for path in dict.fromkeys(case.scans.values())]


def _refuse(problems: list[str]) -> None:
    if problems:
        raise InputError(
            f"Predicting would lose these files:{bulleted(problems)}Move them away, or give another --out."
        )
