"""Fitting the prediction of a box from its parts."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dpm.detection.boxes import clip, predictor_inputs, predictor_scale
from dpm.detection.scorer import Scorer
from dpm.features.pyramid import ImagePyramids
from dpm.training.images import TrainingImages
from dpm.training.settings import TrainSettings
from dpm.training.star.learner import StarLearner
from dpm.training.star.positives import best_matches
from dpm_kernels.tables import Ints, upload

_CONSTANT_PENALTY = 20  # the constant input is far larger than the parts' movements


def fit_box_predictor(learner: StarLearner, boxes: Ints, images: TrainingImages, settings: TrainSettings) -> Tensor:
    """Ridge regression from each box's best placement to the box, for each component."""
    mixture, device = learner.mixture(), images.ops.device
    scorer = Scorer([mixture], images.ops, settings.mining.positive_levels_per_octave)

    def observe(batch: Ints, pyramids: ImagePyramids) -> Tensor:
        box, windows = best_matches(scorer, learner, boxes, batch, pyramids, settings.recipe.box_overlap)
        whole = scorer.boxes(windows)
        clipped = clip(whole, upload(pyramids.sizes, device)[windows.image])
        inputs = predictor_inputs(clipped, whole, scorer.part_boxes(windows, scorer.part_shifts(pyramids, windows)))
        targets = (upload(learner.truth.box[box], device) - clipped) / predictor_scale(clipped)
        return torch.column_stack([windows.component, inputs[:, 1:], targets]).cpu()

    seen = torch.cat(list(images.scan(np.unique(learner.truth.image[boxes]), scorer, observe, keep=True)))
    seen = seen[seen.isfinite().all(1)]
    component, inputs, targets = seen[:, 0].long(), seen[:, 1:-4], seen[:, -4:]
    if mixture.mirror:
        flip = torch.tensor([-1.0, 1.0])
        component = torch.cat([component, component ^ 1])
        inputs = torch.cat([inputs, inputs * flip.repeat(inputs.shape[1] // 2)])
        targets = torch.cat([targets, targets[:, [2, 1, 0, 3]] * flip.repeat(2)])
    own = (component == index for index in range(len(mixture.components)))
    return torch.stack([_ridge(inputs[rows], targets[rows], settings.recipe.box_ridge) for rows in own])


def _ridge(inputs: Tensor, targets: Tensor, strength: float) -> Tensor:
    """The constant comes first."""
    inputs = F.pad(inputs, (1, 0), value=1)
    penalty = F.pad(inputs.new_ones(inputs.shape[1] - 1), (1, 0), value=_CONSTANT_PENALTY) * strength + 1e-6
    solution: Tensor = torch.linalg.solve(inputs.T @ inputs + penalty.diag(), inputs.T @ targets).float()
    return solution
