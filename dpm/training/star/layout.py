"""A mixture as a matrix of weights, and a placement as a vector whose product with its row is its score.

A row is: offset, two octave biases, springs | parts | root, padded with zeros to one length. A mirrored
placement is reflected, so that both components of a pair train the same row.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dpm.data.dataset import Floats
from dpm.detection.model import Mixture, Template
from dpm.features.pyramid import ImagePyramids
from dpm.training.cache import Examples
from dpm.training.star.design import Design
from dpm_kernels import CHANNELS, Ops
from dpm_kernels.memory import allocate
from dpm_kernels.tables import Ints, ceil_div

OFFSET_FEATURE = 10
_SPRING_PENALTY = 10
_WEAKEST_SPRING = 0.001


class Placements(NamedTuple):
    """Where a class's filters lie in a batch of pyramids."""

    level: Tensor
    cell: Tensor
    component: Tensor
    octave: Tensor
    shift: Tensor
    """(N, P, 2) of each part from its anchor."""


@dataclass(frozen=True, eq=False)
class Layout:
    design: Design
    sizes: tuple[tuple[int, int], ...]
    anchors: Tensor
    """(templates, P, 2)"""

    joint, views = False, 1

    def templates_and_costs(self, examples: Examples) -> tuple[Ints, Floats]:
        """A positive counts twice if it also stands for its mirror image, whose vector would be the same."""
        design = self.design
        return examples.component >> design.mirror, np.where(examples.box >= 0, 1.0 + design.mirror, 1) * design.C

    @property
    def part_count(self) -> int:
        return self.anchors.shape[1]

    @property
    def _springs(self) -> slice:
        return slice(3, 3 + 4 * self.part_count)

    @property
    def _parts(self) -> slice:
        start = ceil_div(self._springs.stop, CHANNELS) * CHANNELS
        return slice(start, start + self.part_count * self.design.part_size**2 * CHANNELS)

    def root(self, template: int) -> slice:
        rows, columns = self.sizes[template]
        return slice(self._parts.stop, self._parts.stop + rows * columns * CHANNELS)

    @property
    def length(self) -> int:
        return max(int(self.root(template).stop) for template in range(len(self.sizes)))

    def penalties(self) -> Tensor:
        """(length,) each weight's factor in the regulariser."""
        factors = torch.ones(self.length)
        factors[0], factors[self._springs] = 0, _SPRING_PENALTY
        return factors

    def lower_bounds(self) -> Tensor:
        bounds = torch.full((self.length,), -torch.inf)
        bounds[self._springs][::2] = _WEAKEST_SPRING
        return bounds

    def weights(self, templates: list[Template]) -> Tensor:
        matrix = torch.zeros(len(templates), self.length)
        for index, (row, template) in enumerate(zip(matrix, templates)):
            row[0], row[1:3] = template.bias.mean() / OFFSET_FEATURE, template.bias - template.bias.mean()
            row[self._springs], row[self._parts] = template.springs.flatten(), template.parts.flatten()
            row[self.root(index)] = template.root.flatten()
        return matrix

    def mixture(self, name: str, weights: Tensor) -> Mixture:
        design, side = self.design, self.design.part_size
        templates = tuple(
            Template(
                root=row[self.root(index)].view(*self.sizes[index], CHANNELS),
                parts=row[self._parts].view(self.part_count, side, side, CHANNELS),
                anchors=self.anchors[index],
                springs=row[self._springs].view(self.part_count, 2, 2),
                bias=OFFSET_FEATURE * row[0] + row[1:3],
            )
            for index, row in enumerate(weights.cpu())
        )
        margin = (float(design.context),) * 2
        return Mixture(name, templates, design.mirror, design.cell_size, design.extra_octave, margin)

    def blank(self, count: int, dtype: torch.dtype, device: torch.device) -> Tensor:
        """Vectors with nothing but the offset's feature."""
        vectors = allocate((count, self.length), dtype, device).zero_()
        vectors[:, 0] = OFFSET_FEATURE
        return vectors

    def features(self, pyramids: ImagePyramids, placements: Placements, ops: Ops) -> Tensor:
        """(N, length)"""
        level, cell, component, octave, shift = placements
        features, count, side = pyramids.features, self.part_count, self.design.part_size
        template, mirrored = component >> self.design.mirror, (component & self.design.mirror).bool()
        vectors = self.blank(len(cell), features.cells.dtype, ops.device)
        vectors[:, 1], vectors[:, 2] = 1 - octave, octave
        for index, size in enumerate(self.sizes):
            rows = (template == index).nonzero()[:, 0]
            roots = ops.read_patches(features, level[rows, 0], cell[rows], mirrored[rows], size)
            vectors[:, self.root(index)].index_copy_(0, rows, roots.flatten(1))
        if count:
            anchors = self.anchors.to(ops.device)[template]
            far_side = 2 * torch.tensor(self.sizes, device=ops.device)[template, 1:] - side - anchors[..., 1]
            anchors[..., 1] = torch.where(mirrored[:, None], far_side, anchors[..., 1])
            corners = (2 * cell[:, None] + 1 + anchors + shift).flatten(0, 1)
            repeated = level[:, 1].repeat_interleave(count), corners, mirrored.repeat_interleave(count)
            vectors[:, self._parts] = ops.read_patches(features, *repeated, (side, side)).view(
                vectors[:, self._parts].shape
            )
            moved = torch.stack([shift[..., 0], torch.where(mirrored[:, None], -shift[..., 1], shift[..., 1])], -1)
            vectors[:, self._springs] = -torch.stack([moved**2, moved], -1).flatten(1)
        return vectors
