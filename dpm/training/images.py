"""The training images: checked once, then served as pyramids, which are kept while the budget allows."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Protocol, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dpm.data.dataset import Sample
from dpm.data.images import read_ahead, read_image, readable
from dpm.errors import InputError
from dpm.features import pyramid
from dpm.features.pyramid import ImagePyramids, Scales
from dpm.runtime import Progress, in_batches
from dpm_kernels import Ops
from dpm_kernels.tables import Ints

Result = TypeVar("Result")

_ENOUGH_PIXELS = 400_000
_ENOUGH_BOX_PIXELS = 10_000


class Searcher(Protocol):
    scales: Scales

    def working_bytes(self, pixels: int) -> float: ...


class TrainingImages:
    """The readable samples, with their boxes in the pixels that training sees.

    A large photo is shrunk by a whole factor, as long as its smallest box stays larger than any template.
    """

    def __init__(self, samples: Sequence[Sample], ops: Ops, dtype: torch.dtype, progress: Progress) -> None:
        self.ops, self.dtype = ops, dtype
        self.samples: list[Sample] = []
        self.factors: list[int] = []
        self.problems: list[str] = []
        self.batch_bytes = self.cache_bytes = 0
        self._kept: dict[tuple[int, Scales], Tensor] = {}
        self._kept_bytes = 0
        sizes, digest = [], hashlib.sha256()
        for sample, pixels in readable(samples, lambda sample: read_image(sample.path), self.problems.append):
            progress("Checking images", len(self) + 1, len(samples))
            factor = _shrink_factor(sample, pixels.shape[0], pixels.shape[1])
            keypoints = [each if each is None else each / (factor, factor, 1) for each in sample.keypoints]
            self.samples.append(replace(sample, boxes=sample.boxes / factor, keypoints=keypoints))
            self.factors.append(factor)
            sizes.append([side // factor for side in pixels.shape[:2]])
            digest.update(sample.path.read_bytes())
            digest.update(
                repr((sample.boxes.tolist(), sample.labels, sample.difficult.tolist(), sample.crowd.tolist())).encode()
            )
            digest.update(b"".join(each.tobytes() for each in keypoints if each is not None))
        self.sizes: Ints = np.array(sizes, np.int64).reshape(-1, 2)
        self.fingerprint = digest.hexdigest()

    def __len__(self) -> int:
        return len(self.samples)

    def pixels(self, images: Sequence[int]) -> Iterator[Tensor]:
        for _, pixels in read_ahead(images, self._read):
            if isinstance(pixels, InputError):
                raise pixels
            yield pixels

    def _read(self, image: int) -> Tensor:
        pixels, factor = read_image(self.samples[image].path), self.factors[image]
        return pixels if factor == 1 else F.avg_pool2d(pixels.permute(2, 0, 1).float(), factor).permute(1, 2, 0)

    def pyramid_bytes(self, scales: Scales) -> float:
        return float(self.sizes.prod(1).sum() * scales.cells_a_pixel() * 32 * self.dtype.itemsize)

    def forget(self) -> None:
        self._kept.clear()
        self._kept_bytes = 0

    def scan(
        self, images: Ints, scorer: Searcher, work: Callable[[Ints, ImagePyramids], Result], keep: bool = False
    ) -> Iterator[Result]:
        """Do the work on batches of the images, given with the pyramids that the scorer needs."""
        keep = keep or self.pyramid_bytes(scorer.scales) < self.cache_bytes
        areas = self.sizes.prod(1).tolist()

        def on_batch(batch: list[int]) -> Result:
            return work(np.array(batch), self._pyramids(batch, scorer.scales, keep))

        return in_batches(on_batch, images.tolist(), lambda image: scorer.working_bytes(areas[image]), self.batch_bytes)

    def _pyramids(self, images: list[int], scales: Scales, keep: bool) -> ImagePyramids:
        cells = {image: self._kept[image, scales] for image in images if (image, scales) in self._kept}
        missing = [image for image in images if image not in cells]
        if missing:
            built = pyramid.build(list(self.pixels(missing)), scales, self.ops, self.dtype)
            for image, piece in zip(missing, built.split()):
                cells[image] = piece
                if keep and self._kept_bytes + piece.nbytes <= self.cache_bytes:
                    self._kept[image, scales] = piece.clone()
                    self._kept_bytes += piece.nbytes
            if missing == images:
                return built
        return pyramid.join([cells[image] for image in images], self.sizes[images], scales)


def _shrink_factor(sample: Sample, height: int, width: int) -> int:
    boxes = sample.boxes[~sample.ignored]
    smallest = (boxes[:, 2:] - boxes[:, :2]).prod(1).min(initial=np.inf)
    enough = _ENOUGH_BOX_PIXELS * (1 if all(each is None for each in sample.keypoints) else 9)  # trees have more cells
    return max(min(int(min(height * width / _ENOUGH_PIXELS, smallest / enough) ** 0.5), height, width), 1)
