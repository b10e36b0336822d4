"""The examples of star models, and what turns their weights into finished mixtures."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dpm.data.dataset import Flags
from dpm.detection.boxes import BoxFinder
from dpm.detection.model import Mixture
from dpm.detection.options import DetectorOptions
from dpm.detection.scorer import Scorer
from dpm.evaluation.precision import Guesses
from dpm.features.pyramid import ImagePyramids
from dpm.training.cache import Examples
from dpm.training.course import Teacher
from dpm.training.finishing import choose_max_iou
from dpm.training.images import TrainingImages
from dpm.training.learner import restore_vectors
from dpm.training.settings import Stage, TrainSettings
from dpm.training.star.boxes import fit_box_predictor
from dpm.training.star.course import StarCourse
from dpm.training.star.learner import StarLearner
from dpm.training.star.negatives import negatives, random_windows
from dpm.training.star.positives import latent_positives, warped_positives
from dpm_kernels.tables import Ints, concatenate, take


class StarTeacher(Teacher[StarLearner]):
    def __init__(self, images: TrainingImages, settings: TrainSettings, crops: bool) -> None:
        self.images, self.settings, self.crops = images, settings, crops
        self._scorer: tuple[list[Tensor], Scorer] | None = None

    def positives(
        self, stage: Stage, learners: Sequence[StarLearner], boxes: Sequence[Ints]
    ) -> Iterator[tuple[StarLearner, Examples, Tensor]]:
        settings = self.settings
        if stage.positives == "latent":
            levels = settings.mining.positive_levels_per_octave
            yield from latent_positives(learners, boxes, self.images, levels, settings.recipe.overlap)
            return
        for learner, own in zip(learners, boxes):
            yield from ((learner, *found) for found in warped_positives(learner, own, self.images, settings.seed))

    def negatives(
        self, stage: Stage, learners: Sequence[StarLearner], images: Ints
    ) -> Iterator[list[tuple[Examples, Tensor]]]:
        mining, scorer = self.settings.mining, self._scorer_of(learners)
        thresholds = torch.full((len(learners),), mining.threshold, device=self.images.ops.device)
        random_count = max(mining.cache_examples // (stage.images or len(self.images)), 1)

        def search(batch: Ints, pyramids: ImagePyramids) -> list[tuple[Examples, Tensor]]:
            if stage.negatives == "random":
                windows = random_windows(scorer, pyramids, batch, random_count, self.settings.seed)
            else:
                windows = scorer.above(scorer.everywhere(pyramids), thresholds)
            return negatives(learners, scorer, batch, pyramids, windows, mining)

        return self.images.scan(images, scorer, search, keep=bool(stage.images and not mining.fresh_images))

    def _scorer_of(self, learners: Sequence[StarLearner]) -> Scorer:
        weights = [learner.weights for learner in learners]
        if not self._scorer or list(map(id, self._scorer[0])) != list(map(id, weights)):
            mixtures = [learner.mixture() for learner in learners]
            self._scorer = weights, Scorer(mixtures, self.images.ops, self.settings.mining.levels_per_octave)
        return self._scorer[1]

    def restore(self, stages: Mapping[StarLearner, Stage]) -> None:
        mining = self.settings.mining
        by_levels: dict[tuple[int, int], list[tuple[StarLearner, Flags]]] = defaultdict(list)
        for learner, stage in stages.items():
            cache, parts = learner.cache, learner.layout.part_count > 0
            positive = cache.examples.box >= 0
            by_levels[mining.levels_per_octave, parts].append((learner, ~positive))
            if stage.positives == "latent":
                by_levels[mining.positive_levels_per_octave, parts].append((learner, positive))
                continue
            row_of = dict(zip(cache.examples.box.tolist(), cache.rows.tolist()))
            for _, examples, vectors in self.positives(stage, [learner], [np.sort(cache.examples.box[positive])]):
                cache.write(np.array([row_of[box] for box in examples.box.tolist()]), vectors)
        for (levels, _), wanted in by_levels.items():
            restore_vectors(wanted, self.images, Scorer([wanted[0][0].mixture()], self.images.ops, levels))

    def finished(self, course: StarCourse, boxes: Ints) -> Mixture:
        [learner], recipe = course.learners, self.settings.recipe
        mixture = replace(learner.mixture(), voting=recipe.voting, floor=learner.floor(Mixture.floor))
        if self.crops:  # no piece of an object was ever a negative, so boxes inside better ones must go
            return mixture
        if recipe.adapt:
            mixture = replace(mixture, max_covered=1.0, max_iou=choose_max_iou(course.truth, course.boxes))
        return replace(mixture, box_predictor=fit_box_predictor(learner, boxes, self.images, self.settings))

    def detect(self, models: Sequence[Mixture], images: Ints) -> list[Guesses]:
        scorer = Scorer(models, self.images.ops, DetectorOptions.levels_per_octave)
        finder = BoxFinder(scorer, models)
        floors = torch.tensor([mixture.floor for mixture in models], device=scorer.ops.device)

        def detect(batch: Ints, pyramids: ImagePyramids) -> tuple[Ints, Guesses]:
            found = finder(pyramids, scorer.above(scorer.everywhere(pyramids), floors), floors)
            image, label, _, score, box = (column.cpu().numpy() for column in found[:5])
            return label, Guesses(batch[image], box.astype(np.float64), score.astype(np.float64))

        labels, pieces = zip(*self.images.scan(images, scorer, detect))
        label, guesses = np.concatenate(labels), concatenate(pieces)
        return [take(guesses, label == index) for index in range(len(models))]
