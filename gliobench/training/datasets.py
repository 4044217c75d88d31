"""Cached cases as torch datasets, for a training loop of one's own."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from gliobench.config.labels import MODALITIES, LabelScheme
from gliobench.config.recipe import Recipe
from gliobench.data.boxes import Window
from gliobench.data.cache import CachedCase
from gliobench.inference.normalisation import normalise
from gliobench.models.heads import RegionHead
from gliobench.runtime.device import Hardware
from gliobench.runtime.process_state import process_state_restored
from gliobench.runtime.torchrun import torchrun_process
from gliobench.training.augmentation import to_batch
from gliobench.training.extensions import OwnAugmentation
from gliobench.training.sampling import Sampler

_CPU = Hardware(torch.device("cpu"), "float32")
_NO_EPOCH = -1


class CaseDataset(Dataset[tuple[Tensor, Tensor]], ABC):
    """Item n is `(scans, labels)` of `cases[n]`: float32 (4, D, H, W), and int64 (D, H, W) or region masks."""

    def __init__(
        self,
        cases: Sequence[CachedCase],
        stored_as: LabelScheme,
        recipe: Recipe,
        given_as: LabelScheme,
        as_regions: bool,
    ) -> None:
        self.cases = [cached.case.id for cached in cases]
        self.recipe = recipe
        self.labels = given_as.name
        """The label scheme, as `score_arrays` takes it."""
        self.regions = stored_as.anatomy.regions
        self.spacing_mm = (float(recipe.data.stride),) * 3
        self._cached, self._stored_as = list(cases), stored_as
        self._values, self._as_regions = np.array(given_as.values, np.int64), as_regions

    def __len__(self) -> int:
        return len(self.cases)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        scans, tissues = self._read(range(len(self))[index])
        if self._as_regions:
            return scans.contiguous(), RegionHead(self._stored_as.anatomy).targets(tissues[None])[0]
        return scans.contiguous(), torch.from_numpy(self._values[tissues.numpy()])

    def __repr__(self) -> str:
        labels = self.regions if self._as_regions else self.labels
        return f"{type(self).__name__}(cases={len(self)}, labels={labels!r})"

    @abstractmethod
    def _read(self, index: int) -> tuple[Tensor, Tensor]:
        """Normalised scans, and tissues."""


class WholeCases(CaseDataset):
    """Uncropped and not augmented, on the working grid at the recipe's stride."""

    def _read(self, index: int) -> tuple[Tensor, Tensor]:
        case, data = self._cached[index], self.recipe.data
        window = Window.spanning(case.summary.field("volume"), data.stride)
        scaling = torch.tensor(case.summary.scalings[data.normalise], dtype=torch.float32)
        scans = normalise(torch.from_numpy(case.scans(window)), scaling)[0]
        scans[[modality not in self.recipe.infer.modalities for modality in MODALITIES]] = 0
        tissues = np.zeros(window.shape, np.uint8)
        into, out_of = window.overlap(case.summary.tumour)
        tissues[into] = np.array(self._stored_as.tissues, np.uint8)[case.tumour()[out_of]]
        return scans, torch.from_numpy(tissues)


class Patches(CaseDataset):
    """An augmented patch of each case, which depends only on the seed, the case's position and the epoch.

    Until `set_epoch` is called, a case's epoch is the number of times that it has been read. The counts are in shared
    memory, since a `DataLoader`'s workers each have a copy of the dataset, which may be made anew for every epoch.
    """

    def __init__(self, *arguments: Any, seed: int) -> None:
        super().__init__(*arguments)
        self.seed = seed
        self._reads = torch.zeros(len(self), dtype=torch.int64).share_memory_()
        self._epoch = torch.tensor(_NO_EPOCH).share_memory_()
        self._import_path = list(sys.path)
        self._own_augmentation = self._make_own_augmentation()

    def set_epoch(self, epoch: int) -> None:
        """Give the patches of `epoch` until the next call, however often they are read."""
        if epoch < 0:
            raise ValueError(f"Epochs count from 0, so there is none numbered {epoch}.")
        self._epoch.fill_(epoch)

    def _read(self, index: int) -> tuple[Tensor, Tensor]:
        epoch = int(self._epoch)
        if epoch == _NO_EPOCH:
            process = torchrun_process()  # each rank keeps its own counts, and must not repeat another's patches
            epoch = int(self._reads[index]) * process.world_size + process.rank
            self._reads[index] += 1
        sampler = Sampler([self._cached[index]], self._stored_as, self.recipe, self.seed, _CPU)
        sample = sampler.sample(epoch * len(self) + index)
        scans, tissues = to_batch([sample], self.recipe.data.patch, _CPU, self._own_augmentation)
        return scans[0], tissues[0]

    def _make_own_augmentation(self) -> OwnAugmentation | None:
        if not self.recipe.augment.factory:
            return None
        with process_state_restored(_CPU.device):
            sys.path += self._import_path
            augmentation = OwnAugmentation(self.recipe, self._stored_as.anatomy, _CPU.device)
            self._import_path = list(dict.fromkeys(sys.path))
        return augmentation

    def __getstate__(self) -> dict[str, Any]:
        """A factory may return a closure, which cannot be sent to a spawned worker. The worker calls it again."""
        return vars(self) | {"_own_augmentation": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._reads.share_memory_()
        self._epoch.share_memory_()
        self._own_augmentation = self._make_own_augmentation()
