"""First guesses: boxes warped to a root, which way each one faces, and parts cut from a root."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dpm.data.dataset import Floats
from dpm.detection.model import Template
from dpm.training.star.design import Design
from dpm_kernels import mirror

_CLUSTER_RESTARTS = 25
_PART_TRIES, _PART_MOVES = 10, 1000
_PART_NORM = 0.1
_FIRST_SPRING = (0.01, 0.0)


def warp(image: Tensor, box: Floats, size: tuple[int, int], design: Design) -> Tensor:
    """The box with its context and one more cell all round, resized so that its HOG has `size` cells."""
    cells = np.array(size)
    start, stop = box[1::-1], box[:1:-1]
    grown = (stop - start) / (cells - 2 * design.context) * (design.context + 1)
    first = np.floor(start - grown + 0.5)
    last = np.maximum(np.floor(stop + grown + 0.5), first + 1)
    rows, columns = (torch.arange(int(first[axis]), int(last[axis])).clamp(0, image.shape[axis] - 1) for axis in (0, 1))
    crop = torch.from_numpy(image.numpy().take(rows, 0).take(columns, 1)).permute(2, 0, 1)[None]
    resized = F.interpolate(crop.float(), ((cells + 2) * design.cell_size).tolist(), mode="bilinear", antialias=True)
    return resized[0].permute(1, 2, 0)


def facing(features: Tensor, random: np.random.Generator) -> Tensor:
    """Which of (N, rows, columns, 32) examples to mirror so that they all face one way.

    Two-means with each example opposite its mirror image has the least squared error for the signs s that
    maximise |sum of s (x - mirror(x))|. All restarts climb at once.
    """
    odd = (features.float() - mirror(features).float()).flatten(1)
    own = odd.square().sum(1, keepdim=True)
    signs = odd @ odd[torch.from_numpy(random.integers(len(odd), size=_CLUSTER_RESTARTS))].T
    for sweep in range(30):
        pull = odd @ (odd.T @ signs) - own * signs
        # Soft memberships first: hard ones freeze at once in so many dimensions.
        pull = (pull / pull.abs().mean(0).clamp(min=1e-12) * (1 + sweep / 4)).tanh()
        signs = (signs.clamp(-1, 1) + pull) / 2
    signs = torch.where(signs < 0, -1.0, 1.0)
    return signs[:, (odd.T @ signs).square().sum(0).argmax()] < 0


def add_parts(template: Template, design: Design, random: np.random.Generator) -> Template:
    """Cover the strongest positive weights of the root, at twice its resolution."""
    side = design.part_size
    fine = F.interpolate(template.root.permute(2, 0, 1)[None], scale_factor=2, mode="bicubic")[0].permute(1, 2, 0)
    energy = fine.clamp(min=0).square().sum(-1).numpy()
    greedy: list[tuple[int, int]] = []
    for _ in range(design.parts):
        greedy.append(_best_place(energy, greedy, side)[0])
    _, anchors = max(_settle(energy, list(greedy), side, random) for _ in range(_PART_TRIES))
    parts = torch.stack([fine[y : y + side, x : x + side] for y, x in anchors])
    return replace(
        template,
        parts=F.normalize(parts.flatten(1)).view_as(parts) * _PART_NORM,
        anchors=torch.tensor(anchors),
        springs=torch.tensor(_FIRST_SPRING).repeat(design.parts, 2, 1),
    )


def _best_place(energy: Floats, taken: list[tuple[int, int]], side: int) -> tuple[tuple[int, int], float]:
    left = energy.copy()
    for y, x in taken:
        left[y : y + side, x : x + side] = 0
    covered = np.lib.stride_tricks.sliding_window_view(left, (side, side)).sum((2, 3))
    y, x = divmod(int(covered.argmax()), covered.shape[1])
    return (y, x), float(covered[y, x])


def _settle(
    energy: Floats, anchors: list[tuple[int, int]], side: int, random: np.random.Generator
) -> tuple[float, list[tuple[int, int]]]:
    """Re-place random parts until none moves; returns the sum of squared energies that they cover."""
    covered: dict[int, float] = {}
    for part in random.integers(len(anchors), size=_PART_MOVES).tolist():
        place, value = _best_place(energy, anchors[:part] + anchors[part + 1 :], side)
        if place != anchors[part]:
            anchors[part], covered = place, {}
        covered[part] = value
        if len(covered) == len(anchors):
            break
    return sum(value**2 for value in covered.values()), anchors
