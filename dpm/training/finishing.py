"""What is fitted once the filters are learned: suppression and confidences."""

import numpy as np
import torch

from dpm.data.dataset import Flags, Floats
from dpm.evaluation.precision import Curve, Truth
from dpm_kernels import select
from dpm_kernels.tables import Ints

_IOU_LIMITS = (0.3, 0.4, 0.55, 0.7)
_SURVIVING = 0.9
CALIBRATED_AN_OBJECT = 2


def choose_max_iou(truth: Truth, boxes: Ints) -> float:
    """The strictest suppression that nine in ten of the labelled boxes survive."""
    image, box = truth.image[boxes], torch.from_numpy(truth.box[boxes]).float()
    starts = torch.from_numpy(np.append(np.unique(image, return_index=True)[1], len(image)))

    def surviving(limit: float) -> float:
        owner = select("cpu").suppress(box, starts, torch.tensor([1, limit]).repeat(len(starts) - 1, 1))
        return float((owner == torch.arange(len(box))).float().mean())

    return next((limit for limit in _IOU_LIMITS if surviving(limit) >= _SURVIVING), _IOU_LIMITS[-1])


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
