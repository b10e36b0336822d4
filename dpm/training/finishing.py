"""What is fitted once the filters are learned: box prediction, suppression, confidences and the threshold."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dpm.detection.boxes import BoxFinder, Found, clip, predictor_inputs, predictor_scale
from dpm.detection.model import Mixture
from dpm.detection.options import DetectorOptions
from dpm.detection.scorer import Scorer
from dpm.evaluation.precision import Curve, Guesses, Truth, match
from dpm.features.pyramid import ImagePyramids
from dpm.training.images import TrainingImages
from dpm.training.learner import Learner
from dpm.training.positives import best_matches
from dpm.training.settings import TrainSettings
from dpm_kernels import select
from dpm_kernels.tables import Ints, concatenate, take, upload

Rule = tuple[float, float]
RELEASE5_RULE = (0.5, 1.0)
RULES: tuple[Rule, ...] = ((1.0, 0.3), (1.0, 0.4), (1.0, 0.55), (1.0, 0.7), RELEASE5_RULE)
"""(max_covered, max_iou), in order of preference."""
_CONSTANT_PENALTY = 20  # the constant input is far larger than the parts' movements
_SURVIVING = 0.9
_WORTH_CHANGING = 0.03  # held-out AP that a later rule must gain; less is within the noise of a few dozen boxes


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


def viable_rules(truth: Truth, boxes: Ints) -> list[Rule]:
    """The rules that nine in ten of the labelled boxes survive, even if the larger always scored higher."""
    image, box = truth.image[boxes], truth.box[boxes]
    order = np.lexsort((-(box[:, 2:] - box[:, :2]).prod(1), image))
    starts = torch.from_numpy(np.append(np.unique(image[order], return_index=True)[1], len(order)))
    suppress, ordered = select("cpu").suppress, torch.from_numpy(box[order]).float()
    owners = {rule: suppress(ordered, starts, torch.tensor(rule).repeat(len(starts) - 1, 1)) for rule in RULES}
    return [rule for rule in RULES if (owners[rule] == torch.arange(len(order))).float().mean() >= _SURVIVING] or [
        RULES[-2]
    ]


def detect_under_rules(
    mixtures: Sequence[Mixture], rules: Sequence[Rule], held_out: Ints, images: TrainingImages
) -> list[dict[Rule, Guesses]]:
    """Each class's detections under each rule of suppression. The images are scored once."""
    scorer = Scorer(mixtures, images.ops, DetectorOptions.levels_per_octave)
    floors = torch.tensor([mixture.floor for mixture in mixtures], device=images.ops.device)
    finders = [
        BoxFinder(scorer, [replace(m, max_covered=rule[0], max_iou=rule[1]) for m in mixtures]) for rule in rules
    ]

    def detect(batch: Ints, pyramids: ImagePyramids) -> list[Found]:
        windows = scorer.above(scorer.everywhere(pyramids), floors)
        found = [finder(pyramids, windows, floors) for finder in finders]
        return [each._replace(image=upload(batch, images.ops.device)[each.image]) for each in found]

    def guesses(found: Found, label: int) -> Guesses:
        own = take(found, found.label == label)
        return Guesses(own.image.cpu().numpy(), own.box.double().cpu().numpy(), own.score.double().cpu().numpy())

    by_rule = [concatenate(pieces) for pieces in zip(*images.scan(held_out, scorer, detect))]
    return [{rule: guesses(found, label) for rule, found in zip(rules, by_rule)} for label in range(len(mixtures))]


def choose_rule(guesses: dict[Rule, Guesses], truth: Truth, allowed: Sequence[Rule]) -> Rule:
    precision = {rule: match(guesses[rule], truth).area() for rule in allowed}
    return next(rule for rule in allowed if precision[rule] >= max(precision.values()) - _WORTH_CHANGING)


def calibrate(curve: Curve) -> tuple[float, float] | None:
    """Platt's sigmoid from score to the chance of a hit; None if higher scores are no likelier to hit.

    His softened labels keep the slope finite where hits and false alarms do not overlap.
    """
    from sklearn.linear_model import LogisticRegression

    hits, misses = int(curve.hit.sum()), int((~curve.hit).sum())
    if not hits:
        return None
    target = np.where(curve.hit, (hits + 1) / (hits + 2), 1 / (misses + 2))
    # One false alarm at the negatives' margin stands for all the background that was never reported.
    score, target = np.append(curve.score, -1.0), np.append(target, 0)
    fit = LogisticRegression(C=1e4).fit(
        np.tile(score, 2)[:, None], np.repeat([1, 0], len(score)), np.append(target, 1 - target)
    )
    slope, intercept = float(fit.coef_[0, 0]), float(fit.intercept_[0])
    return (slope, intercept) if slope > 0 else None
