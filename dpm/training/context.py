"""Fitting context rescoring to a detector of several classes.

There are far too few hits to learn every pair of classes from. So the labels, which are plentiful, say which
classes go together and where each one lies; the detections decide how much each kind of evidence is worth; and
each class departs from that only as far as its own detections insist.
"""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from dpm.data.dataset import Dataset, Sample
from dpm.data.formats import FOR_TRAINING, read_for
from dpm.data.images import read_header
from dpm.detection import context
from dpm.detection.context import OWN, RELATIONS, Context
from dpm.errors import listing, log, report_problems, require
from dpm.evaluation.precision import Guesses, match, truth_of
from dpm.evaluation.running import detect_all
from dpm.evaluation.saved import Saved
from dpm.files import StrPath
from dpm.models.detector import Detector
from dpm.runtime import Progress, quietly
from dpm.settings import Reading
from dpm.training.finishing import CALIBRATED_AN_OBJECT, fit_sigmoid
from dpm_kernels.tables import concatenate

_FEWEST_HITS = 20
_OWN_FREEDOM, _PAIR_FREEDOM = 0.3, 0.3  # prior standard deviations of a class's departures; shared weights have 1
_PSEUDO_COUNT = 3


def fit_context(
    detector: Detector,
    data: StrPath | Dataset,
    detections: StrPath | Iterable[StrPath] | None = None,
    *,
    progress: Progress = quietly,
    **reading: Any,
) -> Detector:
    """The detector with context fitted and switched on. `reading` is as for `read_dataset`.

    Context should be learned on images that the detector was not trained on: give such `data`, or give the
    `held-out.json` that training wrote as `detections`.
    """
    require(len(detector.classes) > 1, "context needs a model with two classes or more")
    plain = Detector(detector.mixtures, **vars(replace(detector.options, context=False)))
    dataset = read_for(data, Reading(**reading), FOR_TRAINING)
    report_problems(dataset.problems, dataset.notices)
    if detections is None:
        log.info("Fitting to the detector's own scores: if it was trained on these images, confidences will be off")
        dataset, tables = detect_all(plain, dataset, progress)
    else:
        paths = [detections] if isinstance(detections, str | os.PathLike) else detections
        tables = {name: own for path in paths for name, own in Saved.read(path).tables(dataset.samples).items()}
        missing = [name for name in plain.classes if name not in tables]
        require(not missing, f"the saved detections lack {listing(missing)}; fit on other images, without detections")
    rescorer = _fit(plain, dataset.samples, [Guesses.of(tables[name]) for name in plain.classes])
    return Detector(plain.mixtures, rescorer, **vars(replace(plain.options, context=True)))


def _fit(detector: Detector, samples: Sequence[Sample], guesses: list[Guesses]) -> Context:
    sizes, seen = torch.ones(len(samples), 2), np.unique(concatenate(guesses).image)
    sizes[seen] = (
        torch.tensor([read_header(samples[image].path).upright_size[::-1] for image in seen]).view(-1, 2).float()
    )
    truths = list(truth_of(samples, detector.classes).values())
    image, boxes, score = map(torch.from_numpy, concatenate(guesses))
    label = torch.arange(len(guesses)).repeat_interleave(torch.tensor([len(own.score) for own in guesses]))
    calibration = torch.tensor([mixture.calibration for mixture in detector.mixtures])[label]
    log_odds = calibration[:, 0] * score.float() + calibration[:, 1]
    inputs = context.features(image, label, log_odds, boxes.float(), sizes, len(guesses))

    curves = [match(own, truth) for own, truth in zip(guesses, truths)]
    rows = np.concatenate([np.flatnonzero(label == index)[curve.row] for index, curve in enumerate(curves)])
    hit = np.concatenate([curve.hit for curve in curves])
    enough = min(hit.sum(), (~hit).sum()) >= _FEWEST_HITS
    require(
        enough, f"context needs {_FEWEST_HITS} right and wrong detections; there are {hit.sum()} and {(~hit).sum()}"
    )
    patterns = _patterns(samples, detector.classes)
    weights = _logistic_weights(inputs[rows], label[rows], hit, patterns)

    # The long tail of background dominates that fit, and leaves the best detections too sure of themselves.
    rescored = (inputs[rows] * weights[label[rows]]).sum(1).double().numpy()
    objects = sum(int((~samples[index].ignored).sum()) for index in image.unique().tolist())  # in the images searched
    best = np.argsort(-rescored)[: CALIBRATED_AN_OBJECT * objects]
    slope, intercept = fit_sigmoid(rescored[best], hit[best], rescored.min()) or (1, 0)
    weights *= slope
    weights[:, 0] += intercept
    return Context(weights)


def _patterns(samples: Sequence[Sample], classes: Sequence[str]) -> Tensor:
    """(patterns, classes, features): weights that all classes share one coefficient for."""
    count = len(classes)
    own = torch.eye(OWN + RELATIONS * count)[:OWN, None].expand(-1, count, -1)
    patterns = [*own]
    for relation, affinity in enumerate(_affinities(samples, classes)):
        for pairs in (
            torch.eye(count),
            1 - torch.eye(count),
            affinity * (1 - torch.eye(count)),
            affinity * torch.eye(count),
        ):
            patterns.append(torch.zeros_like(own[0]))
            patterns[-1][:, OWN + relation * count :][:, :count] = pairs
    return torch.stack(patterns)


def _affinities(samples: Sequence[Sample], classes: Sequence[str]) -> Tensor:
    """(RELATIONS, classes, classes): the log of how much more often than by chance two classes are so related."""
    index = {name: number for number, name in enumerate(classes)}
    seen, totals = torch.zeros(len(classes), len(classes), RELATIONS), torch.zeros(len(classes))
    for sample in samples:
        known = [row for row, name in enumerate(sample.labels) if name in index]
        label = torch.tensor([index[sample.labels[row]] for row in known]).long()
        boxes = torch.from_numpy(sample.boxes[known])
        pairs = context.related(boxes[:, None], boxes) & ~torch.eye(len(known), dtype=torch.bool)[..., None]
        by_class = torch.zeros(len(known), len(classes), RELATIONS).index_add_(1, label, pairs.float())
        seen.index_add_(0, label, by_class.clamp(max=1))
        totals.index_add_(0, label, torch.ones(len(known)))
    expected = totals[:, None, None] * seen.sum(0) / totals.sum().clamp(min=1)
    return ((seen + _PSEUDO_COUNT) / (expected + _PSEUDO_COUNT)).log().permute(2, 0, 1)


def _logistic_weights(inputs: Tensor, label: Tensor, hit: np.ndarray[Any, Any], patterns: Tensor) -> Tensor:
    from sklearn.linear_model import LogisticRegression

    classes, width = patterns.shape[1:]
    shared = torch.empty(len(inputs), len(patterns))
    for index in range(classes):
        shared[label == index] = inputs[label == index] @ patterns[:, index].T
    freedom = torch.where(torch.arange(width) < OWN, _OWN_FREEDOM, _PAIR_FREEDOM)
    entries = sparse.coo_array((inputs * freedom).numpy())
    own = sparse.coo_array(
        (entries.data, (entries.row, label.numpy()[entries.row] * width + entries.col)), (len(inputs), classes * width)
    )
    design = sparse.hstack([sparse.coo_array(shared.numpy()), own], "csr")
    fit = LogisticRegression(fit_intercept=False, solver="newton-cg", tol=1e-7, max_iter=200).fit(
        design.astype(np.float64), hit
    )
    common, departures = torch.from_numpy(fit.coef_[0]).float().split([len(patterns), classes * width])
    weights: Tensor = torch.tensordot(common, patterns, 1) + departures.view(classes, width) * freedom
    return weights
