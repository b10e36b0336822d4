"""Positive examples: boxes warped to a root, or each box's best-scoring placement."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dpm.data.dataset import Floats
from dpm.detection.boxes import clip
from dpm.detection.scorer import Scorer, Windows, best_of_each
from dpm.features.pyramid import ImagePyramids, hog_of
from dpm.training.cache import Examples
from dpm.training.images import TrainingImages
from dpm.training.star.design import aspect_groups
from dpm.training.star.initialise import facing, warp
from dpm.training.star.learner import StarLearner
from dpm_kernels import iou, mirror
from dpm_kernels.tables import Ints, take, upload

_FILLS_IMAGE = 0.7  # windows are not clipped for a box this large, or any huge window would match it
_WARPED_AT_ONCE = 64


def warped_positives(
    learner: StarLearner, boxes: Ints, images: TrainingImages, seed: int
) -> Iterator[tuple[Examples, Tensor]]:
    """Each box, resized to the root of its aspect group and facing the same way as the others."""
    layout, design = learner.layout, learner.layout.design
    for template, group in enumerate(aspect_groups(learner.truth.box[boxes], len(layout.sizes))):
        own = np.sort(boxes[group])
        size, pieces = layout.sizes[template], []
        for some in np.split(own, range(_WARPED_AT_ONCE, len(own), _WARPED_AT_ONCE)):
            warps = list(_warps(learner, some, size, images))
            pieces.append(hog_of(warps, np.full(len(some), design.cell_size), images.ops, images.dtype).cells[:-1])
        features = torch.cat(pieces).view(len(own), *size, -1)
        if design.mirror:
            turned = facing(features, np.random.default_rng([seed, template]))
            features[turned] = mirror(features[turned])
        vectors = layout.blank(len(own), features.dtype, features.device)
        vectors[:, layout.root(template)], vectors[:, 1:3] = features.flatten(1), 0.5
        zeros = np.zeros((len(own), 2), np.int64)
        component = np.full(len(own), template << design.mirror)
        yield (
            Examples(own, learner.truth.image[own], zeros[:, 0], zeros, component, zeros[:, None][:, :0], zeros[:, 0]),
            vectors,
        )


def _warps(learner: StarLearner, boxes: Ints, size: tuple[int, int], images: TrainingImages) -> Iterator[Tensor]:
    by_image = {image: list(own) for image, own in groupby(boxes.tolist(), lambda box: int(learner.truth.image[box]))}
    for own, pixels in zip(by_image.values(), images.pixels(list(by_image))):
        yield from (warp(pixels, learner.truth.box[box], size, learner.layout.design) for box in own)


class Matches(NamedTuple):
    """The best placements, in one batch of images, of the boxes that have any."""

    box: Ints
    windows: Windows


def best_matches(
    scorer: Scorer, learner: StarLearner, boxes: Ints, images: Ints, pyramids: ImagePyramids, overlap: float
) -> Matches:
    """For each of the boxes in these (sorted) images, the best-scoring window that overlaps it enough."""
    boxes, device = boxes[np.isin(learner.truth.image[boxes], images)], scorer.ops.device
    image, target = np.searchsorted(images, learner.truth.image[boxes]), learner.truth.box[boxes]
    size = pyramids.sizes[image]
    clipped = (target[:, 2:] - target[:, :2]).prod(1) < _FILLS_IMAGE * size.prod(1)
    owner, step, first, last = _reachable(scorer, pyramids, image, target, clipped, overlap)
    search, rows = scorer.within(pyramids, image[owner], step, first, last)
    scores = scorer.scores(search)

    index = torch.arange(scores.shape[1], device=device)
    own = upload(owner[rows], device)[search.region(index)]
    every = search.windows(index, torch.arange(len(scores), device=device)[:, None], scores)
    windows = scorer.boxes(every)
    windows = torch.where(upload(clipped, device)[own, None], clip(windows, upload(size, device)[own]), windows)
    close = iou(windows, upload(target, device).float()[own]).nan_to_num() >= overlap
    score, component = torch.where(close, scores, -torch.inf).max(0)
    best = best_of_each(own, score, 1)
    best = best[score[best].isfinite()]
    return Matches(boxes[own[best].cpu().numpy()], take(every._replace(component=component, score=score), best))


def _reachable(
    scorer: Scorer, pyramids: ImagePyramids, image: Ints, boxes: Floats, clipped: Ints, overlap: float
) -> tuple[Ints, Ints, Ints, Ints]:
    """The box, step, and first and last cell of each rectangle of windows that could overlap a box enough.

    A window's IoU is no more than that of its extent along either axis, and the axes can be searched apart.
    """
    mixture, scales = scorer.mixtures[0], pyramids.scales
    sizes = np.array([template.size for template in mixture.templates]) - 2 * np.array(mixture.margin)
    owner, column = (pyramids.lookup[image, scorer.first_step - scales.first_step :] >= 0).nonzero()
    step = column + scorer.first_step
    pixels = scales.cell_size * 2 ** (step / scales.levels_per_octave)[:, None]
    start, stop = boxes[owner, 1::-1] / pixels, boxes[owner, :1:-1] / pixels
    limit = pyramids.sizes[image[owner]] / pixels
    small_enough = (overlap * (stop - start) <= sizes.max(0)).all(1)
    owner, step, start, stop, limit = (column[small_enough] for column in (owner, step, start, stop, limit))

    # Axes: candidate, template, y or x, position.
    longest = int(sizes.max() + max(mixture.margin))
    cell = (np.floor(start).astype(np.int64) - longest - 2)[:, None, :, None] + np.arange(
        int(longest * (1 + 1 / overlap)) + 4
    )
    low = cell + 1 + np.array(mixture.margin)[:, None]
    high, cut = low + sizes[..., None], clipped[owner, None, None, None]
    low, high = np.where(cut, low.clip(min=0), low), np.where(cut, np.minimum(high, limit[:, None, :, None]), high)
    start, stop = start[:, None, :, None], stop[:, None, :, None]
    shared = np.minimum(high, stop) - np.maximum(low, start)
    close = shared >= (overlap - 1e-4) * (np.maximum(high, stop) - np.minimum(low, start))
    area = (stop - start).prod((2, 3))
    large_enough = np.where(close, shared, 0).max(3).prod(2) >= (overlap - 1e-4) * area
    tight_enough = np.where(close, high - low, np.inf).min(3).prod(2) * (overlap - 1e-4) <= area
    close &= (large_enough & tight_enough)[..., None, None]
    rows = close.any((1, 2, 3))
    first, last = np.where(close, cell, 1 << 30).min((1, 3)), np.where(close, cell, -(1 << 30)).max((1, 3))
    return owner[rows], step[rows], first[rows], last[rows]


def latent_positives(
    learners: Sequence[StarLearner],
    boxes: Sequence[Ints],
    images: TrainingImages,
    levels_per_octave: int,
    overlap: float,
) -> Iterator[tuple[StarLearner, Examples, Tensor]]:
    """The best placement of each learner's boxes, in one pass over their images."""
    scorers = [Scorer([learner.mixture()], images.ops, levels_per_octave) for learner in learners]

    def search(batch: Ints, pyramids: ImagePyramids) -> list[tuple[StarLearner, Examples, Tensor]]:
        found = []
        for learner, own, scorer in zip(learners, boxes, scorers):
            if np.isin(learner.truth.image[own], batch).any():
                matches = best_matches(scorer, learner, own, batch, pyramids, overlap)
                examples = learner.place(scorer, batch, pyramids, matches.windows)._replace(box=matches.box)
                found.append((learner, examples, learner.vectors(batch, pyramids, examples)))
        return found

    wanted = np.unique(np.concatenate([learner.truth.image[own] for learner, own in zip(learners, boxes)]))
    for found in images.scan(wanted, scorers[0], search, keep=True):
        yield from found
