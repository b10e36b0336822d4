"""Negative examples: random windows, or those that the current models score too highly."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dpm.detection.boxes import clip
from dpm.detection.scorer import Scorer, Windows, best_of_each, ranked
from dpm.evaluation.precision import Truth, pairs
from dpm.features.pyramid import ImagePyramids
from dpm.training.cache import Examples
from dpm.training.course import minable
from dpm.training.settings import Mining
from dpm.training.star.learner import StarLearner
from dpm_kernels import area, intersection, iou
from dpm_kernels.tables import Ints, take, upload

_INSIDE_IGNORED = 0.5  # a window with this share of its area in an ignored region is no negative


def random_windows(scorer: Scorer, pyramids: ImagePyramids, images: Ints, count: int, seed: int) -> Windows:
    """`count` windows an image for each class, at the image's own scale, with their centres inside it."""
    classes, device = len(scorer.mixtures), scorer.ops.device
    level = pyramids.level(np.arange(len(images)), np.zeros_like(images))
    draws = np.stack([np.random.default_rng([seed, image]).random((count, 3), np.float32) for image in images.tolist()])
    draw = upload(draws[level >= 0].reshape(-1, 3), device).repeat(classes, 1)
    image = upload(np.flatnonzero(level >= 0), device).repeat_interleave(count).repeat(classes)
    members = scorer.bank.members.repeat_interleave(len(image) // classes, 0)
    component = members[:, 0] + (draw[:, 2] * (members[:, -1] + 1 - members[:, 0])).long()
    levels, size = upload(level, device)[image], scorer.root_size[component]
    spare = pyramids.features.extents[levels, 1:] - size
    cell = (draw[:, :2] * (spare.abs() + 1)).long() + spare.clamp(max=0)
    return Windows(image, torch.zeros_like(image), levels[:, None].expand(-1, 2), cell, component, draw[:, 2] * 0)


def negatives(
    learners: Sequence[StarLearner],
    scorer: Scorer,
    images: Ints,
    pyramids: ImagePyramids,
    windows: Windows,
    settings: Mining,
) -> list[tuple[Examples, Tensor]]:
    """For each learner, those of its windows that are background and new to its cache, and their vectors.

    They come by image, hardest first, and stop where the cache would be full.
    """
    found, label = [], scorer.label[windows.component]
    for index, learner in enumerate(learners):
        own = take(windows, label == index)
        own = take(own, _is_background(scorer, own, learner.truth, images, pyramids, learner.layout.design.max_overlap))
        if settings.per_image:
            own = take(own, _hardest_of_each_kind(scorer, own, learner, pyramids, settings.per_image))
        order = ranked(own.image, own.score)
        examples = learner.place(scorer, images, pyramids, take(own, order[: len(learner.cache.vectors)]))
        examples = take(examples, np.flatnonzero(learner.cache.is_new(examples))[: learner.cache.room])
        found.append((examples, learner.vectors(images, pyramids, examples)))
    return found


def _hardest_of_each_kind(
    scorer: Scorer, windows: Windows, learner: StarLearner, pyramids: ImagePyramids, count: int
) -> Tensor:
    """An image's `count` is shared between the templates, and between windows inside it and over its edge.

    Otherwise one loophole fills the whole quota, round after round, and hides the real mistakes.
    """
    layout, level_size = learner.layout, pyramids.features.extents[windows.level[:, 0], 1:]
    inside = ((windows.cell >= 0) & (windows.cell + scorer.root_size[windows.component] <= level_size)).all(1)
    template, kinds = scorer.own_component[windows.component] >> layout.design.mirror, 2 * len(layout.sizes)
    kind = windows.image * kinds + 2 * template + inside
    return best_of_each(kind, windows.score, max(count // kinds, 1))


def _is_background(
    scorer: Scorer, windows: Windows, truth: Truth, images: Ints, pyramids: ImagePyramids, max_overlap: float | None
) -> Tensor:
    device = scorer.ops.device
    background = upload(minable(truth, images, max_overlap), device)[windows.image]
    if max_overlap is not None:
        window, box = pairs(images[windows.image.cpu().numpy()], truth)
        rows, labelled = upload(window, device), upload(truth.box[box], device).float()
        whole = scorer.boxes(take(windows, rows))
        clipped = clip(whole, upload(pyramids.sizes, device)[windows.image[rows]])
        near = (iou(whole, labelled) >= max_overlap) | (iou(clipped, labelled) >= max_overlap)
        inside = intersection(clipped, labelled) > _INSIDE_IGNORED * area(clipped)
        background[rows[near | (inside & upload(truth.ignored[box], device))]] = False
    return background
