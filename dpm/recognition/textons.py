"""The texton vocabulary: every pixel becomes a word."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dpm.data.images import ImageLike, read_all, to_pixels
from dpm.errors import require
from dpm.features.textons import FILTERS, REACH, compressed, filter_bank
from dpm.runtime import Runtime
from dpm_kernels import Ops
from dpm_kernels.kmeans import kmeans

_TILE = 512  # pixels a side, which take about 80 MB
_SAMPLED_AN_IMAGE, _MOST_SAMPLED = 1500, 400_000
_NOISE = 0.03  # keeps whitening from blowing up the differences between nearly equal filters


def _responses(pixels: Tensor, ops: Ops) -> Iterator[tuple[tuple[slice, slice], Tensor]]:
    """Each tile of an image with its (pixels, 17) responses, which are those of the whole image."""
    for top, left in product(range(0, len(pixels), _TILE), range(0, pixels.shape[1], _TILE)):
        above, before = min(top, REACH), min(left, REACH)
        seen = filter_bank(pixels[top - above : top + _TILE + REACH, left - before : left + _TILE + REACH], ops)
        own = compressed(seen[:, above : above + _TILE, before : before + _TILE])
        yield np.s_[top : top + _TILE, left : left + _TILE], own.flatten(1).T


def sample_responses(pixels: Tensor, ops: Ops) -> Tensor:
    """(N, 17) of a few pixels from all over an image."""
    random, share = np.random.default_rng(0), min(_SAMPLED_AN_IMAGE / (pixels.numel() // 3), 1)
    tiles = (tile for _, tile in _responses(pixels, ops))
    return torch.cat([tile[random.integers(len(tile), size=int(share * len(tile)) + 1)] for tile in tiles])


@dataclass(frozen=True, eq=False)
class Textons:
    """Clusters of whitened filter responses."""

    mean: Tensor
    whitening: Tensor
    centres: Tensor
    """(1, words, 17)"""
    runtime: Runtime = field(default_factory=Runtime)

    def __post_init__(self) -> None:
        shapes = self.mean.shape, self.whitening.shape, self.centres.shape[::2]
        require(shapes == ((FILTERS,), (FILTERS, FILTERS), (1, FILTERS)), "the textons' shapes disagree")

    @classmethod
    def fit(cls, images: Iterable[ImageLike], words: int = 100, seed: int = 0, **runtime: Any) -> "Textons":
        options = Runtime(**runtime)
        samples = [sample_responses(pixels, options.ops()) for pixels in read_all(images)]
        require(samples and 0 < words < 1 << 15, "textons need an image, and 1 to 32767 words")
        return cls.cluster(torch.cat(samples), words, seed, options)

    @classmethod
    def cluster(cls, responses: Tensor, words: int, seed: int, runtime: Runtime) -> "Textons":
        random, mean = np.random.default_rng(seed), responses.mean(0)
        centred = responses[random.permutation(len(responses))[:_MOST_SAMPLED]] - mean
        scale = (centred.square().mean(0) + 1e-8).rsqrt()
        variances, axes = torch.linalg.eigh(scale[:, None] * (centred.T @ centred) * scale / len(centred))
        whitening = scale[:, None] * axes * (variances + _NOISE).rsqrt()
        return cls(mean, whitening, kmeans(centred @ whitening, words, runtime.ops(), random)[0], runtime)

    def __len__(self) -> int:
        return self.centres.shape[1]

    def predict(self, image: ImageLike) -> Tensor:
        """(H, W) int16: each pixel's word."""
        return word_maps(to_pixels(image), [self])[0]

    def transform(self, images: Iterable[ImageLike]) -> Tensor:
        """(images, words) counts."""
        maps = (word_maps(pixels, [self])[0] for pixels in read_all(images))
        return torch.stack([each.flatten().bincount(minlength=len(self)) for each in maps])


def word_maps(pixels: Tensor, vocabularies: Sequence[Textons]) -> Tensor:
    """(vocabularies, H, W), from one pass of the filters."""
    ops = vocabularies[0].runtime.ops()
    maps = torch.empty(len(vocabularies), *pixels.shape[:2], dtype=torch.int16, device=ops.device)
    for tile, responses in _responses(pixels, ops):
        group = torch.zeros(len(responses), dtype=torch.long, device=ops.device)
        for own, textons in zip(maps, vocabularies):
            whitened = torch.addmm(-textons.mean @ textons.whitening, responses, textons.whitening)
            own[tile] = ops.nearest(whitened, textons.centres, group).view_as(own[tile])
    return maps
