"""From a batch of pixels to the boxes of every class, on the device."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dpm.detection.boxes import BoxFinder, Found, within_sizes
from dpm.detection.model import Mixture
from dpm.detection.options import DetectorOptions
from dpm.detection.scorer import Scorer, by_geometry
from dpm.detection.tiling import windows_by_tiles
from dpm.features import pyramid
from dpm.features.pyramid import Scales
from dpm.runtime import GB
from dpm_kernels.tables import concatenate


class Pipeline:
    def __init__(self, mixtures: Sequence[Mixture], options: DetectorOptions) -> None:
        self.ops, self.dtype, self._sizes = options.ops(), options.dtype(), options.sizes
        # The other half is for decoded images, the filters' spectra and the kernels' own buffers.
        self._budget = options.budget(GB) // 2
        self.batch_bytes = min(self._budget, self.ops.best_batch_bytes)
        self._groups: list[tuple[Tensor, BoxFinder]] = []
        self._scales: dict[int, Scales] = {}  # classes with one cell size share a pyramid
        for labels in by_geometry(mixtures):
            alike = [mixtures[label] for label in labels]
            scorer = Scorer(alike, self.ops, options.levels_per_octave, options.sizes)
            self._groups.append((torch.tensor(labels, device=self.ops.device), BoxFinder(scorer, alike)))
            cell_size = scorer.scales.cell_size
            self._scales[cell_size] = scorer.scales | self._scales.get(cell_size, scorer.scales)
        self._most_parts = max(mixture.part_count for mixture in mixtures)

    def working_bytes(self, image: Tensor) -> float:
        return sum(finder.scorer.working_bytes(image.numel() // 3) for _, finder in self._groups)

    def __call__(self, images: Sequence[Tensor], thresholds: Tensor) -> Found:
        tiled = self.working_bytes(images[0]) > self._budget  # such an image is alone in its batch
        wanted = {} if tiled else self._scales
        built = {size: pyramid.build(images, scales, self.ops, self.dtype) for size, scales in wanted.items()}
        pieces = []
        for labels, finder in self._groups:
            scorer, own = finder.scorer, thresholds[labels]
            lowest = finder.window_thresholds(own)
            if tiled:
                windows, shifts = windows_by_tiles(scorer, images[0], lowest, self.dtype, self._budget)
                found = finder.find(np.array([images[0].shape[:2]]), windows, own, shifts.__getitem__)
            else:
                pyramids = built[scorer.scales.cell_size]
                found = finder(pyramids, scorer.above(scorer.everywhere(pyramids), lowest), own)
            parts = F.pad(found.parts, (0, 0, 0, self._most_parts - found.parts.shape[1]), value=torch.nan)
            pieces.append(found._replace(label=labels[found.label], parts=parts))
        return within_sizes(concatenate(pieces), self._sizes)
