"""Appearance and shape by correlatons (Savarese, Winn and Criminisi, CVPR 2006)."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from dpm.errors import require
from dpm.features.correlograms import correlogram, ring_shares, shapes
from dpm.recognition.gaussians import GaussianClasses, Merging, shares
from dpm.recognition.method import Examples, Method, State, gather
from dpm.recognition.regions import Region, Scene
from dpm.recognition.settings import CorrelatonSettings
from dpm.recognition.textons import Textons, sample_responses, word_maps
from dpm.runtime import Runtime
from dpm.settings import subset
from dpm_kernels.kmeans import kmeans

_CURVES_A_REGION = 600
_WEIGHTS = 0.7, 0.3  # of words and correlatons in the kernel


def curves(counts: Tensor) -> Tensor:
    """(pairs, rings) square roots of V[i, j, :], for the pairs of words that both occur."""
    present = counts.any(2).any(1)
    return ring_shares(counts[present][:, present]).flatten(0, 1).sqrt()


def _some(rows: Tensor) -> Tensor:
    return rows[np.random.default_rng(0).permutation(len(rows))[:_CURVES_A_REGION]]


@dataclass(frozen=True, eq=False)
class Correlatons:
    """Clusters of the curves V[i, j, :], whatever their words: a vocabulary of spatial relations."""

    centres: Tensor
    """(1, correlatons, rings) square roots of shares."""
    runtime: Runtime = field(default_factory=Runtime)

    @classmethod
    def fit(cls, correlograms: Iterable[Tensor], count: int = 300, seed: int = 0, **runtime: Any) -> "Correlatons":
        return cls.cluster([_some(curves(each)) for each in correlograms], count, seed, Runtime(**runtime))

    @classmethod
    def cluster(cls, samples: Sequence[Tensor], count: int, seed: int, runtime: Runtime) -> "Correlatons":
        require(count > 0 and any(map(len, samples)), "correlatons need a count, and a region that is not empty")
        ops = runtime.ops()
        return cls(kmeans(torch.cat(list(samples)).to(ops.device), count, ops, np.random.default_rng(seed))[0], runtime)

    def predict(self, counts: Tensor) -> Tensor:
        """The correlaton of each pair of words that occur in a correlogram."""
        own = curves(counts).to(self.centres.device)
        require(own.shape[1] == self.centres.shape[2], f"the correlatons are for {self.centres.shape[2]} rings")
        return self.runtime.ops().nearest(own, self.centres, torch.zeros_like(own[:, 0], dtype=torch.long))

    def transform(self, correlograms: Iterable[Tensor]) -> Tensor:
        """(regions, correlatons) counts."""
        return torch.stack([self.predict(each).bincount(minlength=self.centres.shape[1]) for each in correlograms])


class CorrelatonMethod(Method[CorrelatonSettings, Tensor]):
    """A region's description is its counts of words, followed by its counts of correlatons."""

    KIND, SETTINGS = "correlatons", CorrelatonSettings

    def __init__(self, settings: CorrelatonSettings, vocabulary: Mapping[str, Tensor]) -> None:
        super().__init__(settings, vocabulary)
        shapes(settings.radii, settings.rings)
        self.textons = [
            Textons(vocabulary["mean"], vocabulary["whitening"], vocabulary[name], settings)
            for name in ("words", "ring_words")
        ]

    @property
    def correlatons(self) -> Correlatons:
        return Correlatons(self.vocabulary["correlatons"], self.settings)

    @classmethod
    def fit(cls, settings: CorrelatonSettings, scenes: Iterable[Scene]) -> Self:
        def sample(scene: Scene) -> list[Tensor]:
            return [sample_responses(scene.within(settings.max_side).pixels, settings.ops())]

        responses = torch.cat(gather(settings, scenes, sample))
        fine, coarse = (
            Textons.cluster(responses, n, settings.seed, settings) for n in (settings.words, settings.ring_words)
        )
        vocabulary = {
            "mean": fine.mean,
            "whitening": fine.whitening,
            "words": fine.centres,
            "ring_words": coarse.centres,
        }
        method = cls(settings, vocabulary)

        def sample_curves(scene: Scene) -> list[Tensor]:
            [words] = word_maps(scene.pixels, [coarse])
            return [_some(curves(method.correlogram(words, region))) for region in scene.regions]

        samples = gather(settings, map(method.prepared, scenes), sample_curves)
        vocabulary["correlatons"] = Correlatons.cluster(samples, settings.correlatons, settings.seed, settings).centres
        return method

    def prepared(self, scene: Scene) -> Scene:
        return scene.within(self.settings.max_side)

    def correlogram(self, words: Tensor, region: Region) -> Tensor:
        settings, runtime = self.settings, subset(self.settings, Runtime)
        own = words[region.rows, region.columns]
        return correlogram(own, settings.radii, region.mask, words=settings.ring_words, rings=settings.rings, **runtime)

    def describe_batch(self, scenes: Sequence[Scene]) -> list[list[Tensor]]:
        return list(map(self._describe, scenes))

    def _describe(self, scene: Scene) -> list[Tensor]:
        settings, described = self.settings, []
        fine, coarse = word_maps(scene.pixels, self.textons)
        for region in scene.regions:
            words = fine[region.rows, region.columns] + 1
            words = words if region.mask is None else words * region.mask.to(words.device)
            counts = torch.zeros(settings.words + settings.correlatons, device=words.device)
            counts[: settings.words] = words.flatten().bincount(minlength=settings.words + 1)[1:]
            if settings.features != "words":
                counts[settings.words :] = self.correlatons.transform([self.correlogram(coarse, region)])[0]
            described.append(counts)
        return described

    def pack(self, descriptions: Sequence[Tensor]) -> State:
        return {"counts": torch.stack(list(descriptions))}

    def _roots(self, counts: Tensor, learned: State) -> list[Tensor]:
        """The square roots of each normalised histogram that is in use."""
        words, relations = counts.split([self.settings.words, self.settings.correlatons], 1)
        words = Merging(learned["merged"]).transform(words) if "merged" in learned else words
        used = {"words": [words], "correlatons": [relations], "both": [words, relations]}[self.settings.features]
        return [shares(each).sqrt() for each in used]

    def kernel(self, first: State, second: State) -> Tensor:
        """exp(-Hellinger's squared distance), with each histogram's scaled by its mean among the `second`."""
        exponent = torch.zeros((), device=self.ops.device)
        pairs = list(zip(self._roots(first["counts"], second), self._roots(second["counts"], second)))
        for (own, known), weight in zip(pairs, _WEIGHTS if len(pairs) > 1 else [1]):
            mean = (1 - known.mean(0).square().sum()).clamp(min=1e-6)
            exponent = exponent + (own @ known.T).sub_(1).mul_(weight / mean)
        return exponent.exp()

    def shared_kernel(self, descriptions: Sequence[Tensor]) -> Tensor | None:
        shared = self.settings.classifier == "svm" and self.settings.merged_words is None
        return super().shared_kernel(descriptions) if shared else None

    def learn(
        self, descriptions: Sequence[Tensor], examples: Examples, classes: int, kernel: Tensor | None = None
    ) -> State:
        settings, learned = self.settings, self.pack(descriptions)
        labels = torch.from_numpy(examples.label).to(self.ops.device)
        if settings.merged_words is not None:
            own = examples.copy == 0
            words = learned["counts"][own, : settings.words]
            learned["merged"] = Merging.fit(words, labels[own], settings.merged_words or None).merged
        if settings.classifier == "svm":
            return self.fit_svm(learned, examples, classes, kernel)
        roots = torch.cat(self._roots(learned.pop("counts"), learned), 1)
        return learned | vars(GaussianClasses.fit(roots, labels, classes))

    def scores(self, learned: State, descriptions: Sequence[Tensor]) -> Tensor:
        if self.settings.classifier == "svm":
            return super().scores(learned, descriptions)
        roots = torch.cat(self._roots(self.pack(descriptions)["counts"], learned), 1)
        return GaussianClasses(learned["counts"], learned["sums"], learned["squares"]).scores(roots)
