"""Matching a tree model against pyramids: for detection, latent positives and mining alike."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dpm.detection.boxes import clip
from dpm.detection.model import Mixture, rigid_template
from dpm.detection.scorer import ANY_SIZE, Scorer, Search, SizeRange, ranked
from dpm.features.pyramid import ImagePyramids
from dpm.pose.matching import Matching
from dpm.pose.model import Tree
from dpm_kernels import Ops
from dpm_kernels.tables import Ints, take, upload


class Poses(NamedTuple):
    image: Tensor
    step: Tensor
    cells: Tensor
    """(N, P, 2) each part's top-left cell, (y, x)."""
    types: Tensor
    score: Tensor


class TreeScorer:
    """Each type of each part is a rigid template to the star model's scorer, which gives its responses."""

    def __init__(self, tree: Tree, ops: Ops, levels_per_octave: int, sizes: SizeRange = ANY_SIZE) -> None:
        self.tree, self.ops, self.structure = tree, ops, tree.structure.to(ops.device)
        templates = tuple(rigid_template(each, torch.zeros(2)) for each in tree.filters.flatten(0, 1))
        smallest, largest = (size * tree.part_size / tree.span for size in sizes)
        filters = Mixture(tree.name, templates, mirror=False, cell_size=tree.cell_size)
        self._filters = Scorer([filters], ops, levels_per_octave, (smallest, largest))
        self.scales = self._filters.scales
        self._margin = torch.tensor(tree.margin, device=ops.device)
        self._limits = torch.tensor([1, tree.max_iou], device=ops.device)

    @property
    def bytes_a_cell(self) -> int:
        """Features, messages and their sources, and one edge's pairs of types."""
        parts, types = self.tree.filters.shape[:2]
        return 128 + (8 if self.ops.streams else 16) * parts * types + 4 * types * (types + 3)

    def working_bytes(self, pixels: int) -> float:
        return (pixels + 2e3) * self.scales.cells_a_pixel() * self.bytes_a_cell

    def search(self, pyramids: ImagePyramids) -> Search:
        """Every place at which a part's centre is within the image. Springs have no bound, so levels stay whole."""
        image, step = self._filters.levels(pyramids)
        first = -(self.tree.part_size // 2 + 1)
        last = pyramids.features.levels.size[pyramids.level(image, step)] + first + 1
        return self._filters.within(pyramids, image, step, first, last, whole=True)[0]

    def responses(self, search: Search) -> Tensor:
        """(P, T, locations)"""
        return self._filters.scores(search).view(*self.tree.filters.shape[:2], -1)

    def above(self, search: Search, threshold: Tensor | float, maps: Tensor | None = None) -> Poses:
        """The best pose at each peak of the root's score. `maps` stand in for the responses."""
        matching = Matching(
            self.responses(search) if maps is None else maps, search.regions.size, self.structure, self.ops
        )
        roots = matching.peaks(threshold)
        at, types = matching.placements(roots)
        parts, root = search.windows(at.flatten(), at, at), search.windows(roots, roots, roots)
        return Poses(root.image, root.step, parts.cell.view(*at.shape, 2), types, matching.scores[roots])

    def cell_pixels(self, step: Tensor) -> Tensor:
        return self._filters.cell_pixels(step)

    def centres(self, step: Tensor, cells: Tensor) -> Tensor:
        """(N, P, 2) x and y in pixels."""
        return (cells.flip(-1) + (1 + self.tree.part_size / 2)) * self.cell_pixels(step)[:, None, None]

    def boxes(self, poses: Poses, sizes: Ints) -> Tensor:
        joints = self.centres(poses.step, poses.cells[:, : len(self.tree.skeleton.joints)])
        whole = torch.cat([joints.amin(1), joints.amax(1)], 1) + self._margin * self.cell_pixels(poses.step)[:, None]
        return clip(whole, upload(sizes, self.ops.device)[poses.image])

    def suppress(self, poses: Poses, sizes: Ints) -> Poses:
        """By image, best first, without those whose box a better one overlaps."""
        poses = take(poses, ranked(poses.image, poses.score))
        starts = torch.searchsorted(poses.image, upload(np.arange(len(sizes) + 1), self.ops.device))
        owner = self.ops.suppress(self.boxes(poses, sizes), starts, self._limits.repeat(len(sizes), 1))
        return take(poses, (owner == torch.arange(len(owner), device=owner.device)).nonzero()[:, 0])
