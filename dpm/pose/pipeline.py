"""From a batch of pixels to the poses of every class."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dpm.detection.boxes import Found, within_sizes
from dpm.detection.options import DetectorOptions
from dpm.errors import require
from dpm.features import pyramid
from dpm.features.pyramid import Scales
from dpm.pose.model import Tree
from dpm.pose.scorer import Poses, TreeScorer
from dpm.runtime import GB, in_batches
from dpm_kernels.tables import Ints, concatenate


class TreePipeline:
    def __init__(self, trees: Sequence[Tree], options: DetectorOptions) -> None:
        self.ops, self.dtype = options.ops(), options.dtype()
        self._sizes, self._budget = options.sizes, options.budget(GB)
        self.batch_bytes = min(self._budget // 2, self.ops.best_batch_bytes)
        self._scorers = [TreeScorer(tree, self.ops, options.levels_per_octave, options.sizes) for tree in trees]
        self._most_parts = max(len(tree.filters) for tree in trees)
        self._most_joints = max(len(tree.skeleton.joints) for tree in trees)

    def working_bytes(self, image: Tensor) -> float:
        return max(scorer.working_bytes(image.numel() // 3) for scorer in self._scorers)

    def __call__(self, images: Sequence[Tensor], thresholds: Tensor) -> Found:
        sizes, pieces = np.array([image.shape[:2] for image in images]), []
        with self.ops.sharing_cores():
            for label, scorer in enumerate(self._scorers):
                built = (
                    pyramid.build(images, own, self.ops, self.dtype) for own in self._runs_of_levels(scorer, sizes)
                )
                poses = concatenate([scorer.above(scorer.search(each), thresholds[label]) for each in built])
                pieces.append(self._found(label, scorer.suppress(poses, sizes), sizes))
        return within_sizes(concatenate(pieces), self._sizes)

    def _runs_of_levels(self, scorer: TreeScorer, sizes: Ints) -> Iterator[Scales]:
        """As many at a time as fit in memory. A level cannot be tiled, because springs have no bound."""
        _, levels, lookup = pyramid.plan(sizes, scorer.scales)
        cost = np.append(levels.size.prod(1) * scorer.bytes_a_cell, 0)[lookup].sum(0).tolist()
        require(
            max(cost) <= self._budget,
            f"a tree needs {max(cost) / 2**20:.0f} MB for an image of {sizes[0, 1]}x{sizes[0, 0]} pixels; "
            "raise memory, or pass over small objects with min_size",
        )
        first, last = scorer.scales.wanted
        for steps in in_batches(list, range(len(cost)), cost.__getitem__, self.batch_bytes):
            yield replace(scorer.scales, wanted=(max(steps[0], first), min(steps[-1], last)))

    def _found(self, label: int, poses: Poses, sizes: Ints) -> Found:
        scorer = self._scorers[label]
        tree, centres = scorer.tree, scorer.centres(poses.step, poses.cells)
        half = scorer.cell_pixels(poses.step)[:, None, None] * (tree.part_size / 2)
        parts, keypoints = (
            F.pad(own, (0, 0, 0, most - own.shape[1]), value=torch.nan)
            for own, most in (
                (torch.cat([centres - half, centres + half], 2), self._most_parts),
                (centres[:, : len(tree.skeleton.joints)], self._most_joints),
            )
        )
        labels, component = torch.full_like(poses.image, label), poses.types[:, tree.structure.order[0]]
        return Found(poses.image, labels, component, poses.score, scorer.boxes(poses, sizes), parts, keypoints)
