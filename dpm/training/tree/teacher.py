"""The examples of a tree: views of its labelled poses, and the wrong poses that score highest."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dpm.detection.options import DetectorOptions
from dpm.detection.scorer import Search, best_of_each
from dpm.evaluation.precision import Guesses, pairs
from dpm.features import pyramid
from dpm.features.pyramid import ImagePyramids
from dpm.pose.model import Tree
from dpm.pose.scorer import Poses, TreeScorer
from dpm.runtime import in_batches
from dpm.training.cache import Examples
from dpm.training.course import Teacher
from dpm.training.finishing import choose_max_iou
from dpm.training.images import TrainingImages
from dpm.training.learner import restore_vectors
from dpm.training.settings import Stage, TreeSettings
from dpm.training.tree.course import TreeCourse
from dpm.training.tree.learner import TreeLearner
from dpm.training.tree.views import View, render
from dpm_kernels.tables import Ints, concatenate, take, upload

_OWN_STEP = 1  # views are drawn to fit this step; the one before and the one after are also searched
_LATENT_REACH = 1.0  # cells that a positive's part may lie from its label, along each axis


class TreeTeacher(Teacher[TreeLearner]):
    def __init__(self, images: TrainingImages, settings: TreeSettings) -> None:
        self.images, self.settings, self.ops = images, settings, images.ops
        self._scorer: tuple[Tensor, TreeScorer] | None = None

    def positives(
        self, stage: Stage, learners: Sequence[TreeLearner], boxes: Sequence[Ints]
    ) -> Iterator[tuple[TreeLearner, Examples, Tensor]]:
        [learner], count = learners, learners[0].layout.views
        scorer = TreeScorer(learner.tree(), self.ops, self.settings.mining.positive_levels_per_octave)
        place = self._best_near_labels if stage.positives == "latent" else self._at_labels
        for views, pyramids in self._views(learner, scorer, (boxes[0][:, None] * count + np.arange(count)).ravel()):
            every = np.arange(len(views))
            examples = learner.examples(every, place(scorer, views, pyramids))
            number = np.array([view.number for view in views])[examples.image]
            labelled = examples._replace(box=number, image=learner.truth.image[number // count])
            yield learner, labelled, learner.vectors(every, pyramids, examples)

    def _views(
        self, learner: TreeLearner, scorer: TreeScorer, numbers: Ints
    ) -> Iterator[tuple[list[View], ImagePyramids]]:
        scales = replace(scorer.scales, wanted=(_OWN_STEP - 1, _OWN_STEP + 1))

        def build(views: list[View]) -> tuple[list[View], ImagePyramids]:
            return views, pyramid.build([view.pixels for view in views], scales, self.ops, self.images.dtype)

        views = render(learner, numbers, self.images, float(scorer.cell_pixels(torch.tensor(_OWN_STEP))))
        return in_batches(
            build, views, lambda view: scorer.working_bytes(view.pixels.numel() // 6), self.images.batch_bytes
        )

    def _at_labels(self, scorer: TreeScorer, views: list[View], pyramids: ImagePyramids) -> Poses:
        places, types = (
            torch.from_numpy(np.stack([getattr(view, name) for view in views])) for name in ("places", "types")
        )
        image, step = torch.arange(len(views)), torch.full((len(views),), _OWN_STEP)
        cells = places.flip(-1) / scorer.cell_pixels(step)[:, None, None] - (1 + scorer.tree.part_size / 2)
        return take(
            Poses(image, step, cells.round().long(), types, step), pyramids.level(image.numpy(), step.numpy()) >= 0
        )

    def _best_near_labels(self, scorer: TreeScorer, views: list[View], pyramids: ImagePyramids) -> Poses:
        search = scorer.search(pyramids)
        maps = scorer.responses(search)
        index = torch.arange(maps.shape[2], device=maps.device)
        every = search.windows(index, index, index)
        # A label beyond the view's edge cannot be reached, so its part is free, like an unlabelled one.
        inside = ((view.places >= 0).all(1) & (view.places <= view.pixels.shape[1::-1]).all(1) for view in views)
        labels = np.stack(
            [np.where((view.known & own)[:, None], view.places, np.nan) for view, own in zip(views, inside)]
        )
        apart = (
            scorer.centres(every.step, every.cell[:, None]) - upload(labels, maps.device).float()[every.image]
        ).abs()
        far = torch.maximum(*apart.unbind(2)) > _LATENT_REACH * scorer.cell_pixels(every.step)[:, None]
        maps += torch.where(far.T, -torch.inf, 0).contiguous()[:, None]
        return _best_of_each_image(scorer.above(search, -torch.inf, maps), 1)

    def negatives(
        self, stage: Stage, learners: Sequence[TreeLearner], images: Ints
    ) -> Iterator[list[tuple[Examples, Tensor]]]:
        [learner], mining = learners, self.settings.mining
        if not self._scorer or self._scorer[0] is not learner.weights:
            self._scorer = learner.weights, TreeScorer(learner.tree(), self.ops, mining.levels_per_octave)
        scorer = self._scorer[1]

        def mine(batch: Ints, pyramids: ImagePyramids) -> list[tuple[Examples, Tensor]]:
            search = scorer.search(pyramids)
            noise = self._noise(scorer, search, batch) if stage.negatives == "random" else None
            poses = scorer.above(search, mining.threshold, noise)
            poses = _best_of_each_image(
                take(poses, self._is_wrong(learner, scorer, poses, batch)), mining.per_image or 0
            )
            examples = learner.examples(batch, poses)
            examples = take(examples, np.flatnonzero(learner.cache.is_new(examples))[: learner.cache.room])
            return [(examples, learner.vectors(batch, pyramids, examples))]

        return self.images.scan(images, scorer, mine)

    def _noise(self, scorer: TreeScorer, search: Search, batch: Ints) -> Tensor:
        """Responses that give random poses and types. Each image's are its own, whatever the batch."""
        sizes = np.bincount(search.image, search.regions.size.prod(1), len(batch)).astype(np.int64)
        randoms = (np.random.default_rng([self.settings.seed, image]) for image in batch.tolist())
        maps = [
            random.random((*scorer.tree.filters.shape[:2], size), np.float32) for random, size in zip(randoms, sizes)
        ]
        return upload(np.concatenate(maps, 2), self.ops.device)

    def _is_wrong(self, learner: TreeLearner, scorer: TreeScorer, poses: Poses, batch: Ints) -> Tensor:
        """Whether each pose is unlike every labelled one, and outside the boxes of objects that are ignored."""
        truth, design = learner.truth, learner.layout.design
        pose, box = pairs(batch[poses.image.cpu().numpy()], truth)
        centres = scorer.centres(poses.step, poses.cells).cpu().numpy()[pose]
        row = np.searchsorted(learner.boxes, box).clip(max=len(learner.boxes) - 1)
        near = np.abs(centres - design.places[row, 0]).max(2) <= design.cell_pixels[row, None] * design.part_size / 2
        inside = ((centres >= truth.box[box, None, :2]) & (centres <= truth.box[box, None, 2:])).all(2)
        known = design.known[row, 0]
        right = (near & known).sum(1) >= self.settings.max_right * known.sum(1)
        excused = np.where(learner.boxes[row] == box, right, inside.mean(1) > 0.5)
        return upload(np.isin(np.arange(len(poses.image)), pose[excused], invert=True), self.ops.device)

    def restore(self, stages: Mapping[TreeLearner, Stage]) -> None:
        for learner in stages:
            cache, mining, tree = learner.cache, self.settings.mining, learner.tree()
            negative = cache.examples.box < 0
            restore_vectors([(learner, negative)], self.images, TreeScorer(tree, self.ops, mining.levels_per_octave))
            order = np.argsort(cache.examples.box)[negative.sum() :]
            scorer = TreeScorer(tree, self.ops, mining.positive_levels_per_octave)
            for views, pyramids in self._views(learner, scorer, cache.examples.box[order]):
                (own, order), every = np.split(order, [len(views)]), np.arange(len(views))
                examples = take(cache.examples, own)._replace(image=every)
                cache.write(cache.rows[own], learner.vectors(every, pyramids, examples))

    def finished(self, course: TreeCourse, boxes: Ints) -> Tree:
        [learner] = course.learners
        return replace(
            learner.tree(), floor=learner.floor(Tree.floor), max_iou=choose_max_iou(course.truth, course.boxes)
        )

    def detect(self, models: Sequence[Tree], images: Ints) -> list[Guesses]:
        scorer = TreeScorer(models[0], self.ops, DetectorOptions.levels_per_octave)

        def detect(batch: Ints, pyramids: ImagePyramids) -> Guesses:
            poses = scorer.suppress(scorer.above(scorer.search(pyramids), scorer.tree.floor), pyramids.sizes)
            box, score = (each.double().cpu().numpy() for each in (scorer.boxes(poses, pyramids.sizes), poses.score))
            return Guesses(batch[poses.image.cpu().numpy()], box, score)

        return [concatenate(list(self.images.scan(images, scorer, detect)))]


def _best_of_each_image(poses: Poses, count: int) -> Poses:
    return take(poses, best_of_each(poses.image, poses.score, count))
