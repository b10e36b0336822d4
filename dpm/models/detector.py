"""The public face of detection: any number of classes, from images to `Detections`."""

import hashlib
import math
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise
from typing import Any, TypeVar, overload

import numpy as np
import torch
from torch import Tensor

from dpm.data.dataset import Skeleton
from dpm.data.images import ImageLike, is_one_image, read_all, read_image, readable, to_pixels
from dpm.detection import context
from dpm.detection.boxes import Found
from dpm.detection.context import Context
from dpm.detection.detections import Detections
from dpm.detection.options import DetectorOptions
from dpm.detection.pipeline import Pipeline
from dpm.detection.scorer import ranked
from dpm.errors import choose, listing, require
from dpm.files import StrPath
from dpm.models import files
from dpm.models.files import ClassModel
from dpm.pose.model import Tree
from dpm.pose.pipeline import TreePipeline
from dpm.runtime import in_batches
from dpm_kernels.tables import take, upload

Item = TypeVar("Item")
Threshold = float | Mapping[str, float] | None


class Detector:
    """Finds objects. Call it on one image or a list; use `stream` for more than fit in memory.

    `options` are the fields of `DetectorOptions`. With context every class is scored, whichever are reported.
    """

    def __init__(
        self,
        mixtures: Iterable[ClassModel],
        rescorer: Context | None = None,
        *,
        classes: Iterable[str] | None = None,
        **options: Any,
    ) -> None:
        self.options = DetectorOptions(**options)
        every = list(mixtures)
        known = [mixture.name for mixture in every]
        require(every, "a detector needs at least one class")
        require(rescorer or not self.options.context, "this model has no context; fit it with `dpm context`")
        self.classes = choose(classes, known, "the model")
        repeated = [name for name, count in Counter(known).items() if count > 1 and name in self.classes]
        require(not repeated, f"more than one model is named {listing(repeated)}")
        self.mixtures = tuple(every[known.index(name)] for name in self.classes)
        self._rescorer = rescorer if self.options.context or self.classes == known else None
        self._scored = every if self._rescorer else list(self.mixtures)
        self.skeletons: dict[str, Skeleton] = {m.name: m.skeleton for m in self.mixtures if isinstance(m, Tree)}
        require(len(set(map(type, self._scored))) == 1, "star models and trees cannot be joined in one detector")
        pipeline: Any = TreePipeline if self.skeletons else Pipeline
        self._pipeline: Pipeline | TreePipeline = pipeline(self._scored, self.options)
        self._calibration = self._tensor([mixture.calibration for mixture in self._scored]).float()
        self._floors = self._tensor([mixture.floor for mixture in self._scored]).float()
        self._labels = self._tensor([self.classes.index(m.name) if m in self.mixtures else -1 for m in self._scored])
        self._context = rescorer.weights.to(self.device) if rescorer and self.options.context else None

    @classmethod
    def load(cls, source: StrPath | Iterable[StrPath], **options: Any) -> "Detector":
        """Open a bundled name, a model file, a voc-release5 .mat, or a folder or list of them.

        `classes` keeps only those, in that order. Joining several files drops their context.
        """
        models = [files.read_detector(path) for path in files.model_files(source)]
        mixtures = [mixture for own, _ in models for mixture in own]
        return cls(mixtures, models[0][1] if len(models) == 1 else None, **options)

    def select(self, classes: Collection[str]) -> "Detector":
        """A detector of only these classes, in this order."""
        if list(classes) == self.classes:
            return self
        return Detector(self._scored, self._rescorer, classes=classes, **vars(self.options))

    def save(self, path: StrPath) -> None:
        """Write one model file. If it has context, that is with all the classes that the context needs."""
        files.write_detector(path, self._scored, self._rescorer)

    @property
    def device(self) -> torch.device:
        return self._pipeline.ops.device

    @property
    def floors(self) -> dict[str, float]:
        """The thresholds for evaluation, which are far below those for display."""
        return {mixture.name: -math.inf if self.options.context else mixture.floor for mixture in self.mixtures}

    def fingerprint(self) -> str:
        """Equal for detectors that give equal results."""
        _, classes, tensors = files.pack(self._scored, self._rescorer)
        settings = classes, self.classes, replace(self.options, memory=None), self._pipeline.dtype
        digest = hashlib.sha256(repr(settings).encode())
        for tensor in tensors.values():
            digest.update(tensor.contiguous().numpy().tobytes())
        return digest.hexdigest()

    def __repr__(self) -> str:
        return f"Detector({listing(self.classes)} on {self.device})"

    @overload
    def __call__(self, images: ImageLike, threshold: Threshold = None) -> Detections: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, images: Iterable[ImageLike], threshold: Threshold = None) -> list[Detections]: ...

    def __call__(self, images: Any, threshold: Threshold = None) -> Detections | list[Detections]:
        """Detections that score above `threshold`: one number, one for each class name, or None for the model's."""
        if is_one_image(images):
            return next(self._stream([to_pixels(images)], threshold))
        return list(self.stream(images, threshold))

    def stream(self, images: Iterable[ImageLike], threshold: Threshold = None) -> Iterator[Detections]:
        """The detections of each image in turn, holding only a batch in memory."""
        return self._stream(read_all(images), threshold)

    def stream_files(
        self, items: Iterable[Item], path: Callable[[Item], StrPath], threshold: Threshold = None
    ) -> Iterator[tuple[Item, Tensor, Detections]]:
        """Each item with its pixels and detections. One whose file cannot be read is logged and skipped."""
        waiting: deque[tuple[Item, Tensor]] = deque()

        def images() -> Iterator[Tensor]:
            for entry in readable(items, lambda item: read_image(path(item))):
                waiting.append(entry)
                yield entry[1]

        return ((*waiting.popleft(), found) for found in self._stream(images(), threshold))

    def _stream(self, images: Iterable[Tensor], threshold: Threshold) -> Iterator[Detections]:
        detect, pipeline = partial(self._detect, thresholds=self._thresholds(threshold)), self._pipeline
        return chain.from_iterable(
            in_batches(pipeline.ops.unmixed(detect), images, pipeline.working_bytes, pipeline.batch_bytes)
        )

    def _tensor(self, values: Sequence[Any]) -> Tensor:
        return torch.tensor(values, device=self.device)

    def _thresholds(self, threshold: Threshold) -> Tensor:
        """One for each scored class; nothing passes that of a class that is not reported."""
        values = {mixture.name: 0 if self.options.context else mixture.threshold for mixture in self.mixtures}
        if isinstance(threshold, Mapping):
            values |= {name: threshold[name] for name in choose(threshold, self.classes, "the detector")}
        elif threshold is not None:
            values = dict.fromkeys(values, threshold)
        require(not any(map(math.isnan, values.values())), "threshold must be a number")
        return self._tensor([float(values.get(mixture.name, math.inf)) for mixture in self._scored])

    def _detect(self, images: Sequence[Tensor], thresholds: Tensor) -> list[Detections]:
        found = self._pipeline(images, thresholds if self._context is None else self._floors)
        slope, intercept = self._calibration[found.label].unbind(1)
        log_odds = slope * found.score + intercept
        if self._context is not None:
            sizes = upload(np.array([image.shape[:2] for image in images]), self.device)
            inputs = context.features(found.image, found.label, log_odds, found.box, sizes, len(self._scored))
            log_odds = (inputs * self._context[found.label]).sum(1)
            shown = (log_odds > thresholds[found.label]).nonzero()[:, 0]
            found, log_odds = take(found._replace(score=log_odds), shown), log_odds[shown]
        return self._by_image(found, log_odds.sigmoid(), len(images))

    def _by_image(self, found: Found, confidence: Tensor, count: int) -> list[Detections]:
        order = ranked(found.image, found.score)
        labels, keypoints = self._labels[found.label], found.keypoints if self.skeletons else None
        whole = Detections(found.box, found.score, confidence, labels, found.component, found.parts, keypoints)
        starts = torch.searchsorted(found.image[order], torch.arange(count + 1, device=self.device)).tolist()
        whole = whole[order]
        return [whole[start:stop] for start, stop in pairwise(starts)]
