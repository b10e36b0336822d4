"""The one scorer behind detection, the search for latent positives, and mining."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dpm.detection.bank import make_bank
from dpm.detection.model import Mixture
from dpm.features.pyramid import ANY_STEP, ImagePyramids, Scales
from dpm_kernels import Ops, Regions
from dpm_kernels.tables import Ints, ceil_div, offsets, upload

SizeRange = tuple[float, float]
ANY_SIZE = (0.0, math.inf)
_SIZE_SLACK = 1.4  # clipping and box prediction change a window's size
_REGION_SIDE = 192  # windows; larger levels are cut up, which bounds the CPU's buffers and shares out the work
_PARTS_AT_ONCE = 1 << 14  # bounds the memory of the torch definition, 60 kB a part


class Windows(NamedTuple):
    """Positions of roots."""

    image: Tensor
    step: Tensor
    level: Tensor
    """(N, 2) the root's and the parts' level in the batch's features."""
    cell: Tensor
    """(N, 2) the root's top-left cell, (y, x); cell 0 starts one cell inside the image."""
    component: Tensor
    """Counted over all the scorer's classes."""
    score: Tensor


@dataclass(frozen=True, eq=False)
class Search:
    """Rectangles of windows in a batch of pyramids."""

    pyramids: ImagePyramids
    image: Ints
    step: Ints
    regions: Regions

    @cached_property
    def _table(self) -> Tensor:
        regions = self.regions
        columns = [regions.starts()[:-1], regions.size[:, 1], self.image, self.step, *regions[:2], regions.corner]
        return upload(np.column_stack(columns), self.pyramids.features.cells.device)

    def region(self, index: Tensor) -> Tensor:
        """The region of each of the windows, which are numbered as their scores are."""
        return torch.searchsorted(self._table[:, 0].contiguous(), index, right=True) - 1

    def windows(self, index: Tensor, component: Tensor, score: Tensor) -> Windows:
        row = self._table[self.region(index)]
        within, columns = index - row[:, 0], row[:, 1]
        cell = row[:, 6:] + torch.stack([within // columns, within % columns], 1)
        return Windows(row[:, 2], row[:, 3], row[:, 4:6], cell, component, score)


def ranked(groups: Tensor, scores: Tensor) -> Tensor:
    """The order that sorts by group, and within each by falling score."""
    order = scores.argsort(descending=True, stable=True)
    return order[groups[order].argsort(stable=True)]


def best_of_each(groups: Tensor, scores: Tensor, count: int) -> Tensor:
    """The rows of each group's `count` highest scores, in the order of `ranked`."""
    order = ranked(groups, scores)
    place = torch.arange(len(order), device=order.device) - torch.searchsorted(groups[order], groups[order])
    return order[place < count]


def by_geometry(mixtures: Iterable[Mixture]) -> list[list[int]]:
    """Which of the mixtures can share a scorer."""
    groups: dict[tuple[int, bool], list[int]] = {}
    for index, mixture in enumerate(mixtures):
        groups.setdefault((mixture.cell_size, mixture.extra_octave), []).append(index)
    return list(groups.values())


class Scorer:
    """Scores, in one pass, classes that have the same cell size and octaves."""

    def __init__(
        self, mixtures: Sequence[Mixture], ops: Ops, levels_per_octave: int, sizes: SizeRange = ANY_SIZE
    ) -> None:
        """Only the steps at which a window's longer side is about within `sizes` are searched."""
        self.mixtures, self.ops = mixtures, ops
        self.first_step = -levels_per_octave * mixtures[0].extra_octave
        self.bank = make_bank(mixtures, ops.device)
        sides = [m.cell_size * np.subtract(t.size, 2 * np.array(m.margin)).max() for m in mixtures for t in m.templates]
        ratios = np.array([sizes[0] / _SIZE_SLACK / max(sides), sizes[1] * _SIZE_SLACK / min(sides)]).clip(1e-300)
        lowest, highest = (levels_per_octave * np.log2(ratios)).clip(-ANY_STEP, ANY_STEP)
        self.steps = max(math.floor(lowest), self.first_step), max(math.ceil(highest), self.first_step)
        wanted = self.steps[0] - levels_per_octave * bool(self.bank.parts), self.steps[1]
        self.scales = Scales(mixtures[0].cell_size, levels_per_octave, max(m.finer_octaves for m in mixtures), wanted)
        self.part_count = max(mixture.part_count for mixture in mixtures)
        self._bounds: Ints = self.bank.bounds.cpu().numpy()

        def column(values: Sequence[object]) -> Tensor:
            return torch.tensor(values, device=ops.device)

        owners = [(label, mixture, own) for label, mixture in enumerate(mixtures) for own in mixture.components]
        self.label = column([label for label, _, _ in owners])
        self.own_component = column([index for mixture in mixtures for index in range(len(mixture.components))])
        self.root_size = column([own.size for _, _, own in owners])
        self.margin = column([mixture.margin for _, mixture, _ in owners]).float()
        self._part_size = column([own.part_size for _, _, own in owners])
        counts, slot = (
            column([len(own.parts) for _, _, own in owners]),
            torch.arange(self.part_count, device=ops.device),
        )
        self._parts = torch.where(slot < counts[:, None], (counts.cumsum(0) - counts)[:, None] + slot, -1)

    def working_bytes(self, pixels: int) -> float:
        """About what an image takes in a batch: rasters, features, scores, and any responses."""
        bank, cells = self.bank, self.scales.cells_a_pixel()
        roots = cells / (4 if bank.parts else 1)
        responses = max(roots * len(bank.roots.filters), cells * len(bank.parts.filters) if bank.parts else 0)
        held = 0 if self.ops.streams else 8 * responses + 400 * cells + 14 * self.scales.levels_per_octave
        # Every level has a border of windows, which counts most in a thumbnail.
        return (pixels + 2e4) * (40 + 128 * cells + 8 * roots * len(bank.bias) + held)

    def levels(self, pyramids: ImagePyramids) -> tuple[Ints, Ints]:
        """The image and step of each level that is searched."""
        image, column = (pyramids.lookup >= 0).nonzero()
        step = column + pyramids.scales.first_step
        wanted = (step >= self.steps[0]) & (step <= self.steps[1])
        return image[wanted], step[wanted]

    def everywhere(self, pyramids: ImagePyramids) -> Search:
        """Every window of every image."""
        return self.within(pyramids, *self.levels(pyramids), -np.inf, np.inf)[0]

    def within(
        self, pyramids: ImagePyramids, image: Ints, step: Ints, first: Ints | float, last: Ints | float,
        whole: bool = False,
    ) -> tuple[Search, Ints]:  # fmt: skip
        """The windows from cell `first` to `last` at each step of each image, and the row behind each region."""
        per_octave, sizes = self.scales.levels_per_octave, pyramids.features.levels.size
        root = pyramids.level(image, step)
        part = pyramids.level(image, step - per_octave) if self.bank.parts else root
        lowest, highest = self._bounds.min(0), self._bounds.max(0)
        corner = np.maximum(np.broadcast_to(first, (len(image), 2)), lowest[0]).astype(np.int64)
        end = np.minimum(np.minimum(sizes[root] + highest[1], (sizes[part] + highest[2]) // 2), last)
        size = end.astype(np.int64) + 1 - corner
        octave = (step >= self.first_step + per_octave).astype(np.int64)
        cuts = size.clip(0, 1) if whole else ceil_div(size.clip(min=0), _REGION_SIDE)
        rows = np.repeat(np.arange(len(size)), cuts.prod(1))
        piece = np.column_stack(np.divmod(np.arange(len(rows)) - offsets(cuts.prod(1))[rows], cuts[rows, 1]))
        start, stop = (size[rows] * (piece + edge) // cuts[rows] for edge in (0, 1))
        regions = Regions(root[rows], part[rows], octave[rows], corner[rows] + start, stop - start)
        return Search(pyramids, image[rows], step[rows], regions), rows

    def scores(self, search: Search) -> Tensor:
        """(components, windows)"""
        if not len(search.image):
            return self.bank.bias.new_empty(len(self.bank.bias), 0)
        return self.ops.score_regions(search.pyramids.features, self.bank, search.regions)

    def above(self, search: Search, thresholds: Tensor) -> Windows:
        """Each class's best component wherever it scores above the class's threshold."""
        scores = self.scores(search)
        component, index = self.ops.best_windows(scores, self.bank.members, thresholds)
        return search.windows(index, component, scores[component, index])

    def _anchors(self, windows: Windows) -> Tensor:
        part = self._parts[windows.component].clamp(min=0)
        return 2 * windows.cell[:, None] + (self.bank.parts or self.bank.roots).anchor[part]

    def part_shifts(self, pyramids: ImagePyramids, windows: Windows) -> Tensor:
        """(N, P, 2) how far each part is best moved from its anchor, in its own cells."""
        layer, anchor = self.bank.parts, self._anchors(windows)
        if layer is None:
            return anchor
        part = self._parts[windows.component].clamp(min=0)
        columns = (
            each.flatten(0, 1).split(_PARTS_AT_ONCE) for each in (part, windows.level[:, 1:].expand_as(part), anchor)
        )
        return torch.cat([self.ops.best_shifts(pyramids.features, layer, *some) for some in zip(*columns)]).view_as(
            anchor
        )

    def cell_pixels(self, step: Tensor) -> Tensor:
        return (self.scales.cell_size * torch.exp2(step.double() / self.scales.levels_per_octave)).float()

    def boxes(self, windows: Windows) -> Tensor:
        """(N, 4) the object's box in each window, unclipped."""
        margin = self.margin[windows.component]
        size = self.root_size[windows.component] - 2 * margin
        return _boxes(windows.cell + margin, size, self.cell_pixels(windows.step)[:, None])

    def part_boxes(self, windows: Windows, shifts: Tensor) -> Tensor:
        """(N, P, 4), NaN where a class has fewer parts."""
        pixels = self.cell_pixels(windows.step)[:, None, None] / 2
        cells = self._anchors(windows) + shifts
        boxes = _boxes(cells, self._part_size[windows.component, None, None], pixels)
        return boxes.masked_fill(self._parts[windows.component, :, None] < 0, torch.nan)


def _boxes(cell: Tensor, size: Tensor, pixels: Tensor) -> Tensor:
    corner = cell + 1
    return torch.cat([corner.flip(-1), (corner + size).flip(-1)], -1) * pixels
