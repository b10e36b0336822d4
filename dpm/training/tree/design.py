"""The shape of a class's tree, chosen from its labelled joints."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from scipy.sparse import csgraph

from dpm.data.dataset import Flags, Floats, Skeleton
from dpm.errors import listing, require
from dpm.training.settings import TreeSettings
from dpm_kernels import select
from dpm_kernels.kmeans import kmeans
from dpm_kernels.tables import Ints

_SIDE = re.compile(r"(?i:left|right)|(?<![A-Za-z])(?:[lr](?![a-z])|[LR](?=[A-Z][a-z]|[^A-Za-z]|$))|(?<=[a-z])[LR]$")
_OPPOSITE = {"left": "right", "right": "left", "l": "r", "r": "l"}
_LONGEST_SPRING = 0.85  # parts; longer edges get parts along them
_MOST_PARTS = 256


@dataclass(frozen=True, eq=False)
class TreeDesign:
    """A view is one labelled object, perhaps mirrored and turned. Object b's are numbered from b x len(turns)."""

    skeleton: Skeleton
    parents: list[int]
    anchors: Ints
    """(P, T, 2) in cells, (y, x)."""
    turns: Floats
    """(V, 2, 2) the matrices that make an object's views."""
    cell_pixels: Floats
    """(objects,) the side of a cell at each one's scale."""
    places: Floats
    """(objects, V, P, 2) x and y in the object's own image. In a mirrored view, left and right have swapped."""
    known: Flags
    """(objects, V, P) whether a place is labelled, and not a guess."""
    types: Ints
    """(objects, V, P)"""
    cell_size: int
    part_size: int
    span: float
    margin: tuple[float, ...]
    C: float

    def __str__(self) -> str:
        parts, types = self.anchors.shape[:2]
        return (
            f"a tree of {parts} parts for {len(self.skeleton.joints)} joints, each of {types} types and "
            f"{self.part_size}x{self.part_size} cells of {self.cell_size} pixels; {len(self.turns)} views an object"
        )


def mirrored_joints(joints: Sequence[str]) -> list[int]:
    """The joint that each one becomes in a mirror; -1 if it has a side but no counterpart.

    >>> mirrored_joints(["nose", "left_ear", "Right_Ear", "LHip", "RHip", "paw.l", "paw.r", "leg", "r_eye"])
    [0, 2, 1, 4, 3, 6, 5, 7, -1]
    """
    index = {joint.lower(): number for number, joint in enumerate(joints)}
    others = (_SIDE.sub(lambda side: _OPPOSITE[side[0].lower()], joint) for joint in joints)
    return [own if other == joints[own] else index.get(other.lower(), -1) for own, other in enumerate(others)]


def choose_design(
    name: str, skeleton: Skeleton, boxes: Floats, keypoints: Floats, settings: TreeSettings
) -> TreeDesign:
    """`keypoints` is (objects, joints, 3), and every object has two labelled joints or more."""
    turns, orders = _views(name, skeleton.joints, settings)
    joints = np.where(keypoints[..., 2:] > 0, keypoints[..., :2], np.nan)
    never = [joint for index, joint in enumerate(skeleton.joints) if not (keypoints[:, index, 2] > 0).any()]
    require(not never, f"{name}'s joint {listing(never)} is never labelled; label it, or take it out of the keypoints")
    sides = (boxes[:, 2:] - boxes[:, :2]).max(1)
    edges = _spanning_tree(
        name,
        skeleton,
        joints[:, orders].reshape(-1, *joints.shape[1:]) / sides.repeat(len(turns))[:, None, None],
        turns,
    )
    cell_pixels = _scales(joints, edges, sides) / settings.span

    parents, blend = _parts(
        edges, np.concatenate(joints[:, orders] / cell_pixels[:, None, None, None]), settings.part_size
    )
    require(len(parents) <= _MOST_PARTS, f"{name} would have {len(parents)} parts, and the limit is {_MOST_PARTS}")
    known = np.isnan(joints[:, orders, 0]) @ (blend > 0).T == 0
    places = blend @ _completed(joints[:, orders], edges, cell_pixels)
    turned = places @ turns.swapaxes(1, 2) / cell_pixels[:, None, None, None]
    count = settings.types or int(np.clip(len(boxes) // 15, 1, 6))
    types, anchors = _cluster(turned.reshape(-1, len(parents), 2), parents, count, settings.seed)

    extent = np.hstack([places[:, 0, : joints.shape[1]].min(1), places[:, 0, : joints.shape[1]].max(1)])
    margin = np.median((boxes - extent) / cell_pixels[:, None], 0)
    margin = np.array([-1, -1, 1, 1]) * np.maximum(margin * [-1, -1, 1, 1], 0.25)
    small = np.percentile(cell_pixels, 10)
    cell_size = settings.cell_size or next((size for size in (8, 4) if small >= 0.85 * size), 2)
    return TreeDesign(
        skeleton, parents, anchors, turns, cell_pixels, places, known, types.reshape(known.shape), cell_size,
        settings.part_size, settings.span, tuple(margin.tolist()), settings.C,
    )  # fmt: skip


def _views(name: str, joints: Sequence[str], settings: TreeSettings) -> tuple[Floats, Ints]:
    """Each view's matrix, and the labelled joint behind each of its own."""
    same, swapped = list(range(len(joints))), mirrored_joints(joints)
    lone = [joint for joint, other in zip(joints, swapped) if other < 0]
    require(not (settings.mirror and lone), f"{name} cannot be mirrored: {listing(lone)} has no counterpart")
    mirror = swapped != same and not lone if settings.mirror is None else settings.mirror
    angles = np.radians(list(dict.fromkeys([0, *settings.rotations])))
    turns = np.array([[np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]]).transpose(2, 0, 1)
    sides = [(turns, same), (turns * (-1, 1), swapped)][: 1 + mirror]
    return np.concatenate([own for own, _ in sides]), np.repeat([order for _, order in sides], len(angles), 0)


def _spanning_tree(name: str, skeleton: Skeleton, joints: Floats, turns: Floats) -> list[tuple[int, int]]:
    """Parent and child, from the middle of the tree outwards.

    The tree has the least variable offsets, among those with as many of the skeleton's edges as can be.
    """
    count = joints.shape[1]
    views = np.ma.masked_invalid(joints.reshape(-1, len(turns), count, 2) @ turns.swapaxes(1, 2)).reshape(-1, count, 2)
    spread = np.array([(views - views[:, [joint]]).var(0).sum(1).filled(np.inf) for joint in range(count)])
    cost = spread / (1 + spread[np.isfinite(spread)].max()) + 2
    for one, other in skeleton.edges:
        cost[[one, other], [other, one]] = np.where(cost[one, other] >= 2, cost[one, other] - 1, cost[one, other])
    tree = csgraph.minimum_spanning_tree(np.where(np.isfinite(cost), cost, 0))
    require(tree.nnz == count - 1, f"some joints of {name} are never labelled together with the others")
    root = csgraph.shortest_path(tree, directed=False, unweighted=True).max(1).argmin()
    order, parents = csgraph.breadth_first_order(tree, root, directed=False)
    return [(int(parents[joint]), int(joint)) for joint in order[1:]]


def _lengths(joints: Floats, edges: list[tuple[int, int]]) -> np.ma.MaskedArray:
    parent, child = np.array(edges).T
    return np.ma.masked_invalid(np.linalg.norm(joints[:, child] - joints[:, parent], axis=2))


def _scales(joints: Floats, edges: list[tuple[int, int]], sides: Floats) -> Floats:
    """The side that each object's box would have in a typical pose, by its least foreshortened edges."""
    lengths = _lengths(joints, edges)
    ratios = (lengths / np.ma.median(lengths / sides[:, None], 0)).filled(np.nan)
    measured = np.nan_to_num(ratios).any(1)
    scales = sides.copy()
    if measured.any():
        scales[measured] = np.nanquantile(ratios[measured], 0.7, axis=1)
        scales[measured] /= np.median(scales[measured] / sides[measured]).clip(1e-6)
    return np.maximum(scales, sides / 4)


def _parts(edges: list[tuple[int, int]], joints: Floats, part_size: int) -> tuple[list[int], Floats]:
    """Each part's parent, and its place as a (parts, joints) blend of the joints'. `joints` are in cells."""
    parents, blend = [-1] * joints.shape[1], list(np.eye(joints.shape[1]))
    for (parent, child), length in zip(edges, np.ma.median(_lengths(joints, edges), 0)):
        pieces = max(math.ceil(length / (_LONGEST_SPRING * part_size)), 1)
        chain = [parent, *range(len(parents), len(parents) + pieces - 1), child]
        parents += [-1] * (pieces - 1)
        blend += [blend[parent] + (blend[child] - blend[parent]) * step / pieces for step in range(1, pieces)]
        for above, part in pairwise(chain):
            parents[part] = above
    return parents, np.array(blend)


def _completed(joints: Floats, edges: list[tuple[int, int]], cell_pixels: Floats) -> Floats:
    """Put each unlabelled one of (objects, views, joints, 2) at its usual offset from a neighbour."""
    cells = joints / cell_pixels[:, None, None, None]
    usual = {(a, b): np.ma.median(np.ma.masked_invalid(cells[:, :, b] - cells[:, :, a]), 0).filled(0) for a, b in edges}
    inwards = [(child, parent, -usual[parent, child]) for parent, child in reversed(edges)]
    for source, target, offset in inwards + [(*edge, usual[edge]) for edge in edges]:
        cells[:, :, target] = np.where(np.isnan(cells[:, :, target]), cells[:, :, source] + offset, cells[:, :, target])
    completed: Floats = cells * cell_pixels[:, None, None, None]
    return completed


def _cluster(places: Floats, parents: list[int], count: int, seed: int) -> tuple[Ints, Ints]:
    """Types by k-means on each part's offset from its parent; the root's is from its first child."""
    root = parents.index(-1)
    others = [parents.index(root) if parent < 0 else parent for parent in parents]
    offsets = torch.from_numpy(places - places[:, others]).float()
    group = torch.arange(len(parents)).repeat(len(offsets))
    random = np.random.default_rng(seed)
    centres, types = kmeans(offsets.flatten(0, 1), count, select("cpu"), random, 30, group, len(parents))
    return types.view(offsets.shape[:2]).numpy(), centres.flip(-1).round().long().numpy()
