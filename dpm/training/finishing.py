"""What is fitted once the filters are learned: box prediction, suppression, confidences and the threshold."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dpm.data.dataset import Flags, Floats
from dpm.detection.boxes import BoxFinder, clip, predictor_inputs, predictor_scale
from dpm.detection.model import Mixture
from dpm.detection.options import DetectorOptions
from dpm.detection.scorer import Scorer
from dpm.evaluation.precision import Curve, Guesses, Truth
from dpm.features.pyramid import ImagePyramids
from dpm.training.images import TrainingImages
from dpm.training.learner import Learner
from dpm.training.positives import best_matches
from dpm.training.settings import TrainSettings
from dpm_kernels import select
from dpm_kernels.tables import Ints, concatenate, take, upload

_IOU_LIMITS = (0.3, 0.4, 0.55, 0.7)
_SURVIVING = 0.9
CALIBRATED_AN_OBJECT = 2
_CONSTANT_PENALTY = 20  # the constant input is far larger than the parts' movements


def fit_box_predictor(learner: Learner, boxes: Ints, images: TrainingImages, settings: TrainSettings) -> Tensor:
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


def choose_max_iou(truth: Truth, boxes: Ints) -> float:
    """The strictest suppression that nine in ten of the labelled boxes survive."""
    image, box = truth.image[boxes], torch.from_numpy(truth.box[boxes]).float()
    starts = torch.from_numpy(np.append(np.unique(image, return_index=True)[1], len(image)))

    def surviving(limit: float) -> float:
        owner = select("cpu").suppress(box, starts, torch.tensor([1, limit]).repeat(len(starts) - 1, 1))
        return float((owner == torch.arange(len(box))).float().mean())

    return next((limit for limit in _IOU_LIMITS if surviving(limit) >= _SURVIVING), _IOU_LIMITS[-1])


def detect_in(mixtures: Sequence[Mixture], held_out: Ints, images: TrainingImages) -> list[Guesses]:
    """Each class's detections, down to its floor."""
    scorer = Scorer(mixtures, images.ops, DetectorOptions.levels_per_octave)
    finder = BoxFinder(scorer, mixtures)
    floors = torch.tensor([mixture.floor for mixture in mixtures], device=images.ops.device)

    def detect(batch: Ints, pyramids: ImagePyramids) -> tuple[Ints, Guesses]:
        found = finder(pyramids, scorer.above(scorer.everywhere(pyramids), floors), floors)
        image, label, _, score, box = (column.cpu().numpy() for column in found[:5])
        return label, Guesses(batch[image], box.astype(np.float64), score.astype(np.float64))

    labels, pieces = zip(*images.scan(held_out, scorer, detect))
    label, guesses = np.concatenate(labels), concatenate(pieces)
    return [take(guesses, label == index) for index in range(len(mixtures))]


def calibrate(curve: Curve) -> tuple[float, float] | None:
    """Platt's sigmoid from score to the chance of a hit; None if higher scores are no likelier to hit.

    Only the best detections count: the long tail of background would make the curve too steep where it matters.
    """
    best = slice(CALIBRATED_AN_OBJECT * curve.objects)
    # One false alarm at the negatives' margin stands for all the background that was never reported.
    return fit_sigmoid(curve.score[best], curve.hit[best], background=-1.0)


def fit_sigmoid(score: Floats, hit: Flags, background: float) -> tuple[float, float] | None:
    """Platt's softened labels keep the slope finite where hits and false alarms do not overlap."""
    from sklearn.linear_model import LogisticRegression

    if not hit.any():
        return None
    target = np.where(hit, (hit.sum() + 1) / (hit.sum() + 2), 1 / ((~hit).sum() + 2))
    score, target = np.append(score, background), np.append(target, 0)
    fit = LogisticRegression(C=1e6, solver="newton-cholesky", tol=1e-8)
    fit.fit(np.tile(score, 2)[:, None], np.repeat([1, 0], len(score)), np.append(target, 1 - target))
    slope, intercept = float(fit.coef_[0, 0]), float(fit.intercept_[0])
    return (slope, intercept) if slope > 0 else None
