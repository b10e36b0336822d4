"""The public face of recognition: from images or their regions to classes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dpm import storage
from dpm.data.images import ImageLike, is_one_image, read_all
from dpm.errors import listing, require
from dpm.files import StrPath
from dpm.recognition.correlatons import CorrelatonMethod
from dpm.recognition.method import Examples, Method, State
from dpm.recognition.pyramid_match import PyramidMatchMethod
from dpm.recognition.regions import Scene
from dpm.recognition.settings import ClassifierSettings, PyramidMatchSettings
from dpm.runtime import Runtime, in_batches
from dpm.settings import Training

METHODS: dict[str, type[Method[Any, Any]]] = {method.KIND: method for method in (CorrelatonMethod, PyramidMatchMethod)}
_SCORED_AT_ONCE = 1024


def method_for(settings: ClassifierSettings) -> type[Method[Any, Any]]:
    return next(method for method in METHODS.values() if isinstance(settings, method.SETTINGS))


class Predictions(NamedTuple):
    labels: Tensor
    """(N,) indices into the classifier's `classes`."""
    scores: Tensor
    """(N, classes) the SVMs' margins, or the Gaussians' log-densities."""


def describe_with_copies(
    method: Method[Any, Any], labelled: Iterable[tuple[Scene, Sequence[int]]]
) -> tuple[list[Any], Examples]:
    """Describe scenes, given with their regions' labels, and the copies of them that the settings ask for."""
    rows: list[tuple[int, int, int]] = []

    def scenes() -> Iterator[Scene]:
        for image, (scene, labels) in enumerate(labelled):
            rows.extend((label, image, copy) for label in labels for copy in range(method.settings.copies))
            yield scene

    descriptions = list(chain.from_iterable(method.describe_copies(scenes())))
    return descriptions, Examples(*np.array(rows, np.int64).reshape(-1, 3).T)


@dataclass(frozen=True, eq=False, repr=False)
class Classifier:
    """Labels images or their regions. Calling it is `predict`.

    `images` is one image or a list. `regions` gives, for that image or for each, a list of boxes x1, y1, x2, y2 or
    masks; by default the whole image is the region. Results have a row for each region, in order.
    """

    classes: list[str]
    method: Method[Any, Any]
    learned: State

    @classmethod
    def fit(
        cls, images: Iterable[ImageLike], labels: Sequence[str], settings: ClassifierSettings | None = None,
        regions: Iterable[Any] | None = None,
    ) -> "Classifier":  # fmt: skip
        """Learn from images in memory, with a label for each region. `dpm.train` reads a data set instead."""
        settings = settings or PyramidMatchSettings()
        scenes, names = list(_scenes(images, regions)), list(map(str, labels))
        count, classes = sum(len(scene.regions) for scene in scenes), sorted(set(names))
        require(count == len(names), f"there are {count} regions and {len(names)} labels")
        require(len(classes) > 1, f"a classifier needs two classes or more, not {listing(classes)}")
        method, numbers = method_for(settings).fit(settings, scenes), map(classes.index, names)
        labelled = [(scene, [next(numbers) for _ in scene.regions]) for scene in scenes]
        return cls(classes, method, method.learn(*describe_with_copies(method, labelled), len(classes)))

    @classmethod
    def unpack(cls, description: Mapping[str, Any], tensors: Mapping[str, Tensor], runtime: Runtime) -> "Classifier":
        kind = METHODS[description["kind"]]
        settings = kind.SETTINGS(**description["settings"], **vars(runtime))
        parts: dict[str, State] = {"vocabulary": {}, "learned": {}}
        for name, tensor in tensors.items():
            part, _, own = name.partition(".")
            parts[part][own] = tensor.to(settings.ops().device)
        classifier = cls(list(description["classes"]), kind(settings, parts["vocabulary"]), parts["learned"])
        classifier.method.check(classifier.learned, len(classifier.classes))
        return classifier

    def save(self, path: StrPath) -> None:
        """Write one file, which classifies without the training images."""
        of_the_run = {field.name for field in fields(Training)}
        settings = {name: value for name, value in asdict(self.settings).items() if name not in of_the_run}
        parts = {"vocabulary": self.method.vocabulary, "learned": self.learned}
        tensors = {f"{part}.{name}": each for part, own in parts.items() for name, each in own.items()}
        storage.write(path, self.method.KIND, {"classes": self.classes, "settings": settings}, tensors)

    @property
    def settings(self) -> ClassifierSettings:
        settings: ClassifierSettings = self.method.settings
        return settings

    def __repr__(self) -> str:
        return f"Classifier({self.method.KIND}: {listing(self.classes)})"

    def transform(self, images: ImageLike | Iterable[ImageLike], regions: Iterable[Any] | None = None) -> list[Any]:
        """Each region's description: its counts of words and correlatons, or its sparse pyramid."""
        return list(chain.from_iterable(self.method.describe(_scenes(images, regions))))

    def predict(self, images: ImageLike | Iterable[ImageLike], regions: Iterable[Any] | None = None) -> Predictions:
        none = torch.zeros(0, len(self.classes), device=self.method.ops.device)
        scores = torch.cat([none, *self.stream_scores(_scenes(images, regions))])
        return Predictions(scores.argmax(1), scores)

    __call__ = predict

    def stream_scores(self, scenes: Iterable[Scene]) -> Iterator[Tensor]:
        """The scores of the regions in order, some at a time."""
        method = self.method

        def score(regions: list[tuple[Any, ...]]) -> Tensor:
            return method.averaged(method.scores(self.learned, list(chain.from_iterable(regions))))

        described = method.describe_copies(scene for scene in scenes if scene.regions)
        return in_batches(method.ops.unmixed(score), described, len, _SCORED_AT_ONCE)


def _scenes(images: Any, regions: Iterable[Any] | None) -> Iterator[Scene]:
    one = is_one_image(images)
    given = repeat(None) if regions is None else iter([regions] if one else regions)
    for pixels in read_all([images] if one else images):
        own = next(given, ...)
        require(own is not ..., "regions needs a list of boxes or masks for each image")
        yield Scene.of(pixels, own)  # type: ignore[arg-type]
    require(regions is None or next(given, ...) is ..., "regions has more lists than there are images")
