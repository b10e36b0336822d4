"""Nested bins for descriptors: a vocabulary tree, or cubes that double in width.

Each kind gives every point a bin on each level, and the weight that a match there adds to one in the enclosing bin.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor

from dpm.errors import require
from dpm.runtime import Runtime
from dpm_kernels.kmeans import kmeans
from dpm_kernels.tables import upload


def as_points(points: Tensor | ArrayLike, device: torch.device) -> Tensor:
    rows = torch.as_tensor(points, device=device).float()
    require(rows.ndim == 2 and rows.shape[1] and rows.isfinite().all(), "points must be (N, D) and finite")
    return rows


@dataclass(frozen=True, eq=False)
class VocabularyTree:
    """Hierarchical k-means (Grauman and Darrell, NIPS 2006). The children of node v are v K + 1 to v K + K."""

    centres: Tensor
    """(inner nodes, K, D) of each node's children."""
    weights: Tensor
    """(nodes,) never less than the parent's, which makes the pyramid match a Mercer kernel."""
    runtime: Runtime = field(default_factory=Runtime)

    def __post_init__(self) -> None:
        require(len(self.weights) == self.centres.shape[:2].numel() + 1, "the vocabulary tree's shapes disagree")

    @classmethod
    def fit(
        cls, points: Tensor | ArrayLike, branches: int = 4, depth: int = 6, sharpness: float = 5.0, seed: int = 0,
        **runtime: Any,
    ) -> "VocabularyTree":  # fmt: skip
        """A node weighs exp(-sharpness x its diameter / the root's); a diameter is the RMS distance within it."""
        options, random = Runtime(**runtime), np.random.default_rng(seed)
        ops = options.ops()
        corpus = as_points(points, ops.device)
        require(
            len(corpus) and depth > 0 and 2 <= branches**depth <= 10**6, "a tree needs points, and 2 to 10^6 leaves"
        )
        node, lengths = torch.zeros_like(corpus[:, 0], dtype=torch.long), corpus.square().sum(1)
        centres, variances = [], [corpus.var(0, correction=0).sum()[None].clamp(min=1e-12)]
        for level in range(depth):
            own, child = kmeans(corpus, branches, ops, random, 8, node, branches**level)
            node, inherited = node * branches + child, variances[-1].repeat_interleave(branches)
            sums = corpus.new_zeros(len(inherited), corpus.shape[1]).index_add_(0, node, corpus)
            members = node.bincount(minlength=len(inherited)).clamp(min=1)
            scatter = torch.zeros_like(inherited).index_add_(0, node, lengths) - sums.square().sum(1) / members
            # The parent counts as one more member, or a node of one point would have no width.
            variances.append(((scatter.clamp(min=0) + inherited) / members).minimum(inherited))
            centres.append(own)
        return cls(torch.cat(centres), (-sharpness * (torch.cat(variances) / variances[0]).sqrt()).exp(), options)

    @cached_property
    def _increments(self) -> Tensor:
        inner, branches = self.centres.shape[:2]
        return self.weights - F.pad(self.weights[:inner].repeat_interleave(branches), (1, 0))

    @property
    def size(self) -> int:
        return len(self.weights)

    def predict(self, points: Tensor) -> Tensor:
        """(N, depth + 1) the nodes on each point's path, from the root."""
        inner, branches, length = self.centres.shape
        require(points.shape[1] == length, f"the tree is for points of {length} dimensions, not {points.shape[1]}")
        path, first = [torch.zeros(len(points), dtype=torch.long, device=points.device)], 0
        while first < inner:
            path.append(path[-1] * branches + 1 + self.runtime.ops().nearest(points, self.centres, path[-1]))
            first = first * branches + 1
        return torch.stack(path, 1)

    def increments(self, bins: Tensor) -> Tensor:
        return self._increments[bins]


@dataclass(frozen=True, eq=False)
class UniformBins:
    """The original pyramid match (Grauman and Darrell, ICCV 2005): a cube weighs the inverse of its side."""

    side: float
    """Of the largest cubes, whose corners lie at its multiples."""
    depth: int
    """How often they are halved."""
    runtime: Runtime = field(default_factory=Runtime)

    size = 1 << 46
    """Far too many cubes exist to number them, so each is known by a hash and its level."""

    def predict(self, points: Tensor) -> Tensor:
        """(N, depth + 1) each point's cubes, from the largest."""
        factors = upload(np.random.default_rng(0).integers(1 << 62, size=points.shape[1]), points.device)
        cubes = ((points * (2**level / self.side)).floor().long() for level in range(self.depth + 1))
        return torch.stack(
            [((own * factors).sum(1) >> 18) % self.size & ~63 | level for level, own in enumerate(cubes)], 1
        )

    def increments(self, bins: Tensor) -> Tensor:
        return torch.exp2((bins % 64 - 1).clamp(min=0).float() - self.depth)
