"""Exact matching of a tree of parts by dynamic programming (Felzenszwalb and Huttenlocher, IJCV 2005).

Parts may have several types, with a bias for each pair along an edge (Yang and Ramanan, CVPR 2011).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from dpm.errors import require
from dpm.runtime import Runtime
from dpm_kernels import Ops
from dpm_kernels.tables import Ints, offsets, upload


@dataclass(frozen=True, eq=False)
class Structure:
    """P parts of T types. Pairs are ordered (y, x), and the root's springs and anchors mean nothing."""

    parents: Sequence[int]
    """-1 for the root."""
    anchors: Tensor
    """(P, T, 2) where a part of each type rests, from its parent."""
    springs: Tensor
    """(P, T, 2, 2) for each axis (a, b): lying d from the anchor costs a d^2 + b d."""
    bias: Tensor
    """(P, T, T) added for a part's type and its parent's. The root has the first column."""

    def __post_init__(self) -> None:
        count, types = self.bias.shape[:2]
        shapes = len(self.parents), self.anchors.shape, self.springs.shape, self.bias.shape[2:]
        require(shapes == (count, (count, types, 2), (count, types, 2, 2), (types,)), "a tree's shapes disagree")
        one_root = list(self.parents).count(-1) == 1
        require(one_root and len(self.order) == count, "parents must form one tree, with -1 for its root")
        require((self.springs[self.order[1:], ..., 0] > 0).all(), "every spring's stiffness must be above 0")

    @cached_property
    def order(self) -> list[int]:
        """Each parent before its children."""
        order = [-1]
        for parent in order:
            order += [part for part, own in enumerate(self.parents) if own == parent]
        return order[1:]

    def to(self, device: torch.device) -> "Structure":
        return Structure(self.parents, self.anchors.to(device), self.springs.to(device), self.bias.to(device))


def _unanchored(springs: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
    """The same costs in terms of the whole displacement, and the constant that this leaves over."""
    a, b = springs.unbind(-1)
    return torch.stack([a, b - 2 * a * anchors], -1), ((a * anchors - b) * anchors).sum(-1)


class Matching:
    """The best score of the whole tree at each location of its root, on levels that lie end to end."""

    def __init__(self, maps: Tensor, sizes: Ints, structure: Structure, ops: Ops) -> None:
        """`maps` is each type's (P, T, locations) score, and is overwritten by the messages."""
        springs, constant = _unanchored(structure.springs, structure.anchors)
        self._maps, self._structure, self._bias = maps, structure, structure.bias - constant[..., None]
        self._levels = upload(np.stack([offsets(sizes.prod(1))[:-1], *sizes.T]), maps.device)
        self._sources = {}
        root, *others = structure.order
        for part in reversed(others):
            maps[part], self._sources[part] = ops.transform_maps(maps[part], sizes, springs[part])
            maps[structure.parents[part]] += (maps[part, :, None] + self._bias[part, ..., None]).amax(0)
        self.scores = (maps[root] + structure.bias[root, :, :1]).amax(0)

    def peaks(self, threshold: Tensor | float) -> Tensor:
        """The locations that score above the threshold, and no lower than their four neighbours."""
        at = (self.scores > threshold).nonzero()[:, 0]
        start, rows, columns = self._levels[:, torch.searchsorted(self._levels[0], at, right=True) - 1]
        y, x = (at - start) // columns, (at - start) % columns
        steps = torch.stack([(x > 0) * -1, x < columns - 1, (y > 0) * -columns, (y < rows - 1) * columns])
        return at[(self.scores[at] >= self.scores[at + steps].amax(0)).nonzero()[:, 0]]

    def placements(self, roots: Tensor) -> tuple[Tensor, Tensor]:
        """(N, P) location and type of every part, for the best tree at each of these locations."""
        structure, (root, *others) = self._structure, self._structure.order
        at = {root: roots}
        types = {root: (self._maps[root][:, roots] + structure.bias[root, :, :1]).argmax(0)}
        for part in others:
            parent = structure.parents[part]
            types[part] = (self._maps[part][:, at[parent]] + self._bias[part][:, types[parent]]).argmax(0)
            at[part] = self._sources[part][types[part], at[parent]].long()
        locations, kinds = (torch.stack([each[part] for part in sorted(each)], 1) for each in (at, types))
        return locations, kinds


class Placements(NamedTuple):
    scores: Tensor
    """(N,) best first."""
    positions: Tensor
    """(N, P, 2) row and column of each part."""
    types: Tensor
    """(N, P)"""


def match_tree(
    scores: Tensor | ArrayLike,
    parents: Sequence[int],
    stiffness: Tensor | ArrayLike,
    rest: Tensor | ArrayLike = 0,
    bias: Tensor | ArrayLike = 0,
    *,
    count: int = 1,
    **runtime: Any,
) -> Placements:
    """The exact best placement of a tree, and the next best at other peaks of its root: `count` at most.

    `scores` is (P, H, W), or (P, T, H, W) with types; minus infinity forbids a place. A part at an offset d from its
    parent pays `stiffness (d - rest)^2` along y and x; both broadcast to (P, 2), or to (P, T, 2).
    `bias[part, its type, its parent's type]` is added. `runtime` takes `device` and `backend`.

    >>> scores = torch.tensor([[[0.0, 1, 0, 0]], [[2, 0, 0, 1.5]]])
    >>> match_tree(scores, parents=[-1, 0], stiffness=1, rest=[0, 2]).positions.tolist()
    [[[0, 1], [0, 3]]]
    """
    maps, ops = _score_maps(scores, runtime)
    require(
        maps.ndim in (3, 4) and count > 0, "scores must be (parts, H, W) or (parts, types, H, W), and count above 0"
    )
    springs, anchors = _springs(stiffness, rest, maps.shape[:-2], ops.device)
    if maps.ndim == 3:
        maps, springs, anchors = maps[:, None], springs[:, None], anchors[:, None]
    pairs = _broadcast("bias", bias, (*maps.shape[:2], maps.shape[1]), ops.device)
    structure = Structure(list(map(int, parents)), anchors, springs, pairs)
    matching = Matching(maps.flatten(2).clone(), np.array([maps.shape[2:]]), structure, ops)
    roots = matching.peaks(-torch.inf)
    roots = roots[matching.scores[roots].argsort(descending=True, stable=True)[:count]]
    at, types = matching.placements(roots)
    return Placements(matching.scores[roots], _positions(at, maps.shape[-1]), types)


def distance_transform(
    scores: Tensor | ArrayLike | Sequence[Tensor],
    stiffness: Tensor | ArrayLike,
    rest: Tensor | ArrayLike = 0,
    **runtime: Any,
) -> tuple[Any, Any]:
    """At every p, the maximum over all q of `scores[q] - stiffness (q - p - rest)^2`, and that q as (row, column).

    `scores` is (..., H, W), and `stiffness` and `rest` broadcast to (..., 2), for y and x. A list of levels that
    differ only in H and W gives two lists.

    >>> values, sources = distance_transform([[0.0, 0, 5]], stiffness=1)
    >>> values.tolist(), sources[..., 1].tolist()
    ([[1.0, 4.0, 5.0]], [[2, 2, 2]])
    """
    several = isinstance(scores, list | tuple) and all(np.ndim(level) >= 2 for level in scores) and len(scores) > 0
    levels, (ops, *_) = zip(*(_score_maps(level, runtime) for level in (scores if several else [scores])))  # type: ignore[union-attr]
    batch, sizes = levels[0].shape[:-2], np.array([level.shape[-2:] for level in levels])
    require(all(level.shape[:-2] == batch for level in levels), "the levels may differ only in height and width")
    springs, anchors = _springs(stiffness, rest, batch, ops.device)
    require((springs[..., 0] > 0).all(), "every spring's stiffness must be above 0")
    springs, constant = _unanchored(springs.view(-1, 2, 2), anchors.reshape(-1, 2))
    flat, starts = torch.cat([level.reshape(len(springs), -1) for level in levels], 1), offsets(sizes.prod(1)).tolist()
    best, at = (each.split(sizes.prod(1).tolist(), 1) for each in ops.transform_maps(flat, sizes, springs))
    values = [(own - constant[:, None]).view(level.shape) for own, level in zip(best, levels)]
    sources = [_positions((own - start).view(x.shape), x.shape[-1]).long() for own, start, x in zip(at, starts, levels)]
    return (values, sources) if several else (values[0], sources[0])


def _score_maps(scores: Any, runtime: dict[str, Any]) -> tuple[Tensor, Ops]:
    maps = torch.as_tensor(scores).detach().float()
    require(maps.ndim >= 2 and maps.numel(), f"scores must be maps of (height, width), not {[*maps.shape]}")
    require(maps.max() < torch.inf, "scores must be finite, or minus infinity")
    ops = Runtime(**{"device": str(maps.device), **runtime}).ops()
    return maps.to(ops.device), ops


def _springs(stiffness: Any, rest: Any, batch: Sequence[int], device: torch.device) -> tuple[Tensor, Tensor]:
    quadratic = _broadcast("stiffness", stiffness, (*batch, 2), device)
    return torch.stack([quadratic, 0 * quadratic], -1), _broadcast("rest", rest, (*batch, 2), device)


def _broadcast(name: str, given: Any, shape: tuple[int, ...], device: torch.device) -> Tensor:
    values = torch.as_tensor(given, device=device).detach().float()
    fits = values.ndim <= len(shape) and all(own in (1, wanted) for own, wanted in zip(values.shape[::-1], shape[::-1]))
    require(fits and values.isfinite().all(), f"{name} must be finite and broadcast to {shape}, not {[*values.shape]}")
    return values.expand(shape)


def _positions(at: Tensor, columns: int) -> Tensor:
    return torch.stack([at // columns, at % columns], -1)
