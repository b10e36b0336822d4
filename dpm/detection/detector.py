"""Any number of classes, from images to detections."""

import hashlib
import math
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise
from typing import Any, TypeVar, overload

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dpm.data.images import ImageLike, is_one_image, read_ahead, read_all, read_image, to_pixels
from dpm.detection import store
from dpm.detection.boxes import BoxFinder, Found
from dpm.detection.detections import Detections
from dpm.detection.model import Mixture
from dpm.detection.scorer import ANY_SIZE, Scorer, SizeRange, by_geometry, ranked
from dpm.detection.tiling import windows_by_tiles
from dpm.errors import InputError, choose, listing, report_problems, require
from dpm.features import pyramid
from dpm.features.pyramid import Scales
from dpm.files import StrPath
from dpm.runtime import GB, Runtime, in_batches
from dpm_kernels.tables import concatenate, take

Item = TypeVar("Item")
Threshold = float | Mapping[str, float] | None


@dataclass(frozen=True, kw_only=True)
class DetectorOptions(Runtime):
    levels_per_octave: int = 10
    """Scales searched for each doubling of size; fewer is faster and less accurate."""
    min_size: float | None = None
    """Look only for objects whose longer side has this many pixels or more. Much faster on large photos."""
    max_size: float | None = None
    """Look only for objects whose longer side has this many pixels or fewer."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(1 <= self.levels_per_octave <= 64, "levels_per_octave must be 1 to 64")
        require(0 <= self.sizes[0] < self.sizes[1], "min_size must be 0 or more, and below max_size")

    @property
    def sizes(self) -> SizeRange:
        return self.min_size or 0.0, math.inf if self.max_size is None else self.max_size


class Detector:
    """Finds objects. Call it on one image or a list; use `stream` for more than fit in memory.

    `options` are the fields of `DetectorOptions`.
    """

    def __init__(self, mixtures: Iterable[Mixture], **options: Any) -> None:
        self.mixtures = tuple(mixtures)
        self.classes = [mixture.name for mixture in self.mixtures]
        repeated = [name for name, count in Counter(self.classes).items() if count > 1]
        require(self.mixtures, "a detector needs at least one class")
        require(not repeated, f"more than one model is named {listing(repeated)}")
        self.options = DetectorOptions(**options)
        self._ops, self._dtype = self.options.ops(), self.options.dtype()
        # The other half is for decoded images, the filters' spectra and the kernels' own buffers.
        self._budget = self.options.budget(GB) // 2
        self._groups = []
        for labels in by_geometry(self.mixtures):
            alike = [self.mixtures[label] for label in labels]
            self._groups.append(
                (
                    self._tensor(labels),
                    BoxFinder(Scorer(alike, self._ops, self.options.levels_per_octave, self.options.sizes), alike),
                )
            )
        self._calibration = self._tensor([mixture.calibration for mixture in self.mixtures]).float()
        self._scales: dict[int, Scales] = {}  # classes with one cell size share a pyramid
        for scales in (finder.scorer.scales for _, finder in self._groups):
            self._scales[scales.cell_size] = scales | self._scales.get(scales.cell_size, scales)

    @classmethod
    def load(
        cls, source: StrPath | Iterable[StrPath], *, classes: Iterable[str] | None = None, **options: Any
    ) -> "Detector":
        """Open a bundled name, a model file, a voc-release5 .mat, or a folder or list of them."""
        mixtures = [mixture for path in store.model_files(source) for mixture in store.read_mixtures(path)]
        return cls(_only(mixtures, classes), **options)

    def select(self, classes: Collection[str]) -> "Detector":
        """A detector of only these classes, in this order."""
        if list(classes) == self.classes:
            return self
        return Detector(_only(self.mixtures, classes), **vars(self.options))

    def save(self, path: StrPath, precision: str = "float32") -> None:
        """Write one model file. With `precision="half"` it is half the size."""
        store.write_mixtures(path, self.mixtures, replace(self.options, precision=precision).dtype())

    @property
    def device(self) -> torch.device:
        return self._ops.device

    @property
    def floors(self) -> dict[str, float]:
        """The thresholds for evaluation, which are far below those for display."""
        return {mixture.name: mixture.floor for mixture in self.mixtures}

    def fingerprint(self) -> str:
        """Equal for detectors that give equal results."""
        classes, tensors = store.pack(self.mixtures, torch.float32)
        digest = hashlib.sha256(repr((classes, replace(self.options, memory=None), self._dtype)).encode())
        for tensor in tensors.values():
            digest.update(tensor.numpy().tobytes())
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

        def readable() -> Iterator[Tensor]:
            for item, pixels in read_ahead(items, lambda item: read_image(path(item))):
                if isinstance(pixels, InputError):
                    report_problems([str(pixels)])
                else:
                    waiting.append((item, pixels))
                    yield pixels

        return ((*waiting.popleft(), found) for found in self._stream(readable(), threshold))

    def _stream(self, images: Iterable[Tensor], threshold: Threshold) -> Iterator[Detections]:
        detect = partial(self._detect, thresholds=self._thresholds(threshold))
        return chain.from_iterable(
            in_batches(detect, images, self._working_bytes, min(self._budget, self._ops.best_batch_bytes))
        )

    def _working_bytes(self, image: Tensor) -> float:
        return sum(finder.scorer.working_bytes(image.numel() // 3) for _, finder in self._groups)

    def _tensor(self, values: Sequence[Any]) -> Tensor:
        return torch.tensor(values, device=self.device)

    def _thresholds(self, threshold: Threshold) -> Tensor:
        if threshold is None:
            threshold = {}
        elif not isinstance(threshold, Mapping):
            threshold = dict.fromkeys(self.classes, threshold)
        choose(threshold or None, self.classes, "the detector")
        values = [float(threshold.get(mixture.name, mixture.threshold)) for mixture in self.mixtures]
        require(not any(map(math.isnan, values)), "threshold must be a number")
        return self._tensor(values).float()

    def _detect(self, images: Sequence[Tensor], thresholds: Tensor) -> list[Detections]:
        tiled = self._working_bytes(images[0]) > self._budget  # such an image is alone in its batch
        built = (
            {}
            if tiled
            else {size: pyramid.build(images, each, self._ops, self._dtype) for size, each in self._scales.items()}
        )
        most_parts, pieces = max(finder.scorer.part_count for _, finder in self._groups), []
        for labels, finder in self._groups:
            scorer, size = finder.scorer, np.array([images[0].shape[:2]])
            own = thresholds[labels]
            lowest = finder.window_thresholds(own)
            if tiled:
                windows, shifts = windows_by_tiles(scorer, images[0], lowest, self._dtype, self._budget)
                found = finder.find(size, windows, own, shifts.__getitem__)
            else:
                pyramids = built[scorer.scales.cell_size]
                found = finder(pyramids, scorer.above(scorer.everywhere(pyramids), lowest), own)
            if self.options.sizes != ANY_SIZE:
                longer = (found.box[:, 2:] - found.box[:, :2]).amax(1)
                found = take(found, (longer >= self.options.sizes[0]) & (longer <= self.options.sizes[1]))
            parts = F.pad(found.parts, (0, 0, 0, most_parts - found.parts.shape[1]), value=torch.nan)
            pieces.append(found._replace(label=labels[found.label], parts=parts))
        return self._by_image(concatenate(pieces), len(images))

    def _by_image(self, found: Found, count: int) -> list[Detections]:
        found = take(found, ranked(found.image, found.score))
        slope, intercept = self._calibration[found.label].unbind(1)
        confidence = torch.sigmoid(slope * found.score + intercept)
        whole = Detections(found.box, found.score, confidence, found.label, found.component, found.parts)
        starts = torch.searchsorted(found.image, torch.arange(count + 1, device=self.device)).tolist()
        return [whole[start:stop] for start, stop in pairwise(starts)]


def _only(mixtures: Sequence[Mixture], classes: Iterable[str] | None) -> list[Mixture]:
    names = dict.fromkeys(choose(classes, [mixture.name for mixture in mixtures], "the model"))
    return [mixture for name in names for mixture in mixtures if mixture.name == name]


def load(source: StrPath | Iterable[StrPath], **options: Any) -> Detector:
    """Open a saved model of any kind; see `Detector.load`."""
    return Detector.load(source, **options)
