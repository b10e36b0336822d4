"""Classifying by the pyramid match between sets of SIFT descriptors."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from dpm.errors import require
from dpm.features.scale_space import grey
from dpm.features.sift import Described, describe
from dpm.recognition import pyramids
from dpm.recognition.bins import UniformBins, VocabularyTree
from dpm.recognition.method import Method, State, gather
from dpm.recognition.pyramids import Pyramid, Pyramids
from dpm.recognition.regions import Scene
from dpm.recognition.settings import PyramidMatchSettings
from dpm.runtime import Runtime
from dpm.settings import subset
from dpm_kernels.tables import take, upload

_SAMPLED_AN_IMAGE = 800


def views(scene: Scene, settings: PyramidMatchSettings) -> list[Scene]:
    """Each region on its own, no larger than `max_side`."""
    return [scene.cropped(region).within(settings.max_side) for region in scene.regions]


def _describe(crops: Sequence[Scene], settings: PyramidMatchSettings) -> Described:
    """Only regions whose centres lie within the mask count."""
    ops = settings.ops()
    found = describe([grey(crop.pixels, ops.device) for crop in crops], settings, ops)
    for index, crop in enumerate(crops):
        if (mask := crop.regions[0].mask) is not None:
            x, y = found.frames[:, :, 2].long().unbind(1)
            inside = upload(mask, ops.device)[y.clamp(0, len(mask) - 1), x.clamp(0, mask.shape[1] - 1)]
            found = take(found, inside | (found.image != index))
    return found


class PyramidMatchMethod(Method[PyramidMatchSettings, Pyramid]):
    KIND, SETTINGS = "pyramid_match", PyramidMatchSettings

    def __init__(self, settings: PyramidMatchSettings, vocabulary: Mapping[str, Tensor]) -> None:
        super().__init__(settings, vocabulary)
        self.bins: pyramids.Bins = UniformBins(1.0, settings.depth, settings)
        if settings.bins == "tree":
            self.bins = VocabularyTree(vocabulary["centres"], vocabulary["weights"], settings)

    @classmethod
    def fit(cls, settings: PyramidMatchSettings, scenes: Iterable[Scene]) -> Self:
        if settings.bins == "uniform":
            return cls(settings, {})

        def sample(scene: Scene) -> list[Tensor]:
            found = _describe(views(scene, settings), settings).descriptors
            return [found[np.random.default_rng(0).permutation(len(found))[:_SAMPLED_AN_IMAGE]]]

        corpus = torch.cat(gather(settings, scenes, sample))
        require(len(corpus), "the samplers found no region in any image: they are all flat or too small")
        shape = settings.branches, settings.depth, settings.sharpness
        tree = VocabularyTree.fit(corpus, *shape, settings.seed, **subset(settings, Runtime))
        return cls(settings, {"centres": tree.centres, "weights": tree.weights})

    def describe_batch(self, scenes: Sequence[Scene]) -> list[list[Pyramid]]:
        settings, built = self.settings, []
        crops = [crop for scene in scenes for crop in views(scene, settings)]
        # On a GPU a batch is padded to its largest image, and holds a few copies of its descriptors.
        cost = settings.max_side**2 * (100 + 2000 * len(settings.patch_sizes) / settings.stride**2)
        at_once = max(int(min(self.budget, self.ops.best_batch_bytes) / cost), 1) if self.ops.on_gpu else 1
        for some in (crops[first : first + at_once] for first in range(0, len(crops), at_once)):
            found = _describe(some, settings)
            sizes = upload(np.array([crop.pixels.shape[1::-1] for crop in some]), self.ops.device)
            places = found.frames[:, :, 2] / sizes[found.image]
            built += pyramids.build(
                found.image,
                found.descriptors,
                places,
                len(some),
                self.bins,
                settings.spatial_levels,
                settings.count_power,
            )
        remaining = iter(built)
        return [[next(remaining) for _ in scene.regions] for scene in scenes]

    def pack(self, descriptions: Sequence[Pyramid]) -> State:
        return Pyramids.joined(descriptions)._asdict()

    def check(self, learned: State, classes: int) -> None:
        starts, bins, values = (learned[name] for name in Pyramids._fields)
        ordered = starts[0] == 0 and (starts.diff() >= 0).all() and starts[-1] == len(bins) == len(values)
        require(ordered and (bins >= 0).all(), "its pyramids are malformed")
        super().check(learned, classes)

    def kernel(self, first: State, second: State) -> Tensor:
        own, known = (Pyramids(*(each[name] for name in Pyramids._fields)) for each in (first, second))
        # Writing out the smaller side costs less.
        if len(own.starts) < len(known.starts):
            return pyramids.kernel(known, own, self.ops, self.budget).T
        return pyramids.kernel(own, known, self.ops, self.budget)
