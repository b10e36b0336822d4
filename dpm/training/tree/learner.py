"""A tree as a matrix of weights, and a pose as a vector whose product with it is the pose's score.

Each type of each part has a row, and a vector has a block for each part, which the row of its type scores. Both are:
offset, the parent's type, springs | filter.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dpm.data.dataset import Floats
from dpm.features.pyramid import ImagePyramids
from dpm.pose.matching import Structure
from dpm.pose.model import Tree
from dpm.pose.scorer import Poses
from dpm.training.cache import Examples
from dpm.training.learner import Learner
from dpm.training.tree.design import TreeDesign
from dpm_kernels import CHANNELS
from dpm_kernels.memory import allocate
from dpm_kernels.tables import Ints, upload

# The sizes of these features keep the solver's problem well conditioned.
_OFFSET_FEATURE, _SPRING_FEATURE = 2.5, 0.125
_SPRINGS = slice(CHANNELS - 4, CHANNELS)
_WEAKEST_SPRING, _SPRING_PENALTY = 0.06, 0.02


@dataclass(frozen=True, eq=False)
class TreeLayout:
    design: TreeDesign

    joint = True

    @property
    def part_count(self) -> int:
        return len(self.design.parents)

    @property
    def types(self) -> int:
        return int(self.design.anchors.shape[1])

    @property
    def views(self) -> int:
        return len(self.design.turns)

    @property
    def block(self) -> int:
        return CHANNELS * (1 + self.design.part_size**2)

    @property
    def length(self) -> int:
        return self.part_count * self.block

    def templates_and_costs(self, examples: Examples) -> tuple[Ints, Floats]:
        return examples.component + self.types * np.arange(self.part_count), np.full(len(examples.box), self.design.C)

    def penalties(self) -> Tensor:
        penalties = torch.ones(self.block)
        penalties[0], penalties[_SPRINGS] = 0, _SPRING_PENALTY
        return penalties

    def lower_bounds(self) -> Tensor:
        bounds = torch.full((self.block,), -torch.inf)
        bounds[_SPRINGS][::2] = _WEAKEST_SPRING / _SPRING_FEATURE
        return bounds

    def first_weights(self) -> Tensor:
        return self.lower_bounds().clamp(min=0).repeat(self.part_count * self.types, 1)

    def tree(self, name: str, weights: Tensor) -> Tree:
        design, rows = self.design, weights.cpu().view(self.part_count, self.types, -1)
        structure = Structure(
            design.parents,
            anchors=torch.from_numpy(design.anchors).float(),
            springs=_SPRING_FEATURE * rows[..., _SPRINGS].unflatten(2, (2, 2)),
            bias=_OFFSET_FEATURE * rows[..., :1] + rows[..., 1 : 1 + self.types],
        )
        filters = rows[..., CHANNELS:].unflatten(2, (design.part_size, design.part_size, CHANNELS))
        return Tree(name, design.skeleton, filters, structure, design.cell_size, design.span, design.margin)


class TreeLearner(Learner[TreeLayout]):
    def tree(self) -> Tree:
        return self.layout.tree(self.name, self.weights)

    @cached_property
    def _root(self) -> int:
        return self.layout.design.parents.index(-1)

    def examples(self, images: Ints, poses: Poses) -> Examples:
        """The poses of a batch of `images`, as negatives."""
        image, step, cells, types = (column.cpu().numpy() for column in poses[:4])
        root = cells[:, self._root]
        return Examples(np.full_like(image, -1), images[image], step, root, types, cells - root[:, None], 0 * image)

    def vectors(self, images: Ints, pyramids: ImagePyramids, examples: Examples) -> Tensor:
        layout, design, ops = self.layout, self.layout.design, self.cache.ops
        part, parent = np.arange(layout.part_count), np.array(design.parents)
        moved = examples.shift - examples.shift[:, parent] - design.anchors[part, examples.component]
        moved[:, self._root] = 0
        head = np.zeros((*moved.shape[:2], CHANNELS), np.float32)
        head[..., 0] = _OFFSET_FEATURE
        np.put_along_axis(head, 1 + (examples.component[:, parent] * (parent >= 0))[..., None], 1, 2)
        head[..., _SPRINGS] = -_SPRING_FEATURE * np.stack([moved**2, moved], -1).reshape(*moved.shape[:2], 4)

        level = pyramids.level(np.searchsorted(images, examples.image), examples.step).repeat(layout.part_count)
        corners = (examples.cell[:, None] + examples.shift).reshape(-1, 2)
        at, cells, mirrored = (upload(column, ops.device) for column in (level, corners, np.zeros(len(level), bool)))
        patches = ops.read_patches(pyramids.features, at, cells, mirrored, (design.part_size, design.part_size))
        blocks = allocate((len(level), layout.block), patches.dtype, ops.device)
        blocks[:, :CHANNELS], blocks[:, CHANNELS:] = upload(head, ops.device).view(-1, CHANNELS), patches.flatten(1)
        return blocks.view(-1, layout.length)
